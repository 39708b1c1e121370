//! The checklist, and manifests judged against a cluster.

use super::*;

/// Each line as `status item`, and the exit status.
#[track_caller]
fn statuses(ran: Ran) -> (Vec<String>, i32) {
    let code = ran.code.unwrap();
    let report = Found::of(ran);
    let brief = |line: &Value| format!("{} {}", line["status"], line["item"]).replace('"', "");
    let lines = report.0["checklist"]["lines"].as_array().unwrap().iter();
    (lines.filter(|line| line["status"] != "pass").map(brief).collect(), code)
}

fn checklist_of(objects: &[Value]) -> (Vec<String>, i32) {
    statuses(check("-f - -o json --checklist", &list(objects)))
}

fn expect(lines: &[&str], code: i32) -> (Vec<String>, i32) {
    (lines.iter().map(ToString::to_string).collect(), code)
}

#[test]
fn text() {
    insta::assert_snapshot!(
        check("-f - --checklist web", &list(&[sound("web"), zone("a", 3)].concat())).text()
    );
}

#[test]
fn each_line_answers_from_the_input() {
    assert_eq!(checklist_of(&sound("web")), expect(&["unknown spare-room"], 0));
    let careless = [
        deployment(
            "web",
            2,
            json!({"tolerations": [timed(UNREACHABLE, 1), timed(NOT_READY, 60)]})
                .with(claiming("data")),
        ),
        service("web", json!({})),
        budget("strict", "web", json!({"minAvailable": 2})),
    ];
    let lines = [
        "fail unreachable",
        "fail spread",
        "unknown spare-room",
        "fail budget",
        "note readiness",
        "unknown stateful-safety",
    ];
    assert_eq!(checklist_of(&careless), expect(&lines, 1));
    let set =
        [vec![owner("StatefulSet", "db", 1, tolerating(60).with(probed()))], zone("a", 2)].concat();
    assert_eq!(
        checklist_of(&set),
        expect(&["note spread", "note stateful-safety", "note timeline"], 0)
    );
}

#[test]
fn a_taint_with_a_similar_name_is_another_taint() {
    let links_shadowed = |key: &str| {
        let tolerations = json!({"tolerations": [timed(key, 60), timed(key, 90)]});
        let input = list(&[deployment("web", 2, tolerations)]);
        let report = Found::of(check("-f - -o json --checklist", &input)).0;
        assert!(report["findings"].to_string().contains("shadowed-toleration"), "{report}");
        report["checklist"].to_string().contains("shadowed-toleration")
    };
    assert!(links_shadowed(NOT_READY));
    assert!(!links_shadowed("example.com/gpu-not-ready"));
}

#[test]
fn new_manifests_are_judged_against_the_clusters_room() {
    let cluster = list(
        &[zone("a", 3), replicas("tenant", &names("a", 3), cpu("2").with(tolerating(1)))].concat(),
    );
    let run = |amount: &str, flags: &str| {
        let mut manifests = sound("web");
        manifests[0]["spec"]["template"]["spec"]["containers"][0]["resources"] =
            json!({"requests": {"cpu": amount}});
        let folder = folder(&[("web.json", &list(&manifests))]);
        check_in(folder.path(), &format!("-f - --with web.json -o json {flags}"), &cluster)
    };
    assert_eq!(statuses(run("100m", "--checklist")), expect(&[], 0));
    assert_eq!(statuses(run("1500m", "--checklist")), expect(&["fail spare-room"], 1));
    assert!(run("3", "--checklist").stdout.contains("even before a loss"));
    Found::of(run("100m", "--max-recovery 3m"))
        .only("slow-recovery", &[])
        .only("hair-trigger", &[]);
    Found::of(run("1500m", "--max-recovery 3m")).only("slow-recovery", &["error web"]).says(
        "slow-recovery",
        "web",
        "short of cpu",
    );
}

#[test]
fn the_workload_must_be_named_if_there_are_several() {
    check("--demo --checklist", b"").refuses("name one of kube-system/logs, prod/checkout");
    check("--demo --checklist chekout", b"").refuses("did you mean checkout?");
    assert!(
        check("--demo --checklist prod/db", b"")
            .stdout
            .contains("Checklist for StatefulSet prod/db")
    );
}
