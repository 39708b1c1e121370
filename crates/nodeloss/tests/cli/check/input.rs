//! Which templates are found, under which names, and what bad input gets.

use super::*;

fn careless() -> Value {
    cpu("1").with(json!({"tolerations": [{"operator": "Exists"}]}))
}

#[test]
fn templates_are_found_inside_custom_resources() {
    let template = || json!({"metadata": {"labels": {"app": "a"}}, "spec": careless()});
    let custom = |kind, name, spec| object("example.com/v1", kind, name, spec);
    let objects = [
        object(
            "argoproj.io/v1alpha1",
            "Rollout",
            "rollout",
            json!({"replicas": 3, "template": template()}),
        ),
        custom(
            "Fleet",
            "nested",
            json!({"groups": [{"template": {"spec": cpu("1")}}, {"template": template()}]}),
        ),
        custom(
            "Search",
            "partial",
            json!({"podTemplate": {"spec": {"tolerations": [{"operator": "Exists"}]}}}),
        ),
        custom("Agent", "per-node", json!({"daemonSet": {"podTemplate": template()}})),
        custom(
            "Policy",
            "pattern",
            json!({"rules": [{"validate": {"pattern": {"spec": {"template": template()}}}}]}),
        ),
        custom(
            "Monitor",
            "no-template",
            json!({"replicas": 2, "tolerations": [{"operator": "Exists"}]}),
        ),
        custom("Chart", "unrendered", json!({"template": {"spec": cpu("{{ .cpu }}")}})),
    ];
    let found = found(&objects, "");
    found
        .only("never-evicted", &["warning rollout", "warning nested", "warning partial"])
        .says("never-evicted", "nested", "spec.groups[1].template.spec.tolerations[0]")
        .only("replicas-share-node", &["warning rollout"])
        .only("single-replica", &[]);
    assert!(
        found.0["notes"][0].as_str().unwrap().contains("Chart prod/unrendered"),
        "{}",
        found.0["notes"]
    );
}

#[test]
fn a_workload_is_its_top_owner_and_is_reported_once() {
    let owned = |object: Value, kind: &str, name: &str| {
        let reference =
            json!({"apiVersion": "apps/v1", "kind": kind, "name": name, "controller": true});
        stored(object).with(json!({"metadata": {"ownerReferences": [reference]}}))
    };
    let hashed =
        |pod: Value| pod.with(json!({"metadata": {"labels": {"pod-template-hash": "x1"}}}));
    let mut objects = vec![
        stored(deployment("web", 2, careless())),
        owned(owner("ReplicaSet", "web-x1", 2, careless()), "Deployment", "web"),
        owned(owner("ReplicaSet", "gone-x0", 0, careless()), "Deployment", "gone"),
        owned(owner("StatefulSet", "db-shard", 1, careless()), "Database", "db"),
        deployment("twin", 1, careless()),
        owner("StatefulSet", "twin", 1, careless()),
    ];
    for set in ["web-x1", "api-x1"] {
        objects
            .extend(replicas(set, &["a-1", "a-2"], careless()).into_iter().map(hashed).map(stored));
    }
    let hits = [
        "warning web",
        "warning api",
        "warning db",
        "warning twin#Deployment",
        "warning twin#StatefulSet",
    ];
    found(&objects, "").only("never-evicted", &hits).says(
        "never-evicted",
        "db",
        "\"fixable\":false",
    );
}

#[test]
fn a_manifest_without_a_namespace_is_in_the_one_given() {
    let homeless = |object: Value| object.with(json!({"metadata": {"namespace": null}}));
    let mut objects = [
        deployment("web", 2, json!({})),
        service("web", json!({})),
        object("v1", "Pod", "bare", cpu("1")),
    ]
    .map(homeless)
    .to_vec();
    objects.extend([
        budget("web", "web", json!({"minAvailable": 2})),
        deployment("other", 2, json!({})).with(json!({"metadata": {"namespace": "dev"}})),
    ]);
    found(&objects, "")
        .only("no-budget", &["note default/web", "note dev/other"])
        .only("budget-blocks-drain", &[]);
    found(&objects, "-n prod")
        .only("no-budget", &[])
        .only("budget-blocks-drain", &["warning web"])
        .only("no-readiness-probe", &["note web"])
        .only("bare-pod", &["warning bare"]);
    check("-f - -n prdo", &list(&sound("web"))).refuses("did you mean prod?");
}

#[test]
fn each_file_keeps_its_own_manifest_and_a_patch_is_not_blamed_for_what_it_lacks() {
    let patch =
        object("apps/v1", "Deployment", "web", json!({"template": {"spec": tolerating(1)}}));
    let folder = folder(&[
        ("base/web.json", &list(&sound("web"))),
        ("dev/web.json", &list(&[deployment("web", 3, probed())])),
        ("prod/patch.json", &list(&[patch])),
    ]);
    let found = Found::of(check_in(folder.path(), "-f . -f dev/web.json -o json", b""));
    let places: Vec<_> = found
        .all()
        .iter()
        .map(|finding| format!("{} {}", finding["rule"], finding["file"]).replace('"', ""))
        .collect();
    assert_eq!(places, ["replicas-share-node ./dev/web.json", "hair-trigger ./prod/patch.json"]);
}

#[test]
fn a_hook_may_pass_files_that_are_not_manifests() {
    let folder = folder(&[
        ("workflow.yaml", b"on: push\n"),
        ("Chart.yaml", b"apiVersion: v2\nname: web\n"),
        ("empty.yaml", b""),
        ("web.yaml", &list(&[deployment("web", 1, careless())])),
    ]);
    assert!(
        check_in(folder.path(), "workflow.yaml Chart.yaml empty.yaml", b"")
            .text()
            .contains("Skipped 3 files")
    );
    assert_eq!(check_in(folder.path(), "workflow.yaml web.yaml", b"").code, Some(1));
    check_in(folder.path(), "-f workflow.yaml", b"").refuses("no Kubernetes objects");
    check_in(folder.path(), "missing.yaml", b"").refuses("missing.yaml: no such file");

    let hooks: Value =
        serde_saphyr::from_str(include_str!("../../../../../.pre-commit-hooks.yaml")).unwrap();
    for (hook, code) in hooks.as_array().unwrap().iter().zip([1, 0]) {
        let arguments = hook["entry"].as_str().unwrap().strip_prefix("nodeloss check").unwrap();
        assert_eq!(
            check_in(folder.path(), &format!("{arguments} Chart.yaml web.yaml"), b"").code,
            Some(code)
        );
    }
}

#[test]
fn bad_input_is_named() {
    check("-f -", b"").refuses("no Kubernetes objects");
    check("-f -", b"kind: Pod\nmetadata:\n  name: [a\n").refuses("standard input:");
    let misspelt = list(&[owner("deployment", "web", 1, careless())]);
    assert!(check("-f -", &misspelt).text().contains("has no kind \"deployment\""));
    check("", b"").refuses("cannot read the live cluster");
    // A toleration that is only reported must not hide a flaw that stops the reading.
    let pod = "kind: Pod\nmetadata: {name: a}\nspec:\n  tolerations: [{operator: exists}]\n  overhead: {cpu: lots}\n";
    check("-f -", pod.as_bytes()).refuses("standard input:5");
}
