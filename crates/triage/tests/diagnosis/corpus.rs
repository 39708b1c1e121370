//! The synthetic, model-labelled corpus: as it is, as people save it, and with noise and damage.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use nodeloss_triage::{Cause, Confidence, Diagnosis, Evidence, diagnose};
use serde_json::Value;

type Files = BTreeMap<String, String>;

fn cases() -> Vec<(String, Files)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/corpus");
    let case = |number| {
        let entries = fs::read_dir(root.join(format!("{number:02}"))).unwrap().map(Result::unwrap);
        let files: Files = entries
            .map(|entry| {
                (
                    entry.file_name().into_string().unwrap(),
                    fs::read_to_string(entry.path()).unwrap(),
                )
            })
            .collect();
        let expected: Value = serde_json::from_str(&files["expected.json"]).unwrap();
        (expected["cause"].as_str().unwrap().to_owned(), files)
    };
    (1..=18).map(case).collect()
}

fn diagnosis(files: &Files, mut save: impl FnMut(&str, &str) -> Option<Vec<u8>>) -> Diagnosis {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files.iter().filter(|(name, _)| *name != "expected.json") {
        if let Some(bytes) = save(name, text) {
            fs::write(folder.path().join(name), bytes).unwrap();
        }
    }
    diagnose(&Evidence::from_folder(folder.path()).unwrap())
}

#[test]
fn every_case_gets_its_cause_with_quotes_that_are_really_there() {
    for (cause, files) in cases() {
        let found = diagnosis(&files, |_, text| Some(text.into()));
        assert_eq!((found.cause.id(), found.confidence), (&*cause, Some(Confidence::High)));
        assert_eq!(found.evidence.is_empty(), found.cause == Cause::Healthy);
        assert_eq!(found.steps.is_empty(), found.cause == Cause::Healthy);
        for quote in found.evidence {
            let (file, number) = quote.source.split_once(':').unwrap();
            let line = files[file].lines().nth(number.parse::<usize>().unwrap() - 1).unwrap();
            let line = line.split_whitespace().collect::<Vec<_>>().join(" ");
            assert!(line.ends_with(&quote.text), "{quote:?} is not in {line}");
        }
    }
}

#[test]
fn files_read_alike_however_they_were_saved() {
    let ways: [fn(&str) -> Vec<u8>; 4] = [
        |text| format!("\u{feff}{}", text.replace('\n', "\r\n")).into(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        |text| {
            text.lines()
                .flat_map(|line| ["\x1b[0;1;31m", line, "\x1b[0m\x1b]0;title\x07\n"])
                .collect::<String>()
                .into()
        },
        |text| text.trim_end().replace(' ', "\u{a0}").into(),
    ];
    for (_, files) in cases() {
        let read = |save: fn(&str) -> Vec<u8>| {
            serde_json::to_value(diagnosis(&files, |_, text| Some(save(text)))).unwrap()
        };
        let clean = read(|text| text.into());
        for way in ways {
            assert_eq!(read(way), clean);
        }
    }
}

#[test]
fn with_files_missing_it_is_never_sure_of_a_wrong_cause() {
    let mut random = fastrand::Rng::with_seed(1);
    for (cause, files) in cases() {
        let is_wrong = |found: &Diagnosis| ![&*cause, "unknown"].contains(&found.cause.id());
        for missing in files.keys() {
            let found = diagnosis(&files, |name, text| (name != missing).then(|| text.into()));
            assert!(
                !is_wrong(&found) || found.confidence == Some(Confidence::Low),
                "{cause} without {missing}: {found:#?}"
            );
        }
        for _ in 0..8 {
            let found = diagnosis(&files, |_, text| (random.u8(..4) > 0).then(|| text.into()));
            assert!(
                !is_wrong(&found) || found.confidence < Some(Confidence::High),
                "{cause}: {found:#?}"
            );
        }
    }
}

#[test]
fn junk_between_the_lines_of_a_log_changes_no_cause() {
    let mut random = fastrand::Rng::with_seed(2);
    for (cause, files) in cases() {
        let found = diagnosis(&files, |name, text| {
            let mut bytes = Vec::new();
            for line in text.lines() {
                let junk = if name.ends_with(".log") { random.usize(..60) } else { 0 };
                bytes.extend(line.bytes().chain([b'\n']).chain((0..junk).map(|_| random.u8(..))));
                bytes.push(b'\n');
            }
            Some(bytes)
        });
        assert_eq!(found.cause.id(), cause);
    }
}

#[test]
fn damaged_files_give_an_answer_in_plain_text() {
    let mut random = fastrand::Rng::with_seed(3);
    for (_, files) in cases().iter().cycle().take(18 * 4) {
        let found = diagnosis(files, |_, text| {
            let mut bytes = text.as_bytes().to_vec();
            for _ in 0..bytes.len() / 30 {
                let (at, choices) = (random.usize(..bytes.len()), b"\x1b\0\xff\xe6 \n9:-%[\"");
                bytes[at] = choices[random.usize(..choices.len())];
            }
            Some(bytes)
        });
        assert!(found.evidence.iter().all(|quote| !quote.text.contains(char::is_control)));
        assert_eq!(found.confidence.is_none(), found.cause == Cause::Unknown);
    }
}
