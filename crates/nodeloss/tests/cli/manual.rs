//! The README and `docs/`: each command is run as it is written, and each link leads somewhere.
#![cfg(target_os = "linux")]

mod stage;

use std::fs;
use std::path::{Path, PathBuf};

use crate::run::{command, repository, run};
use stage::Stage;

/// In the order of the story that their commands tell. The other pages follow.
const STORY: [&str; 4] = ["README.md", "docs/before.md", "docs/during.md", "docs/after.md"];

/// The start of a command that CI runs elsewhere, the file that does, and the words there.
const ELSEWHERE: [(&str, &str, &str); 5] = [
    (
        "cargo install --locked --git URL nodeloss",
        ".ci/install",
        "cargo install --quiet --locked --git",
    ),
    ("scripts/release", ".ci/install", "scripts/release"),
    ("scripts/test", ".ci/run", "scripts/test"),
    ("micromamba create", "scripts/test", "micromamba create"),
    (
        "nodeloss drill --sandbox --demo --speed 10 --controller nodeloss",
        "crates/nodeloss/tests/cli/drill/sandboxed.rs",
        "--demo --speed 10 --controller nodeloss",
    ),
];

fn pages() -> Vec<(PathBuf, String)> {
    let mut paths = STORY.map(|page| repository().join(page)).to_vec();
    for folder in ["docs", "docs/reference"] {
        let entries = fs::read_dir(repository().join(folder)).unwrap();
        let mut rest = Vec::from_iter(entries.map(|entry| entry.unwrap().path()));
        rest.retain(|path| path.extension().is_some_and(|it| it == "md") && !paths.contains(path));
        rest.sort();
        paths.extend(rest);
    }
    paths.into_iter().map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

/// Those in `sh` blocks, without their comments.
fn commands(page: &str) -> Vec<String> {
    let blocks =
        page.split("```").skip(1).step_by(2).filter_map(|block| block.strip_prefix("sh\n"));
    let text = blocks.collect::<String>().replace("\\\n", "");
    let lines = text.lines().map(|line| line.split(" # ").next().unwrap().trim().to_owned());
    lines
        .filter(|line| !line.is_empty())
        .map(|line| line.replace("cargo run --", "nodeloss"))
        .collect()
}

fn prose(page: &str) -> String {
    page.split("```").step_by(2).collect()
}

fn is_run_elsewhere(line: &str) -> bool {
    if let Some(rest) = line.strip_prefix("cargo bench -p nodeloss --bench ") {
        // Clippy builds these. Their times would mean nothing on a shared machine.
        let bench = repository().join("crates/nodeloss/benches").join(rest);
        assert!(bench.is_dir() || bench.with_extension("rs").is_file(), "{line}");
        return true;
    }
    let found = ELSEWHERE.iter().find(|(start, ..)| line.starts_with(start));
    found.is_some_and(|(_, file, words)| {
        fs::read_to_string(repository().join(file)).unwrap().contains(words)
    })
}

#[test]
fn every_command_works_as_written() {
    let Some(stage) = Stage::set() else { return };
    let mut faults = Vec::new();
    for (path, page) in pages() {
        if path.ends_with("during.md") {
            stage.lose_the_node();
        }
        for line in commands(&page).iter().filter(|line| !is_run_elsewhere(line)) {
            faults.extend(
                stage.play(line).err().map(|why| format!("{}: {line}\n{why}", path.display())),
            );
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn every_command_in_a_sentence_has_its_flags() {
    let mut tried = 0;
    for (path, page) in pages() {
        let prose = prose(&page);
        let spans = prose.split('`').skip(1).step_by(2);
        for span in spans.filter_map(|span| span.strip_prefix("nodeloss ")) {
            let mut words = span.split_whitespace();
            let help = run(command().args([words.next().unwrap(), "--help"]), b"").text();
            for flag in words.filter(|word| word.starts_with("--")) {
                assert!(help.contains(flag), "{}: nodeloss {span}", path.display());
            }
            tried += 1;
        }
    }
    assert!(tried > 10);
}

/// As GitHub makes them.
fn anchors(page: &Path) -> Vec<String> {
    let slug = |heading: &str| {
        let kept = heading.trim().chars().filter(|c| c.is_alphanumeric() || " -_".contains(*c));
        kept.collect::<String>().to_lowercase().replace(' ', "-")
    };
    let text = prose(&fs::read_to_string(page).unwrap());
    text.lines()
        .filter(|line| line.starts_with('#'))
        .map(|line| slug(line.trim_start_matches('#')))
        .collect()
}

#[test]
fn every_link_leads_somewhere() {
    let mut broken = Vec::new();
    for (path, page) in pages() {
        let prose = prose(&page);
        let links = prose.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.starts_with("https://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            if !target.exists()
                || !anchor.is_empty() && !anchors(&target).iter().any(|known| known == anchor)
            {
                broken.push(format!("{}: {link}", path.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}
