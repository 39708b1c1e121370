//! `--fix` among kustomize's patches, held against what the real `kubectl kustomize` renders.

use std::fs;
use std::process::Command;

use super::*;
use crate::run::program;

const FIX: &str = "--fix --max-recovery 2m -o json";
const TOLERATIONS: &str = "/spec/template/spec/tolerations";

/// With a toleration and an anti-affinity that a list in a patch would replace.
fn base() -> Value {
    let term = json!({"labelSelector": selecting("db"), "topologyKey": HOST});
    let preferred = json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 50, "podAffinityTerm": term}]});
    let tolerations = json!([{"key": "dedicated", "value": "web", "effect": "NoSchedule"}]);
    deployment(
        "web",
        2,
        json!({"tolerations": tolerations, "affinity": {"podAntiAffinity": preferred}}),
    )
}

/// It repeats the selector, so it looks like a whole manifest.
fn patch() -> Value {
    deployment("web", 5, json!({}))
}

/// A repository with a base, and an overlay `envs/prod` of it that has these fields and files.
fn repository(base: &Value, overlay: Value, files: &[(&str, Value)]) -> tempfile::TempDir {
    let usual = [
        (".git/HEAD", json!(null)),
        ("apps/web/kustomization.yaml", json!({"resources": ["web.yaml"]})),
        ("apps/web/web.yaml", base.clone()),
        ("envs/prod/kustomization.yaml", json!({"resources": ["../../apps/web"]}).with(overlay)),
    ];
    let texts: Vec<_> =
        usual.iter().chain(files).map(|(name, value)| (*name, format!("{value:#}"))).collect();
    folder(&texts.iter().map(|(name, text)| (*name, text.as_bytes())).collect::<Vec<_>>())
}

/// The overlay's Deployment.
fn render(kubectl: &Path, repository: &Path) -> Value {
    let mut command = Command::new(kubectl);
    command.env("KUBECONFIG", repository.join("no-cluster")).current_dir(repository);
    let arguments = ["kustomize", "--load-restrictor=LoadRestrictionsNone", "envs/prod"];
    serde_saphyr::from_str(&run(command.args(arguments), b"").text()).unwrap()
}

fn transformer(kind: &str, fields: Value) -> Value {
    json!({"apiVersion": "builtin", "kind": kind, "metadata": {"name": "a"}}).with(fields)
}

fn component(fields: Value) -> Value {
    json!({"apiVersion": "kustomize.config.k8s.io/v1alpha1", "kind": "Component"}).with(fields)
}

#[test]
fn a_patch_is_never_edited_however_it_is_named() {
    let Some(kubectl) = program("kubectl") else { return };
    let by_path = transformer("PatchTransformer", json!({"path": "p.yaml"}));
    let by_paths = transformer("PatchStrategicMergeTransformer", json!({"paths": ["p.yaml"]}));
    let here = "envs/prod/p.yaml";
    let ways = [
        (json!({"patches": [{"path": "p.yaml"}]}), here, vec![]),
        (
            json!({"patches": [{"path": "a/p.yaml", "target": {"kind": "Deployment"}}]}),
            "envs/prod/a/p.yaml",
            vec![],
        ),
        (json!({"patchesStrategicMerge": ["../../common/p.yaml"]}), "common/p.yaml", vec![]),
        (json!({"transformers": ["t.yaml"]}), here, vec![("envs/prod/t.yaml", by_path.clone())]),
        (json!({"transformers": [format!("{by_paths:#}")]}), here, vec![]),
        (
            json!({"transformers": ["t"]}),
            here,
            vec![
                ("envs/prod/t/Kustomization", json!({"resources": ["t.yaml"]})),
                ("envs/prod/t/t.yaml", by_path),
            ],
        ),
        (
            json!({"components": ["../../big"]}),
            "big/p.yaml",
            vec![("big/kustomization.yml", component(json!({"patches": [{"path": "p.yaml"}]})))],
        ),
    ];
    for (overlay, file, mut files) in ways {
        files.push((file, patch()));
        let repository = repository(&base(), overlay.clone(), &files);
        let (root, saved) = (repository.path(), format!("{:#}", patch()));
        // Alone, as the pre-commit hook gives it, and then with its base.
        let alone = Found::of(check_in(root, &format!("{file} {FIX}"), b""));
        assert_eq!((&alone.0["fixes"], alone.grave()), (&json!([]), vec![]), "{overlay}");
        assert_eq!(check_in(root, &format!(". {FIX}"), b"").code, Some(0), "{overlay}");
        assert_eq!(fs::read_to_string(root.join(file)).unwrap(), saved, "{overlay}");

        let rendered = render(&kubectl, root);
        assert_eq!(rendered["spec"]["replicas"], 5);
        assert_eq!(rendered.pointer(TOLERATIONS).unwrap()[0]["key"], "dedicated");
        assert!(rendered.to_string().contains(r#""weight":50"#), "{rendered}");
        assert_eq!(found(&[rendered], "--max-recovery 2m").grave(), [&Value::Null; 0]);
    }
}

#[test]
fn a_list_in_a_base_is_left_if_an_overlay_replaces_it_or_indexes_into_it() {
    let Some(kubectl) = program("kubectl") else { return };
    let named = json!({"key": "dedicated", "value": "web", "effect": "NoSchedule"});
    let base = deployment("web", 2, json!({"tolerations": [{"operator": "Exists"}, named]}));
    let operation = |op: &str, at: &str, value| json!([{"op": op, "path": format!("{TOLERATIONS}{at}"), "value": value}]);
    let (indexed, appended) =
        (operation("replace", "/1/value", json!("prod")), operation("add", "/-", timed("gpu", 5)));
    let whole = deployment("web", 2, json!({"tolerations": [{"operator": "Exists"}]}));
    let target = json!({"group": "apps", "version": "v1", "kind": "Deployment", "name": "web"});
    let replacement = json!({
        "source": {"kind": "Deployment", "fieldPath": "metadata.namespace"},
        "targets": [{"select": {"name": "web"}, "fieldPaths": ["spec.template.spec.tolerations.1.value"]}],
    });
    let inline = |patch: &Value, target| json!({"patches": [{"patch": patch.to_string(), "target": target}]});
    let renamed = json!([{"op": "replace", "path": "/metadata/name", "value": "shop"}]);
    let over = |middle: Value, name| {
        let overlay =
            inline(&indexed, json!({"name": name})).with(json!({"resources": ["../middle"]}));
        (
            overlay,
            vec![(
                "envs/middle/kustomization.yaml",
                middle.with(json!({"resources": ["../../apps/web"]})),
            )],
        )
    };
    let ways = [
        (json!({"patches": [{"path": "p.yaml"}]}), vec![("envs/prod/p.yaml", whole)]),
        (
            json!({"patchesJson6902": [{"path": "p.json", "target": target}]}),
            vec![("envs/prod/p.json", indexed.clone())],
        ),
        (inline(&appended, json!({"name": "w.*"})), vec![]),
        (inline(&indexed, json!({"kind": "Deployment"})), vec![]),
        (json!({"replacements": [replacement]}), vec![]),
        (json!({"replacements": [{"path": "r.yaml"}]}), vec![("envs/prod/r.yaml", replacement)]),
        (
            json!({"components": ["../../gpu"]}),
            vec![("gpu/kustomization.yaml", component(inline(&indexed, target)))],
        ),
        over(json!({"namePrefix": "eu-"}), "eu-web"),
        over(inline(&renamed, json!({"name": "web"})), "shop"),
    ];
    for (overlay, files) in ways {
        let repository = repository(&base, overlay.clone(), &files);
        let before = render(&kubectl, repository.path());
        assert_ne!(before.pointer(TOLERATIONS), base.pointer(TOLERATIONS), "{overlay}");
        let report = Found::of(check_in(repository.path(), "apps/web/web.yaml --fix -o json", b""));
        report.says("never-evicted", "web", "a kustomize patch in ");
        let after = render(&kubectl, repository.path());
        assert_eq!(after.pointer(TOLERATIONS), before.pointer(TOLERATIONS), "{overlay}");
        // What no patch touches is still fixed.
        found(&[after], "").only("replicas-share-node", &[]);
    }

    let elsewhere = repository(&base, inline(&indexed, json!({"name": "api-.*"})), &[]);
    Found::of(check_in(elsewhere.path(), "apps --fix -o json", b"")).only("never-evicted", &[]);
}

#[test]
fn what_may_be_a_patch_or_may_be_given_a_volume_is_left_with_the_reason() {
    let careless = || json!({"tolerations": [{"operator": "Exists"}]});
    let left = |root: &Path, file: &str, reason: &str| {
        let saved = fs::read(root.join(file)).unwrap();
        Found::of(check_in(root, &format!("{file} --fix -o json"), b"")).says(
            "never-evicted",
            "web",
            reason,
        );
        assert_eq!(fs::read(root.join(file)).unwrap(), saved);
    };
    let (base, overlay) =
        (deployment("web", 1, careless()), || json!({"patches": [{"path": "p.yaml"}]}));
    let with_claim = repository(
        &base,
        overlay(),
        &[("envs/prod/p.yaml", deployment("web", 1, claiming("data")))],
    );
    left(with_claim.path(), "apps/web/web.yaml", "changes its volumes");

    let patched = repository(&base, overlay(), &[("envs/prod/p.yaml", base.clone())]);
    fs::remove_dir_all(patched.path().join(".git")).unwrap();
    left(
        patched.path(),
        "envs/prod/p.yaml",
        "envs/prod/kustomization.yaml applies this file as a patch",
    );
    left(patched.path(), "apps/web/../../envs/prod/p.yaml", "as a patch");
    fs::write(patched.path().join("envs/prod/kustomization.yaml"), "patches: [").unwrap();
    left(patched.path(), "envs/prod/p.yaml", "cannot be read");

    let partial = object("apps/v1", "Deployment", "web", json!({"template": {"spec": careless()}}));
    left(folder(&[("p.json", &list(&[partial]))]).path(), "p.json", "it has no selector");
}
