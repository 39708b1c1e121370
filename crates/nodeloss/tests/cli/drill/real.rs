//! The drill of a real cluster, which here is a sandbox whose nodes have power switches.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::PathBuf;

use nodeloss_sandbox::{Sandbox, has_condition};
use serde_json::json;

use super::*;
use crate::build::*;
use crate::sandbox::{self, PODS};

const SETTINGS: [&str; 3] =
    ["--node-monitor-grace-period=6s", "--node-monitor-period=0.5s", "--node-eviction-rate=1"];

/// `web` runs on the two nodes of zone `a` and has `b-1` to spare; a bare pod runs on `c-1`.
struct Site {
    sandbox: Sandbox,
    /// A line for each command that was run.
    journal: NamedTempFile,
}

impl Site {
    fn open(sandbox: Sandbox) -> Self {
        sandbox.add_nodes([zone("a", 2), zone("b", 1), zone("c", 1)].concat()).unwrap();
        ["a-1", "a-2", "b-1", "c-1"].iter().for_each(|node| sandbox.wire_power(node).unwrap());
        sandbox.kubectl(["cordon", "b-1", "c-1"]).unwrap();
        let apart = tolerating(1).with(affinity("podAntiAffinity", "web", HOST));
        let bare = object("v1", "Pod", "bare", cpu("1m").with(json!({"nodeName": "c-1"})));
        sandbox
            .apply([owner("Deployment", "web", 2, apart), service("web", json!({})), bare])
            .unwrap();
        let ready = |pods: &[Value]| {
            pods.iter().filter(|pod| has_condition(pod, "Ready", "True")).count() == 3
        };
        sandbox.wait_until("the pods", PODS, ready).unwrap();
        sandbox.kubectl(["uncordon", "b-1"]).unwrap();
        let is_open = |nodes: &[Value]| nodes[2]["spec"]["taints"].is_null();
        sandbox.wait_until("the spare node", "/api/v1/nodes", is_open).unwrap();
        Self { sandbox, journal: NamedTempFile::new().unwrap() }
    }

    fn switch(&self, node: &str, state: &str) -> String {
        let (switch, journal) = (self.sandbox.power_switch(node), self.journal.path());
        format!("echo {state} | tee -a {} > {}", journal.display(), switch.display())
    }

    fn drill_with(&self, node: &str, stop: &str, start: &str, arguments: &str) -> Command {
        let mut drill = command();
        drill.env("KUBECONFIG", self.sandbox.kubeconfig()).env("PATH", "/usr/bin:/bin");
        drill.args(["drill", node, "--stop", stop, "--start", start, "--startup-time=0s"]);
        drill.args(SETTINGS).args(arguments.split_whitespace());
        drill
    }

    fn drill(&self, node: &str, arguments: &str) -> Command {
        self.drill_with(node, &self.switch(node, "off"), &self.switch(node, "on"), arguments)
    }

    /// The commands that were run since this was last asked.
    fn commands(&self) -> String {
        let all = fs::read_to_string(&self.journal).unwrap();
        fs::write(&self.journal, "").unwrap();
        all.split_whitespace().collect::<Vec<_>>().join(" ")
    }
}

/// A server that fails for as long as this switch is off.
fn serve(switch: PathBuf) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let head: Vec<_> = BufReader::new(&stream)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            let status = match fs::read_to_string(&switch).unwrap_or_default().trim() {
                _ if head.concat().contains("/missing") => 404,
                "off" => 503,
                _ => 200,
            };
            let _ = write!(stream, "HTTP/1.1 {status} X\r\nContent-Length: 0\r\n\r\n");
        }
    });
    url
}

#[test]
fn the_node_is_only_stopped_on_purpose_and_is_always_started_again() {
    let Some((sandbox, _turn)) = sandbox::start(&SETTINGS) else { return };
    let site = Site::open(sandbox);
    let url = serve(site.sandbox.power_switch("a-1"));
    nothing_runs_without_consent(&site, &url);
    a_failing_command_is_told(&site);
    a_signal_restores_the_node(&site);
    harm_beyond_the_forecast_aborts(&site);
    a_whole_drill_is_scored(&site, &url);
}

fn nothing_runs_without_consent(site: &Site, url: &str) {
    run(&mut site.drill("c-1", "--yes"), b"").refuses("Would never recover: prod/bare");
    let forced = run(&mut site.drill("c-1", "--force --dry-run"), b"");
    assert!(
        forced.stderr.contains("continuing because of --force")
            && forced.stderr.contains(&site.switch("c-1", "on"))
    );
    assert!(forced.text().starts_with("Losing c-1"));
    run(&mut site.drill("a-1", ""), b"").refuses("--yes");
    run(&mut site.drill("a-1", ""), b"a-2\n").refuses("nothing was done");
    run(&mut site.drill("a-1", &format!("--yes --probe {url}missing")), b"")
        .refuses("fails before the drill has begun: HTTP 404");

    // It looks again once it has its answer.
    let mut asking = Drilling::start(&mut site.drill("a-1", ""));
    asking.wait_for("Type a-1");
    site.sandbox.apply([object("v1", "Pod", "huge", cpu("99"))]).unwrap();

    asking.child.stdin.take().unwrap().write_all(b"a-1\n").unwrap();
    asking
        .finish()
        .refuses("has changed: refusing to take a-1 down. Already short of Ready pods: prod/huge");
    site.sandbox.kubectl(["delete", "pod", "-n", "prod", "huge"]).unwrap();
    assert_eq!(site.commands(), "");
}

fn a_failing_command_is_told(site: &Site) {
    let (stop, start) = ("echo no route; exit 7", site.switch("a-1", "on"));
    let ran = run(&mut site.drill_with("a-1", stop, &start, "--yes -o json"), b"");
    assert_eq!(report(&ran, 2)["runs"][0]["why"], "--stop failed (exit status: 7)");
    assert!(ran.stderr.contains("--stop: no route"));
    assert_eq!(site.commands(), "on");

    let ran = run(&mut site.drill_with("a-1", stop, &format!("{start}; false"), "--yes"), b"");
    assert!(ran.code == Some(2) && ran.stderr.contains("MAY STILL BE DOWN"), "{}", ran.stderr);
    assert_eq!(site.commands(), "on on on");
}

fn a_signal_restores_the_node(site: &Site) {
    for name in ["TERM", "HUP"] {
        // It comes while the stop is under way, which must not land after the start.
        let stop = format!("kill -s {name} $PPID; sleep 0.5; {}", site.switch("a-1", "off"));
        let mut drill = site.drill_with("a-1", &stop, &site.switch("a-1", "on"), "--yes -o json");
        assert_eq!(report(&run(&mut drill, b""), 2)["runs"][0]["ending"], "interrupted");
        assert_eq!(site.commands(), "off on");
    }
    let mut drill = Drilling::start(&mut site.drill("c-1", "--yes --force"));
    drill.wait_for("node/c-1 tainted");
    drill.signal("INT");
    let ran = drill.finish();
    assert_eq!((ran.code, &*site.commands()), (Some(2), "off on"));
    for text in
        ["Interrupted after", "marked Unknown: c-1", "Postmortem", "c-1: every check passes"]
    {
        assert!(ran.stdout.contains(text), "{text} is not in {}", ran.stdout);
    }
    assert!(has_condition(&site.sandbox.list("/api/v1/nodes").unwrap()[3], "Ready", "True"));
}

fn harm_beyond_the_forecast_aborts(site: &Site) {
    // The command takes the wrong node too.
    let both = |state| format!("{}; {}", site.switch("a-1", state), site.switch("b-1", state));
    let ran = run(&mut site.drill_with("a-1", &both("off"), &both("on"), "--yes -o json"), b"");
    let run = &report(&ran, 1)["runs"][0];
    assert_eq!(
        (&run["ending"], &run["why"]),
        (&json!("aborted"), &json!("another node, b-1, is down too"))
    );
    assert_eq!(site.commands(), "off off on on");
}

fn a_whole_drill_is_scored(site: &Site, url: &str) {
    let ran =
        run(&mut site.drill("a-1", &format!("-o json --max-recovery 1m --probe {url}")), b"a-1\n");
    let run = &report(&ran, 0)["runs"][0];
    assert_inside_forecast(run);
    assert_eq!((steps(run).len(), &*site.commands()), (6, "off on"));
    let (web, probe) = (workload(run, "prod/web"), &run["probes"][0]);
    assert_eq!((&web["lowest"], &web["maxRecovery"]), (&json!(1), &json!(60.0)));
    assert!(probe["errors"].as_u64() < probe["requests"].as_u64(), "{probe}");
    assert!(probe["causes"]["HTTP 503"].as_u64() > Some(10), "{probe}");
    assert!(probe["longestOutage"].as_f64() > web["backAfter"].as_f64(), "{probe}");
    assert_eq!(run["postmortem"]["pods"][0]["outcome"], "replaced");
    assert_eq!(run["checklist"]["checks"][0]["result"], "pass");
}
