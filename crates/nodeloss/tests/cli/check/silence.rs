//! The three ways to silence a rule, and the exit status.

use super::*;

const IGNORE: &str = "nodeloss.io/ignore";

#[test]
fn by_annotation_or_flag() {
    let hasty = |app| deployment(app, 1, tolerating(1));
    let objects = [
        hasty("loud"),
        annotated(hasty("one"), IGNORE, "no-budget, hair-trigger"),
        annotated(hasty("all"), IGNORE, "all"),
        hasty("template")
            .with(json!({"spec": {"template": annotated(json!({}), IGNORE, "hair-trigger")}})),
        annotated(hasty("typo"), IGNORE, "hair-triger"),
        annotated(
            budget("all", "loud", json!({"maxUnavailable": 0})),
            IGNORE,
            "budget-blocks-drain",
        ),
    ];
    let report = found(&objects, "");
    report
        .only("hair-trigger", &["warning loud", "warning typo"])
        .only("single-replica", &["note loud", "note one", "note template", "note typo"])
        .only("budget-blocks-drain", &[]);
    assert_eq!(report.0["silenced"], 5);
    assert!(report.0["notes"].to_string().contains("did you mean hair-trigger?"));
    assert_eq!(found(&objects, "--ignore hair-trigger,single-replica").all(), &[] as &[Value]);
    check("--demo --ignore hair-triger", b"").refuses("did you mean hair-trigger?");
}

#[test]
fn a_silenced_finding_keeps_its_reason() {
    let single = |app| deployment(app, 1, json!({}));
    let ignoring = |app| annotated(single(app), IGNORE, "single-replica");
    let objects = list(&[
        annotated(ignoring("lock"), "nodeloss.io/ignore-reason", "It holds a lock."),
        ignoring("bare"),
        ignoring("cache"),
        single("loud"),
        deployment("pair", 2, spread("pair", HOST, json!({}))),
    ]);
    let config = b"ignore:
- {rule: single-replica, objects: [prod/cache], reason: It refills.}
- {rule: no-budget, reason: We never drain.}
";
    let root = folder(&[(".nodeloss.yaml", config), ("all.json", &objects)]);
    let log = output::valid_sarif(&check_in(root.path(), "-f all.json -o sarif", b"").stdout);
    let results = log["runs"][0]["results"].as_array().unwrap();
    assert_eq!(
        Value::from_iter(results.iter().map(|result| result["suppressions"].clone())),
        json!([
            [],
            [{"kind": "inSource", "justification": "It holds a lock."}],
            [{"kind": "inSource"}],
            [{"kind": "external", "justification": "It refills."}],
            [{"kind": "external", "justification": "We never drain."}],
        ])
    );
    let report = Found::of(check_in(root.path(), "-f all.json -o json", b""));
    let first = &report.only("single-replica", &["note loud"]).0["suppressed"][0];
    assert_eq!([&first["file"], &first["suppression"]["reason"]], ["all.json", "It holds a lock."]);
}

#[test]
fn a_rules_severity_can_be_set() {
    let spread_out = [replicas("lucky", &["a-1", "a-2"], json!({})), zone("a", 2)].concat();
    let manifests = vec![deployment("one", 1, tolerating(1)), deployment("two", 2, json!({}))];
    let config =
        b"severity: {single-replica: warning, hair-trigger: note, replicas-share-node: error}";
    let root = folder(&[(".nodeloss.yaml", config)]);
    Found::of(check_in(root.path(), "-f - -o json", &list(&[manifests, spread_out].concat())))
        .only("single-replica", &["warning one"])
        .only("hair-trigger", &["note one"])
        .only("replicas-share-node", &["error two", "note lucky"]);
    let code = |object| check_in(root.path(), "-f -", &list(&[object])).code;
    assert_eq!(code(deployment("one", 1, json!({}))), Some(1));
    assert_eq!(
        code(sound("web")[0].clone().with(json!({"spec": {"template": {"spec": tolerating(1)}}}))),
        Some(0)
    );
}

#[test]
fn the_exit_status_follows_fail_on() {
    let gravest = [
        deployment("note", 1, json!({})),
        deployment("warning", 1, tolerating(1)),
        deployment("error", 1, tolerating("1")),
    ];
    let codes = |flag| {
        gravest
            .clone()
            .map(|manifest| check(&format!("-f - {flag}"), &list(&[manifest])).code.unwrap())
    };
    assert_eq!(codes(""), [0, 1, 1]);
    assert_eq!(codes("--fail-on note"), [1, 1, 1]);
    assert_eq!(codes("--fail-on error"), [0, 0, 1]);
    assert_eq!(codes("--fail-on never"), [0, 0, 0]);
}

#[test]
fn the_frozen_configuration_is_found_from_a_folder_below_it() {
    let in_dev = deployment("any", 1, json!({})).with(json!({"metadata": {"namespace": "dev"}}));
    let objects = list(&[
        in_dev,
        deployment("cache", 1, json!({})),
        deployment("solo", 1, json!({})),
        deployment("web", 2, tolerating(400)),
    ]);
    let root = folder(&[
        (".nodeloss.yaml", include_bytes!("../../samples/nodeloss-1.yaml")),
        ("deploy/all.json", &objects),
    ]);
    let run =
        |flags| check_in(&root.path().join("deploy"), &format!("-f all.json -o json {flags}"), b"");
    assert_eq!(run("").code, Some(1), "outside a repository, only the current folder counts");

    std::fs::create_dir(root.path().join(".git")).unwrap();
    assert_eq!((run("").code, run("--fail-on warning").code), (Some(0), Some(1)));
    Found::of(run(""))
        .only("single-replica", &["note solo"])
        .only("no-budget", &[])
        .only("slow-recovery", &[]);
    Found::of(run("--startup-time 3m")).only("slow-recovery", &["error web"]);
    Found::of(run("--max-recovery 7m")).only("slow-recovery", &["error web"]);
}

#[test]
fn a_bad_configuration_is_named_with_its_line() {
    let cases = [
        ("version: 2\nnew: 1\n", ":1: this file is version 2"),
        ("version: 1\nignroe: []\n", ":2: unknown key \"ignroe\"; did you mean ignore?"),
        ("ignore:\n- no-budget\n- no-bugdet\n", ":3: there is no rule \"no-bugdet\""),
        ("ignore: no-budget\n", ":1: ignore must be a list"),
        ("ignore:\n- {rule: no-budget, objects: []}\n", ":2: expected a rule, and the objects"),
        ("\nmax-recovery: 120\n", ":2: \"120\" is not a duration"),
        ("ignore:\n- {rule: no-budget, reason: why, objects: }\n", ":2: expected a rule, and the"),
        ("ignore:\n- rule: no-budget\n  reason: [a]\n", ":3: the reason must be text"),
        ("severity:\n  no-bugdet: error\n", ":2: there is no rule \"no-bugdet\""),
        ("severity:\n  no-budget: never\n", ":2: \"never\" is not error, warning or note"),
        ("severity: [no-budget]\n", ":1: expected rules as keys"),
        ("fail-on: no\n", "is not error, warning, note or never"),
        ("a: 1\n b: 2\n", "own.yaml:2: "),
    ];
    for (text, cause) in cases {
        let folder = folder(&[("own.yaml", text.as_bytes())]);
        check_in(folder.path(), "--demo --config own.yaml", b"").refuses(cause);
    }
    check("--demo --config missing.yaml", b"").refuses("cannot read missing.yaml");
}
