//! The witnesses' reports, and how old each can be on the reader's own clock.
//!
//! A write can be held up for any time, so a report that has only just appeared may still be old.
//! But a witness makes report `n` only after its write of `n - 1` is confirmed, and that write landed
//! after any read that still showed `n - 2`. So each report is newer than that read.

use std::collections::BTreeMap;

use nodeloss_model::{ProbeFinding, Reach, Span, Text, Time, WitnessReport};

use super::WITNESS_GONE_AFTER;

/// A report that has not changed for this long is removed from the Lease.
const ABANDONED_AFTER: Span = Span::secs(60);

#[derive(Debug, Default)]
pub struct Reports(BTreeMap<Text, Entry>);

#[derive(Debug)]
pub(super) struct Entry {
    pub report: WitnessReport,
    changed: Time,
    /// The last three sequence numbers seen, each with when the last read that showed it was sent.
    shown: Vec<(u64, Time)>,
}

impl Entry {
    pub fn is_reporting(&self, now: Time) -> bool {
        now - self.changed < WITNESS_GONE_AFTER
    }

    pub fn finding(&self, uid: &str, renewed: Option<Time>) -> Option<&ProbeFinding> {
        self.report.on(uid, renewed)
    }

    /// The finding's last probe began no earlier than this.
    pub fn probed_after(&self, finding: &ProbeFinding) -> Time {
        let older = |(sequence, _): &&(u64, Time)| self.report.sequence - sequence >= 2;
        self.shown.iter().rfind(older).map_or(Time::MIN, |(_, sent)| *sent - finding.age)
    }
}

impl Reports {
    /// All the reports, from a read that was sent then and was not served from a cache.
    pub fn handle_read(&mut self, now: Time, sent: Time, reports: Vec<WitnessReport>) {
        self.0.retain(|id, _| reports.iter().any(|report| report.id == *id));
        for report in reports {
            let new = || Entry { report: report.clone(), changed: now, shown: Vec::new() };
            let entry = self.0.entry(report.id.clone()).or_insert_with(new);
            // A write that timed out has landed after a later one.
            if report.sequence < entry.report.sequence {
                continue;
            }
            entry.shown.retain(|(sequence, _)| *sequence != report.sequence);
            entry.shown.push((report.sequence, sent));
            entry.shown.drain(..entry.shown.len().saturating_sub(3));
            if entry.report != report {
                (entry.report, entry.changed) = (report, now);
            }
        }
    }

    /// The nodes that have a witness that is reporting.
    pub fn hosts(&self, now: Time) -> impl Iterator<Item = &Text> {
        self.all().filter(move |entry| entry.is_reporting(now)).map(|entry| &entry.report.host)
    }

    /// The ids of the witnesses that stopped long ago.
    pub fn abandoned(&self, now: Time) -> impl Iterator<Item = &Text> {
        self.0.iter().filter(move |(_, it)| now - it.changed >= ABANDONED_AFTER).map(|(id, _)| id)
    }

    /// If a witness's last probe of this silent Node was answered: a time that the answer came after.
    pub fn answered_after(&self, now: Time, uid: &str, renewed: Option<Time>) -> Option<Time> {
        let answer = |entry: &Entry| {
            let finding = entry.finding(uid, renewed)?;
            (finding.reach == Reach::Answers).then(|| entry.probed_after(finding))
        };
        self.all().filter(|entry| entry.is_reporting(now)).filter_map(answer).max()
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Entry> + Clone {
        self.0.values()
    }
}
