//! The rules' own words, for a terminal and for the manual.

use nodeloss_check::{RULES, Rule};

use super::wrapped;
use crate::page::{BOLD, PLAIN, Page, Row};

const MARKDOWN_WIDTH: usize = 120;

fn sections(rule: &Rule) -> [(&str, &str); 3] {
    [("Finds", rule.finds), ("Why it matters", rule.harm), ("Fix", rule.remedy)]
}

pub fn explain(rule: &Rule) -> String {
    let mut page = Page::default();
    page.paragraph(BOLD, &format!("{} ({})", rule.id, rule.severity.name()));
    page.paragraph(PLAIN, rule.summary);
    page.gap();
    let row =
        |(title, text): (&str, &str)| Row { cells: vec![title.into(), text.into()], style: BOLD };
    let silence = format!(
        "With the annotation `nodeloss.io/ignore: {0}`, `--ignore {0}`, or `.nodeloss.yaml`.",
        rule.id
    );
    page.table(
        0,
        &[],
        sections(rule).into_iter().chain([("Silence", &*silence)]).map(row).collect(),
    );
    page.finish()
}

pub fn rule_list() -> String {
    let mut page = Page::default();
    let row = |rule: &Rule| Row {
        cells: [rule.id, rule.severity.name(), rule.summary].map(String::from).into(),
        style: PLAIN,
    };
    page.table(0, &["RULE", "SEVERITY", "FINDS"], RULES.iter().map(row).collect());
    page.finish()
}

/// `docs/reference/rules.md`.
pub fn manual() -> String {
    let mut text = String::from(
        "# Rules\n\nThe rules of [`nodeloss check`](check.md). `nodeloss check --explain RULE` \
         prints the same text.\n\n<!-- Generated from crates/check/src/rules. To regenerate it: \
         NODELOSS_BLESS=1 cargo test manual -->\n\n| Rule | Severity | Finds |\n|---|---|---|\n",
    );
    for Rule { id, severity, summary, .. } in &RULES {
        text += &format!("| [`{id}`](#{id}) | {} | {summary} |\n", severity.name());
    }
    for rule in &RULES {
        text += &format!("\n## {}\n", rule.id);
        for (title, words) in sections(rule) {
            text += &format!(
                "\n{}\n",
                wrapped(&format!("**{title}.** {words}"), MARKDOWN_WIDTH).join("\n")
            );
        }
    }
    text
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_manual_is_made_from_the_rules() {
        let page = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/reference/rules.md");
        if std::env::var_os("NODELOSS_BLESS").is_some() {
            std::fs::write(page, super::manual()).unwrap();
        }
        let is_fresh = std::fs::read_to_string(page).unwrap() == super::manual();
        assert!(is_fresh, "docs/reference/rules.md is stale; run this test with NODELOSS_BLESS=1");
    }
}
