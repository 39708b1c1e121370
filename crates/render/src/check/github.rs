//! Findings as the workflow commands that GitHub Actions shows beside a pull request's lines.

use nodeloss_check::{Finding, Report, Severity};

use nodeloss_model::inert;

/// A step may show only ten of each level, so those that a baseline has are left out.
pub fn github(report: &Report) -> String {
    report.new_findings().map(command).collect()
}

fn command(finding: &Finding) -> String {
    let level = if finding.severity == Severity::Note { "notice" } else { finding.severity.name() };
    let mut properties = String::new();
    if let Some(at) = finding.location.as_ref().filter(|location| !location.is_piped()) {
        let file = data(at.file.trim_start_matches("./")).replace(':', "%3A").replace(',', "%2C");
        properties =
            format!("file={file},line={},endLine={},col={},", at.line, at.end_line, at.column);
        // GitHub takes an end column only within one line.
        if at.line == at.end_line {
            properties += &format!("endColumn={},", at.end_column);
        }
    }
    let Finding { rule, object, message, consequence, help, .. } = finding;
    let lines = [&format!("{object} {message}."), consequence, help].map(|line| data(line));
    format!("::{level} {properties}title={rule}::{}\n", lines.join("%0A"))
}

fn data(text: &str) -> String {
    inert(text).replace('%', "%25")
}
