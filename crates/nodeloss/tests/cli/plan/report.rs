//! The page and the Markdown of a sweep and of a plan.

use serde_json::json;

use super::{plan, stateless};
use crate::build::*;
use crate::incident::browser::Browser;
use crate::run::{command, run};
use crate::sweep::sweep;

fn demo(arguments: &str) -> String {
    run(command().args(arguments.split(' ')).arg("--demo"), b"").stdout
}

#[test]
fn the_demo_has_a_plan() {
    insta::assert_snapshot!(demo("plan"));
}

#[test]
fn a_report_opens_with_the_cluster_the_date_three_sentences_and_the_first_steps() {
    let page = demo("sweep -o markdown");
    let parts: Vec<_> = page.split("\n\n").collect();
    assert!(parts[1].starts_with(&format!(
        "The demo cluster (6 nodes). Made on {}",
        jiff::Timestamp::now().strftime("%Y")
    )));
    assert_eq!(parts[2].split(". ").count(), 3, "{page}");
    assert!(
        parts[3] == "## What to change" && parts[5].contains("| 1. ") && page.contains("## Cliffs"),
        "{page}"
    );
    assert!(!page.contains("hypothetical"));
    for report in ["sweep -o markdown", "sweep -o html", "forecast -o html"] {
        let page = demo(&format!("{report} --fence-after 30s"));
        assert!(
            page.contains("This is hypothetical") && page.contains("Before and after"),
            "{report}"
        );
    }
    assert!(demo("forecast --zone zone-a -o html").contains("<h1>Losing zone-a (2 nodes): "));
}

#[test]
fn a_name_stays_text_in_markdown() {
    let name = "x|[a](http://b)```<img>";
    let cluster = [zone("a", 3), deployed(name, &["a-1"], json!({}))].concat();
    let page = plan(&cluster, "--only node -o markdown").stdout;
    let (commands, prose): (Vec<_>, Vec<_>) = page.lines().partition(|it| it.starts_with("    "));
    assert!(
        commands.iter().any(|it| it.contains(name))
            && prose.iter().all(|it| !it.contains("<img>") && !it.contains("[a]")),
        "{page}"
    );
}

#[test]
fn nothing_on_a_page_is_cut_off_on_a_laptop_or_a_phone() {
    let Some(browser) = Browser::start() else { return };
    let long = "a-10-42-146-159.eu-west-1.compute.internal";
    let cluster = [
        zone("a", 3),
        zone("b", 2),
        vec![node(long)],
        stateless(2),
        deployed("a-workload-with-a-long-name", &[long], json!({})),
    ]
    .concat();
    for page in [sweep(&cluster, "-o html").stdout, plan(&cluster, "-o html").stdout] {
        browser.open(&page);
        for width in [1400, 1024, 390] {
            browser.resize(width);
            let cut = "[document.documentElement, ...document.querySelectorAll('.scroll, td')].filter(e => e.scrollWidth > e.clientWidth + 1).map(e => e.textContent.slice(0, 60))";
            assert_eq!(browser.evaluate(cut), json!([]), "{width}");
        }
    }
}

#[test]
fn the_readme_shows_how_the_demos_plan_begins() {
    let readme = std::fs::read_to_string(crate::run::repository().join("README.md")).unwrap();
    let printed = demo("plan");
    let (start, _) = printed.split_once("\n... and").unwrap();
    assert!(readme.contains(start), "{start}");
}
