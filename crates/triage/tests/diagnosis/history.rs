//! What is over does not count, and what was not seen is not guessed.

use serde_json::json;

use crate::story::*;

#[test]
fn errors_before_the_last_good_start_are_history() {
    let swapping = || node().file("swaps.txt", SWAP_ON);
    swapping().crashes(60, &[&fatal(SWAP)]).starts(50).says(49, "Started kubelet").is("healthy");
    swapping()
        .crashes(15, &[&fatal(SWAP)])
        .starts(5)
        .says(4, "Successfully registered node")
        .is("healthy");
    // The log is an excerpt that ends before the start.
    swapping().crashes(9000, &[&fatal(SWAP)]).kubelet("active (running)", 8000).is("healthy");
    swapping()
        .crashes(900, &[&fatal(SWAP)])
        .loops(&[&fatal("unknown flag: --swap")])
        .is("kubelet-config");
    node()
        .crashes(900, &[&fatal("unknown flag: --a")])
        .starts(800)
        .stops(100)
        .is("kubelet-stopped");
    let lasted = swapping().crashes(9000, &[&fatal(SWAP)]).starts(8000).says(700, "I0310 fine");
    lasted.kubelet("failed (Result: signal)", 600).is("kubelet-stopped");
    let restarted = node().repeats(600, 30, CRI_REFUSED).repeats(600, 30, PLEG);
    restarted.runtime("containerd", "active (running)", 25).is("healthy");
}

#[test]
fn a_loop_is_a_loop_even_in_the_moment_that_it_runs() {
    node().file("swaps.txt", SWAP_ON).crashes(11, &[&fatal(SWAP)]).starts(0).is("swap-enabled");
    node()
        .crashes(8, &[&fatal("unknown flag: --a")])
        .kubelet("active (running)", 0)
        .is("kubelet-config");
}

#[test]
fn a_fault_that_has_stopped_repeating_is_over() {
    let refused = lease("connection refused");
    node()
        .repeats(900, 300, &refused)
        .says(100, "I0310 fine")
        .says(90, "I0310 fine")
        .says(80, "I0310 fine")
        .is("healthy");
    node().repeats(900, 90, &refused).says(10, "I0310 fine").is("healthy");
    node()
        .repeats(120, 90, &refused)
        .status_line("Mar 10 11:00:00 w1 kubelet[100]: I0310 fine")
        .is("healthy");
    node().says(40, &refused).is("healthy");
    node().repeats(300, 20, &refused).says(15, "Successfully registered node").is("healthy");
    node()
        .repeats(300, 20, NO_CNI)
        .says(18, "Fast updating node status as it just became ready")
        .is("healthy");
    // Nothing shows whether the fault ended, or only the excerpt.
    node().repeats(900, 300, &refused).hints_at("api-unreachable");
}

#[test]
fn a_status_line_that_is_cut_short_carries_on_what_the_log_said() {
    let expired = lease("x509: certificate has expired or is not yet valid");
    let cut = format!("Mar 10 11:59:58 w1 kubelet[100]: {}", &LEASE[..80]);
    node().repeats(400, 200, &expired).status_line(&cut).is("certificate-expired");
}

#[test]
fn a_log_in_another_language_or_without_a_date() {
    let lines = (1..=4).map(|n| {
        format!(
            "déc. 10 11:59:{n}0 w1 kubelet[1]: E0310 11:59:{n}0.1 1 k.go:1] NetworkReady=false\n"
        )
    });
    node()
        .without(&["kubelet.log"])
        .file("kubelet.log", &lines.collect::<String>())
        .is("cni-not-ready");
    node().without(&["date.txt"]).keeps_saying(NO_CNI).is("cni-not-ready");
    node()
        .without(&["kubelet.log"])
        .file("kubelet.log", &format!("{NO_CNI}\n").repeat(4))
        .is("cni-not-ready");
}

#[test]
fn too_little_evidence_is_unknown_and_says_what_to_collect() {
    node().without(&["kubelet.log"]).is("unknown").has("steps", "journalctl -u kubelet -n 2000");
    node().without(&["kubelet.log"]).file("kubelet.log", "-- No entries --").is("unknown");
    let bare = node()
        .without(&["kubelet.log", "kubelet.status", "crictl-ps.txt"])
        .file("swaps.txt", SWAP_ON);
    bare.is("unknown").has("steps", "crictl ps").has("notSeen", "the kubelet's unit");
    node().without(&["kubelet.status"]).is("unknown");
    node().without(&["kubelet.status"]).says(20, "I0310 fine").is("healthy");
    running("k3s", 2025)
        .kubelet("activating (start)", 900)
        .is("unknown")
        .has("summary", "not finished starting");
}

#[test]
fn healthy_and_ruled_out_do_not_stand_against_a_fresh_complaint() {
    let reachable = json!({"apiPath": {"server": "https://api.test:6443", "failure": null}});
    let blip = || node().says(5, &lease("connection refused"));
    blip().hints_at("api-unreachable");
    blip().facts(reachable).is("unknown").lacks("ruledOut", "api");
    node().says(5, &lease("Unauthorized")).is("unknown").lacks("ruledOut", "certificates");
    node().says(5, CRI_REFUSED).is("unknown").lacks("ruledOut", "runtime");
    node().says(5, &lease("etcdserver: leader changed")).is("unknown");
    node().says(5, "write /var/lib/kubelet/a: no space left on device").is("unknown");
}

#[test]
fn nor_against_a_quiet_journal_or_a_probe_that_timed_out() {
    let idle = || node().without(&["kubelet.log"]).says(80_000, "I0310 fine");
    idle().is("unknown").has("summary", "gone quiet").lacks("ruledOut", "logs no errors");
    idle().facts(json!({"journalAge": 2})).is("healthy");
    idle().runtime_says(60, "level=info msg=ok").is("healthy");
    node()
        .kernel(60, "systemd-journald[9]: Failed to write entry (9 items), ignoring")
        .is("unknown");
    let started = node().kubelet("active (running)", 600);
    started.status_line("Mar 10 11:10:00 w1 kubelet[100]: I0310 fine").is("unknown");
    node().facts(json!({"gaps": ["dmesg: it timed out"]})).is("unknown").has("steps", "--timeout");
    let path = json!({"server": "https://api.test:6443", "failure": "it timed out"});
    node().facts(json!({"apiPath": path})).is("unknown");
    node().facts(json!({"gaps": ["dmesg: it needs root"]})).is("healthy");
}

#[test]
fn an_effect_is_never_older_than_its_cause() {
    let both = |network, api| node().repeats(network, 3, NO_CNI).repeats(api, 3, &lease("EOF"));
    both(903, 303).is("api-unreachable").has("otherFaults", "pod network");
    both(303, 903).is("api-unreachable").has("symptoms", "pod network");
}

#[test]
fn a_lead_is_dropped_once_a_later_event_has_ended_it() {
    let silent = |events: &[(&str, &str, i64)]| {
        let event =
            |(reason, message, age): &_| json!({"reason": reason, "message": message, "age": age});
        let ready = json!({"type": "Ready", "status": "Unknown", "age": 100});
        let events: Vec<_> = events.iter().map(event).collect();
        nothing().facts(json!({"cluster": {"name": "w1", "conditions": [ready], "events": events}}))
    };
    let short = ("EvictionThresholdMet", "Attempting to reclaim ephemeral-storage", 400);
    let relieved =
        |age| ("NodeHasNoDiskPressure", "Node w1 status is now: NodeHasNoDiskPressure", age);
    silent(&[short]).hints_at("disk-full");
    silent(&[short, relieved(500)]).hints_at("disk-full");
    silent(&[relieved(300), short]).is("unknown");
    let kill = ("SystemOOM", "System OOM encountered, victim process: java", 400);
    silent(&[kill]).hints_at("memory-exhausted");
    silent(&[("NodeReady", "Node w1 status is now: NodeReady", 300), kill]).is("unknown");
}

#[test]
fn the_kubelet_takes_a_moment_to_reach_a_runtime_that_has_restarted() {
    let missing = CRI_REFUSED.replace("connection refused", "no such file or directory");
    let restarted = |ago, last_error| {
        let story = node().repeats(last_error + 300, last_error, &missing);
        story.runtime("containerd", "active (running)", ago)
    };
    restarted(40, 38).is("healthy");
    restarted(61, 55).is("healthy");
    restarted(40, 2).is("unknown").has("summary", "the kubelet cannot connect");
}

#[test]
fn collection_shows_sooner_that_a_frequent_complaint_has_stopped() {
    let collected = json!({"collectedAt": "2025-03-10T11:00:00Z", "unit": "kubelet"});
    for (line, cause) in [(NO_CNI, "cni-not-ready"), (&lease("i/o timeout"), "api-unreachable")] {
        node().facts(collected.clone()).repeats(325, 25, line).is(cause);
        node().facts(collected.clone()).repeats(335, 35, line).is("healthy");
        // By hand, the log may have been saved some time before the date.
        node().repeats(335, 35, line).is(cause);
    }
}
