//! Reading a policy file.

use super::{sample, saved, with_policy};
use crate::run::Ran;

fn printed(policy: impl AsRef<[u8]>) -> Ran {
    with_policy(saved(policy), "webhook --print-policy", b"")
}

#[test]
fn a_file_reads_alike_however_it_was_saved() {
    let text = std::fs::read_to_string(sample()).unwrap();
    let wide = text.encode_utf16().flat_map(u16::to_le_bytes);
    let as_json = serde_saphyr::from_str::<serde_json::Value>(&text).unwrap().to_string();
    let expected = printed(&text).text();
    for form in [
        format!("\u{feff}{}", text.replace('\n', "\r\n")).into_bytes(),
        [0xff, 0xfe].into_iter().chain(wide).collect(),
        format!("---\n{text}\n---\n").into_bytes(),
        as_json.into_bytes(),
        text.replace("version: 1", "version: '1'").into_bytes(),
    ] {
        assert_eq!(printed(form).text(), expected);
    }
}

#[test]
fn a_mistake_is_named_with_its_line_and_never_widens_a_rule() {
    for (line, cause) in [
        ("namespace: [prod]", "unknown field `namespace`"),
        ("namespaces: []", "leave it out to match every pod"),
        ("namespaces:", "leave it out to match every pod"),
        ("namespaces: prod", "expected a sequence"),
        ("namespaces: ['*-prod']", "is not a namespace's name"),
        (r#"namespaces: ["a') || true || ('"]"#, "is not a namespace's name"),
        ("owners: []", "leave it out to match every pod"),
        ("owners: [CronJob]", "name Job"),
        ("owners: [Rollout]", "name ReplicaSet"),
        ("owners: [DaemonSet]", "always left alone"),
        ("owners: [deployments]", "did you mean Deployment?"),
        ("owners: [apps/Thing]", "is not a kind"),
        ("selector:", "is not a selector"),
        ("selector: ''", "is not a selector"),
        ("selector: {tier: web}", "is not a selector such as \"tier=web"),
        ("selector: rank>1", "is not a selector"),
        (r#"selector: "a=b'""#, "is not a selector"),
        (r#"name: 'a"b'"#, "is not a name"),
        ("stateful: maybe", "expected a boolean"),
    ] {
        let ran = printed(format!("version: 1\nrules:\n- seconds: 30\n  {line}\n"));
        assert!(ran.stderr.contains(":4: rules[0]"), "{line}: {}", ran.stderr);
        ran.refuses(cause);
    }
    for seconds in ["-1", "1.5", "soon", "null", "9000h"] {
        printed(format!("rules: [{{seconds: {seconds}}}]")).refuses("whole number of seconds");
    }
    printed("rules: [{seconds: {unreachable: 5}}]").refuses("not-ready and unreachable");
    printed("rules: [{namespaces: [prod]}]").refuses("missing field `seconds`");
    printed("rules: [{name: a, seconds: 1}, {name: a, seconds: 2}]").refuses("two rules");
    printed("version: 2\nlaws: []").refuses("policy format 2");
    printed("").refuses("expected one policy");
    printed("rules: []\n---\nrules: []").refuses("expected one policy");
    printed(format!("rules:\n{}", "- seconds: 1\n".repeat(101))).refuses("at most 100 rules");
    with_policy("absent.yaml", "sweep --demo", b"").refuses("absent.yaml: no such file");
}

#[test]
fn the_two_api_versions_differ_in_name_alone() {
    let beta = with_policy(sample(), "webhook --print-policy v1beta1", b"").text();
    let stable = with_policy(sample(), "webhook --print-policy", b"").text();
    assert_eq!(stable.matches("apiVersion: admissionregistration.k8s.io/v1\n").count(), 2);
    assert_eq!(beta.replace("k8s.io/v1beta1\n", "k8s.io/v1\n"), stable);
}
