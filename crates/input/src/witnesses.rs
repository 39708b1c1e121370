//! The stored form of the witnesses' reports.
//!
//! Each witness has an annotation of its own on one Lease in `kube-system`, where no kubelet can
//! write. So their writes never conflict, and one name in a Role covers them all.

use std::collections::BTreeMap;

use jiff::Timestamp;
use nodeloss_model::{ProbeFinding, Reach, Span, Text, Time, WitnessReport};
use serde::{Deserialize, Serialize};

const PREFIX: &str = "witness.nodeloss.io/";
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Report {
    version: u32,
    node: Text,
    sequence: u64,
    written: Timestamp,
    findings: Vec<Finding>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Finding {
    node: Text,
    uid: Text,
    renewed: Option<Timestamp>,
    reach: String,
    age_millis: u32,
}

/// The name of a witness's annotation.
pub fn key(id: &str) -> String {
    format!("{PREFIX}{id}")
}

/// The value of its annotation.
pub fn write(report: &WitnessReport) -> String {
    let stamp = |time: Time| Timestamp::from_millisecond(time.0).unwrap_or_default();
    let finding = |finding: &ProbeFinding| Finding {
        node: finding.node.clone(),
        uid: finding.uid.clone(),
        renewed: finding.renewed.map(stamp),
        reach: finding.reach.name().to_owned(),
        age_millis: finding.age.0.try_into().unwrap_or(u32::MAX),
    };
    serde_json::json!(Report {
        version: FORMAT,
        node: report.host.clone(),
        sequence: report.sequence,
        written: stamp(report.written),
        findings: report.findings.iter().map(finding).collect(),
    })
    .to_string()
}

/// The reports among the Lease's annotations.
///
/// One that cannot be read may hold an answer. It becomes a report with no host and no findings,
/// which stops every rescue for as long as it keeps changing.
pub fn read(annotations: &BTreeMap<String, String>) -> Vec<WitnessReport> {
    let report = |(key, json): (&String, &String)| {
        let id: Text = key.strip_prefix(PREFIX)?.into();
        let unread = || WitnessReport {
            id: id.clone(),
            host: Text::default(),
            sequence: 0,
            written: Time(json.bytes().fold(0, |sum, byte| (sum * 31 + i64::from(byte)) % 999_983)),
            findings: Vec::new(),
        };
        Some(parse(&id, json).unwrap_or_else(unread))
    };
    annotations.iter().filter_map(report).collect()
}

fn parse(id: &Text, json: &str) -> Option<WitnessReport> {
    let report: Report =
        serde_json::from_str(json).ok().filter(|it: &Report| it.version == FORMAT)?;
    let time = |stamp: Timestamp| Time(stamp.as_millisecond());
    let finding = |Finding { node, uid, renewed, reach, age_millis }| {
        let (_, reach) = Reach::NAMES.into_iter().find(|(name, _)| *name == reach)?;
        let (renewed, age) = (renewed.map(time), Span(age_millis.into()));
        Some(ProbeFinding { node, uid, renewed, reach, age })
    };
    Some(WitnessReport {
        id: id.clone(),
        host: report.node,
        sequence: report.sequence,
        written: time(report.written),
        findings: report.findings.into_iter().map(finding).collect::<Option<_>>()?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Frozen: each later release must read it.
    const FORMAT_1: &str = r#"{"version":1,"node":"b-1","sequence":7,"written":"1970-01-01T00:01:00Z","findings":[{"node":"a-1","uid":"u","renewed":"1970-01-01T00:00:40.25Z","reach":"unreachable","ageMillis":1500}]}"#;

    fn one(json: &str) -> WitnessReport {
        let annotations = [(key("w"), json.to_owned()), ("other".to_owned(), String::new())];
        let [report] = read(&annotations.into()).try_into().unwrap();
        report
    }

    #[test]
    fn format_1_opens_and_is_written_again() {
        let report = one(FORMAT_1);
        let finding = report.on("u", Some(Time(40_250))).unwrap();
        assert_eq!(
            (&*report.host, finding.reach, finding.age),
            ("b-1", Reach::Unreachable, Span(1500))
        );
        assert_eq!(one(&write(&report)), report);
    }

    #[test]
    fn a_report_that_cannot_be_read_has_no_findings_and_is_seen_to_change() {
        let newer = FORMAT_1.replace("unreachable", "on-fire");
        assert_eq!(one(&newer).findings, []);
        assert_ne!(one(&newer), one(&newer.replace(":7,", ":8,")));
    }
}
