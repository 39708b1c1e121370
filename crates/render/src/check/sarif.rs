//! Findings as SARIF 2.1.0, for code scanning.

use nodeloss_check::{Finding, Location, RULES, Report, Rule};
use serde_json::{Value, json};

const SCHEMA: &str =
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json";

pub fn sarif(report: &Report) -> Value {
    let driver = json!({
        "name": "nodeloss",
        "version": env!("CARGO_PKG_VERSION"),
        "rules": RULES.iter().map(rule).collect::<Value>(),
    });
    let notices =
        report.notes.iter().map(|note| json!({"level": "note", "message": {"text": plain(note)}}));
    // Code scanning would raise an alert for an `absent` result, so resolved findings are left out.
    let results = report.findings.iter().chain(&report.suppressed).map(result);
    let run = json!({
        "tool": {"driver": driver},
        "invocations": [{
            "executionSuccessful": true,
            "toolExecutionNotifications": notices.collect::<Value>(),
        }],
        "columnKind": "unicodeCodePoints",
        "results": results.collect::<Value>(),
    });
    json!({"$schema": SCHEMA, "version": "2.1.0", "runs": [run]})
}

fn rule(rule: &Rule) -> Value {
    json!({
        "id": rule.id,
        "shortDescription": {"text": rule.summary},
        "fullDescription": {"text": format!("{} {}", rule.finds, rule.harm)},
        "help": {"text": rule.remedy, "markdown": rule.remedy},
        "defaultConfiguration": {"level": rule.severity.name()},
    })
}

fn result(finding: &Finding) -> Value {
    let Finding { rule, object, kind, message, consequence, help, .. } = finding;
    let location = json!({
        "logicalLocations": [{"fullyQualifiedName": object, "kind": "resource"}],
        "physicalLocation": physical_location(finding.location.as_ref()),
    });
    let suppressions = finding.suppression.iter().map(|it| match &it.reason {
        Some(reason) => json!({"kind": it.kind, "justification": reason}),
        None => json!({"kind": it.kind}),
    });
    let mut result = json!({
        "ruleId": rule,
        "ruleIndex": RULES.iter().position(|known| known.id == *rule),
        "level": finding.severity.name(),
        "message": {"text": plain(&format!("{object} {message}. {consequence} {help}"))},
        "locations": [location],
        "partialFingerprints": {"nodelossField/v1": format!("{kind} {object} {}", finding.field)},
        "suppressions": suppressions.collect::<Value>(),
    });
    if let Some(state) = finding.baseline_state {
        result["baselineState"] = json!(state);
    }
    result
}

/// GitHub refuses a whole log if one result has none.
fn physical_location(location: Option<&Location>) -> Value {
    let whole_file =
        |path| json!({"artifactLocation": {"uri": uri(path)}, "region": {"startLine": 1}});
    match location {
        None => whole_file("cluster"),
        // The rendered lines are not the template's.
        Some(Location { helm_template: Some(template), .. }) => whole_file(template),
        Some(at) => json!({
            "artifactLocation": {"uri": uri(if at.is_piped() { "stdin" } else { &at.file })},
            "region": {
                "startLine": at.line, "startColumn": at.column,
                "endLine": at.end_line, "endColumn": at.end_column,
            },
        }),
    }
}

/// In a message, brackets would make a link and braces a placeholder.
fn plain(text: &str) -> String {
    let unlinked =
        nodeloss_model::inert(text).replace('\\', r"\\").replace('[', r"\[").replace(']', r"\]");
    unlinked.replace('{', "{{").replace('}', "}}")
}

fn uri(path: &str) -> String {
    let escape = |byte: u8| match byte {
        _ if byte.is_ascii_alphanumeric() || b"-._~/".contains(&byte) => {
            char::from(byte).to_string()
        }
        _ => format!("%{byte:02X}"),
    };
    let path = path.replace(std::path::MAIN_SEPARATOR, "/");
    let scheme = if path.starts_with('/') { "file://" } else { "" };
    scheme.to_owned() + &path.trim_start_matches("./").bytes().map(escape).collect::<String>()
}
