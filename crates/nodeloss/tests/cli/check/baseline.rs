//! `--baseline`: what counts as new, as worse and as better, and how each format shows it.

use super::*;

fn compare(before: &[Value], after: &[Value], arguments: &str) -> Ran {
    let folder = folder(&[("old.json", &list(before)), ("new.json", &list(after))]);
    check_in(folder.path(), &format!("-f new.json --baseline old.json {arguments}"), b"")
}

/// The exit status, then each change, then each new warning or error of another rule.
#[track_caller]
fn brief(ran: Ran) -> String {
    let mut parts = vec![ran.code.unwrap().to_string()];
    let found = Found::of(ran);
    let pair = |it: &Value, key| format!("{} {}", it[key], it["object"]).replace('"', "");
    parts.extend(found.0["changes"].as_array().unwrap().iter().map(|it| pair(it, "change")));
    let is_new = |it: &&Value| it["baselineState"] == "new" && it["rule"] != "gets-worse";
    parts.extend(found.grave().into_iter().filter(is_new).map(|it| pair(it, "rule")));
    parts.join(", ").replace("prod/", "")
}

fn apart(kind: &str, replicas: usize, spec: Value) -> Value {
    owner(kind, "web", replicas, affinity("podAntiAffinity", "web", HOST).with(spec))
}

fn web(replicas: usize, seconds: i64) -> Value {
    apart("Deployment", replicas, tolerating(seconds))
}

fn with_times(not_ready: impl Into<Value>, unreachable: impl Into<Value>) -> Value {
    let tolerations = [timed(NOT_READY, not_ready), timed(UNREACHABLE, unreachable)];
    apart("Deployment", 3, json!({"tolerations": tolerations}))
}

#[test]
fn what_is_worse_and_what_is_better() {
    let delayed = |seconds: i64| {
        let probe = json!({"tcpSocket": {"port": 80}, "initialDelaySeconds": seconds});
        apart("Deployment", 3, json!({"containers": [{"name": "app", "readinessProbe": probe}]}))
    };
    let set = |replicas, spec| apart("StatefulSet", replicas, spec);
    let voters = |replicas| annotated(web(replicas, 30), "nodeloss.io/min-serving", "majority");
    let database =
        |size: usize| object("postgresql.cnpg.io/v1", "Cluster", "web", json!({"instances": size}));
    let unknown = |seconds: i64| {
        object(
            "example.com/v1",
            "Thing",
            "web",
            json!({"template": {"spec": cpu("1").with(tolerating(seconds))}}),
        )
    };
    let job = |seconds: i64| {
        owner("Job", "web", 1, tolerating(seconds)).with(json!({"apiVersion": "batch/v1"}))
    };
    let pairs = [
        (web(3, 30), web(1, 30), ""),
        (web(3, 30), web(3, 31), ""),
        (with_times(300, 30), with_times(300, 200), ""),
        (with_times(30, 300), with_times(200, 300), ""),
        (delayed(5), delayed(60), ""),
        (web(3, 30), set(3, tolerating(30)), ""),
        (set(3, json!({})), set(1, json!({})), ""),
        (database(3), database(1), ""),
        (unknown(30), unknown(600), ""),
        (job(30), job(600), ""),
        (voters(3), voters(2), ", quorum-at-risk web"),
        (web(3, 30), deployment("web", 3, tolerating(30)), ", replicas-share-node web"),
    ];
    for (good, bad, new) in pairs {
        let (good, bad) = ([good], [bad]);
        assert_eq!(brief(compare(&good, &bad, "-o json")), format!("1, worse web{new}"), "{bad:?}");
        assert_eq!(brief(compare(&bad, &good, "-o json")), "0, better web", "{bad:?}");
    }
}

#[test]
fn what_is_no_change_and_what_is_no_new_finding() {
    let set = |grace: i64| apart("StatefulSet", 3, json!({"terminationGracePeriodSeconds": grace}));
    let misspelt = |key| apart("Deployment", 3, json!({"tolerations": [timed(key, 30)]}));
    let endless = || with_times(Value::Null, Value::Null);
    let cases = [
        (web(3, 30), web(2, 30), "0"),
        (web(3, 30), web(0, 30), "0"),
        (web(1, 30), web(3, 300), "1, worse web"),
        // Taking a rule's advice costs time, and ignoring it gains none.
        (web(3, 0), web(3, 30), "0"),
        (set(0), set(30), "0"),
        (web(3, 30), web(3, 0), "1, hair-trigger web"),
        (web(3, 0), web(3, 3600), "1, worse web"),
        // The message changes, and the fault is the same or a part of it.
        (deployment("web", 2, json!({})), deployment("web", 5, json!({})), "0"),
        (endless(), with_times(30, Value::Null), "0, better web"),
        (with_times(30, 1), with_times(1, 1), "1, hair-trigger web"),
        (annotated(endless(), "nodeloss.io/ignore", "all"), endless(), "0"),
        (
            misspelt("node.kubernetes.io/unreachble"),
            misspelt("node.kubernetes.io/notready"),
            "1, ineffective-toleration web",
        ),
    ];
    for (before, after, expected) in cases {
        let (before, after) = ([before], [after]);
        assert_eq!(brief(compare(&before, &after, "-o json")), expected, "{before:?} to {after:?}");
    }
}

#[test]
fn a_difference_that_no_manifest_makes() {
    let dump = |started: &str| {
        let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": started});
        let bound = json!({"type": "PodScheduled", "status": "True", "lastTransitionTime": "2026-01-05T09:00:00Z"});
        let status =
            json!({"status": {"startTime": "2026-01-05T09:00:00Z", "conditions": [ready, bound]}});
        let pods = replicas("web", &["a-1", "a-2"], tolerating(300)).into_iter();
        [zone("a", 3), pods.map(|pod| stored(pod).with(status.clone())).collect()].concat()
    };
    let (quick, slow) = (dump("2026-01-05T09:00:05Z"), dump("2026-01-05T09:00:40Z"));
    found(&slow, "").says("replicas-share-node", "web", "back after 380-395s");
    assert_eq!(brief(compare(&quick, &slow, "-o json")), "0");
    assert!(compare(&quick, &[web(2, 300)], "").stdout.contains("show different clusters"));
}

#[test]
fn a_note_that_becomes_an_error_is_new() {
    // At first only the assumed start-up time makes it late.
    let ran = compare(&[web(3, 60)], &[web(3, 90)], "--max-recovery 2m -o json");
    assert_eq!(brief(ran), "1, worse web, slow-recovery web");
}

#[test]
fn files_may_move_and_namesakes_stay_apart() {
    let [one, three] = [1, 3].map(|replicas| list(&[web(replicas, 30)]));
    let hasty = deployment("hasty", 1, tolerating(1));
    let root = folder(&[
        ("old/dev/web.json", &one),
        ("old/prod/web.json", &three),
        ("old/hasty.json", &list(std::slice::from_ref(&hasty))),
        ("moved/a.json", &list(&[web(3, 30), hasty])),
        ("moved/b.json", &one),
        ("swapped/dev/web.json", &three),
        ("swapped/prod/web.json", &one),
    ]);
    let against = |arguments| check_in(root.path(), &format!("{arguments} -o json"), &three);
    assert_eq!(brief(against("moved --baseline old")), "0");
    assert_eq!(brief(against("moved --baseline old/prod --baseline old/hasty.json")), "0");
    assert_eq!(brief(against("swapped --baseline old")), "1, worse web, better web");
    Found::of(against("swapped --baseline old")).says("gets-worse", "web", "prod/web.json");
    assert_eq!(brief(against("old/dev --baseline -")), "1, worse web");
    assert_eq!(brief(against("-f - --baseline old/dev")), "0, better web");
}

#[test]
fn a_kustomize_patch_is_compared_with_its_earlier_self() {
    let root = |replicas: usize, seconds: i64| {
        let spec = json!({"replicas": replicas, "template": {"spec": tolerating(seconds)}});
        folder(&[
            ("kustomization.yaml", b"resources: [web.json]\npatches: [{path: patch.json}]\n"),
            ("web.json", web(3, 30).to_string().as_bytes()),
            ("patch.json", object("apps/v1", "Deployment", "web", spec).to_string().as_bytes()),
            (".git/HEAD", b""),
        ])
    };
    let old = root(5, 60);
    let against = |new: tempfile::TempDir| {
        check_in(new.path(), &format!(". --baseline {} -o json", old.path().display()), b"")
    };
    assert_eq!(brief(against(root(1, 60))), "1, worse web");
    assert_eq!(brief(against(root(5, 600))), "1, worse web");
    assert_eq!(brief(against(root(4, 60))), "0");
    assert!(against(root(5, 60)).stdout.contains("Kustomizations were not applied"));
}

#[test]
fn both_sides_go_into_the_same_cluster() {
    let needing = |amount| list(&[deployment("web", 2, cpu(amount))]);
    let running = replicas("other", &["a-1", "a-2"], json!({}));
    let root = folder(&[
        ("cluster.json", &list(&[zone("a", 2), running].concat())),
        ("small.json", &needing("1")),
        ("large.json", &needing("3")),
    ]);
    let against = |new| {
        let arguments = format!("-f cluster.json --with {new} --baseline small.json -o json");
        Found::of(check_in(root.path(), &arguments, b""))
    };
    against("small.json").only("gets-worse", &[]);
    against("large.json").says("gets-worse", "web", "no longer recovers by itself");
}

#[test]
fn a_baseline_may_be_empty_but_not_mistaken() {
    let hasty = list(&[web(3, 1)]);
    let root = folder(&[("new/web.json", &hasty), ("none/README", b""), ("blank.yaml", b"")]);
    let run = |arguments| check_in(root.path(), arguments, b"");
    assert_eq!(brief(run("new --baseline none -n prod -o json")), "1, hair-trigger web");
    assert!(run("new --baseline none").stdout.contains("The baseline has no workloads"));
    assert_eq!(brief(run("new --baseline ./new/ -o json")), "0");
    run("new --baseline nope").refuses("cannot read the baseline: nope: no such file or folder");
    run("new --baseline blank.yaml").refuses("give an empty folder");
    run("new --baseline -").refuses("baseline: standard input: no Kubernetes objects");
    run("-f - --baseline -").refuses("not both");
    run(". --baseline new").refuses("new is inside ., so its files would be on both sides");
    run("new --baseline .").refuses("new is inside .");
    run("new --baseline none --fix").refuses("cannot be used with");
}

#[test]
fn a_deliberate_change_can_be_accepted() {
    let accepted = annotated(web(1, 30), "nodeloss.io/ignore", "gets-worse");
    let accepted = [annotated(accepted, "nodeloss.io/ignore-reason", "It is being retired.")];
    let before = [web(3, 30)];
    assert_eq!(brief(compare(&before, &accepted, "-o json")), "0, worse web");
    assert!(compare(&before, &accepted, "-o markdown").text().contains("| It is being retired. |"));
    let code = |flag| compare(&before, &[web(1, 30)], flag).code.unwrap();
    assert_eq!(["--fail-on error", "--fail-on never"].map(code), [1, 0]);
}

fn a_pull_request(arguments: &str) -> String {
    let hasty = |app| deployment(app, 1, tolerating(1));
    let endless = with_tolerations("Deployment", "cart", json!([{"operator": "Exists"}]));
    let before = [web(3, 30), hasty("legacy"), endless];
    let after = [web(1, 3600), hasty("legacy"), deployment("cart", 1, json!({})), hasty("search")];
    compare(&before, &after, arguments).stdout
}

#[test]
fn text() {
    insta::assert_snapshot!(a_pull_request(""));
    assert!(a_pull_request("--all").contains("warning[hair-trigger]: prod/legacy"));
}

#[test]
fn markdown() {
    insta::assert_snapshot!(a_pull_request("-o markdown"));
}

#[test]
fn annotations_are_for_what_is_new_and_sarif_marks_it() {
    let text = a_pull_request("-o github");
    assert!(text.starts_with("::error file=new.json,") && text.contains("title=gets-worse::"));
    assert!(text.contains("prod/search") && !text.contains("prod/legacy"), "{text}");

    let log = output::valid_sarif(&a_pull_request("-o sarif"));
    let results = log["runs"][0]["results"].as_array().unwrap().iter();
    let states = results.filter(|it| it["level"] != "note").map(|it| &it["baselineState"]);
    assert_eq!(Vec::from_iter(states), ["new", "unchanged", "new"]);
}

#[test]
fn a_comment_fits_on_github_and_its_names_stay_text() {
    let hostile = "a|b <img src=x> [l](http://e) @all #1\n# h";
    let side = |replicas| {
        let names = (0..150).map(|number| format!("{}-{number}", "_".repeat(700)));
        let names = std::iter::once(hostile.to_owned()).chain(names);
        Vec::from_iter(
            names.map(|name| web(replicas, 30).with(json!({"metadata": {"name": name}}))),
        )
    };
    let text = compare(&side(3), &side(1), "-o markdown --all").stdout;
    assert!((30_000..65_536).contains(&text.len()), "{}", text.len());
    assert!(text.contains("151 got worse") && text.contains("more, which -o json lists."));
    let inert =
        r"| prod/a\|b \<img src=x\> \[l\](http\://e) \@&#8203;all \#&#8203;1\\n\# h | worse |";
    assert!(text.contains(inert), "{text}");
}
