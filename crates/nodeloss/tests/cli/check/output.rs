//! What a person, a script and a CI system each get.

use std::sync::LazyLock;

use unicode_width::UnicodeWidthStr;

use super::*;

pub const FAULTY: &str = include_str!("../../samples/faulty.yaml");

fn shown(arguments: &str) -> String {
    let folder = folder(&[("my app.yaml", FAULTY.as_bytes())]);
    let ran = check_in(folder.path(), &format!("-f . {arguments}"), b"");
    assert_eq!((ran.code, &*ran.stderr), (Some(1), ""));
    ran.stdout
}

#[test]
fn text() {
    insta::assert_snapshot!(shown(""));
}

#[test]
fn json() {
    insta::assert_snapshot!(shown("-o json --ignore no-budget,half-tolerated,replicas-share-node"));
}

#[test]
fn github() {
    let text = shown("-o github");
    let expected = "::error file=my app.yaml,line=58,endLine=58,col=13,endColumn=45,title=split-brain-risk::prod/db ";
    assert!(text.lines().any(|line| line.starts_with(expected)), "{text}");
    assert!(text.contains("::notice ") && text.lines().all(|line| line.starts_with("::")));
}

#[track_caller]
pub fn valid_sarif(text: &str) -> Value {
    static VALIDATOR: LazyLock<jsonschema::Validator> = LazyLock::new(|| {
        let schema = include_str!("../../samples/sarif/sarif-schema-2.1.0.json");
        jsonschema::options().should_validate_formats(true).build(&schema.parse().unwrap()).unwrap()
    });
    let log: Value = text.parse().unwrap();
    VALIDATOR.validate(&log).unwrap();
    assert!(!VALIDATOR.is_valid(&log.clone().with(json!({"version": "2.0"}))));
    log
}

#[test]
fn what_others_need_comes_first() {
    let hasty = deployment("hasty", 1, tolerating(1));
    let webhook = pod_webhook("mesh", json!({"objectSelector": selecting("hasty")}));
    let objects = [hasty, deployment("mesh", 1, json!({})), service("mesh", json!({})), webhook];
    let text = check("-f -", &list(&objects)).stdout;
    assert!(text.starts_with("warning[single-replica-dependency]: prod/mesh"), "{text}");
    assert!(text.contains("Start with prod/mesh, which other workloads need"), "{text}");
}

#[test]
fn sarif_follows_its_schema() {
    let piped = check("-f - -o sarif", FAULTY.as_bytes()).stdout;
    let clean = check("-f - -o sarif", &list(&sound("web"))).stdout;
    let logs = [shown("-o sarif"), piped, clean, check("--demo -o sarif", b"").stdout]
        .map(|text| valid_sarif(&text));

    let (run, result) = (&logs[0]["runs"][0], &logs[0]["runs"][0]["results"][0]);
    let rule = &run["tool"]["driver"]["rules"][result["ruleIndex"].as_u64().unwrap() as usize];
    assert_eq!(
        [&result["ruleId"], &rule["id"], &result["level"]],
        ["default-suppressed", "default-suppressed", "error"]
    );
    let place = &result["locations"][0]["physicalLocation"];
    assert_eq!(
        (&place["artifactLocation"]["uri"], &place["region"]["startLine"]),
        (&json!("my%20app.yaml"), &json!(41))
    );
}

#[test]
fn every_sarif_result_has_a_physical_location() {
    let places = |arguments: &str, stdin: &str| {
        let ran = check(&format!("{arguments} -o sarif"), stdin.as_bytes());
        let log: Value = serde_json::from_str(&ran.stdout).unwrap();
        let results = log["runs"][0]["results"].as_array().unwrap().iter();
        let places =
            results.map(|result| &result["locations"][0]["physicalLocation"]).map(|place| {
                format!(
                    "{}:{}",
                    place["artifactLocation"]["uri"].as_str().unwrap(),
                    place["region"]["startLine"]
                )
            });
        Vec::from_iter(places.collect::<std::collections::BTreeSet<_>>())
    };
    let [a, b, c] = ["a", "b", "c"].map(|app| deployment(app, 1, json!({})));
    let rendered = format!(
        "---\n# Source: shop/templates/a.yaml\n{a}\n---\n# Source: shop/templates/none.yaml\n---\n# Source: shop/templates/b.yaml\n{b}\n---\n{c}\n"
    );
    assert_eq!(
        places("-f -", &rendered),
        ["shop/templates/a.yaml:1", "shop/templates/b.yaml:1", "stdin:10"]
    );
    assert_eq!(places("--demo", ""), ["cluster:1"]);
}

#[test]
fn every_rule_is_explained_and_all_text_fits() {
    let list = check("--explain", b"").text();
    let mut texts = vec![
        shown("--all"),
        shown("--diff").lines().filter(|line| line.starts_with('#')).collect::<Vec<_>>().join("\n"),
        check("--demo --all", b"").stdout,
    ];
    for rule in &nodeloss_check::RULES {
        let text = check(&format!("--explain {}", rule.id), b"").text();
        assert!(list.contains(rule.id) && text.starts_with(rule.id), "{text}");
        assert!(
            text.split_whitespace().collect::<Vec<_>>().join(" ").contains(rule.harm),
            "{text}"
        );
        texts.push(text);
    }
    for line in texts.iter().chain([&list]).flat_map(|text| text.lines()) {
        assert!(line.width() <= 100, "{line}");
    }
    check("--explain never-evictd", b"").refuses("did you mean never-evicted?");
}

#[test]
fn text_from_a_manifest_stays_text() {
    let name = "a\u{1b}[2J\n::error::b\u{202e}";
    let objects = [deployment(name, 2, json!({"nodeName": name}))];
    let source = String::from_utf8(list(&objects)).unwrap();
    for arguments in ["--all", "-o github", "--checklist"] {
        let ran = run(
            command()
                .env("CLICOLOR_FORCE", "1")
                .args(["check", "-f", "-"])
                .args(arguments.split(' ')),
            source.as_bytes(),
        );
        assert!(ran.stdout.contains("pinned-to-node"), "{}", ran.stderr);
        assert!(
            !ran.stdout.contains("\u{1b}[2J") && !ran.stdout.contains('\u{202e}'),
            "{}",
            ran.stdout
        );
        assert!(
            ran.stdout.lines().all(|line| !line.trim_start().starts_with("::error::b")),
            "{}",
            ran.stdout
        );
    }
}
