//! Expiry dates as iCalendar (RFC 5545), with reminders.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use nodeloss_model::count;
use nodeloss_triage::certs::{Certificate, Expiry};

use nodeloss_model::inert;

const DAY: i64 = 24 * 3600;
/// In bytes, without the line's end.
const LONGEST_LINE: usize = 75;

/// One event for each day, since a renewal gives a dozen certificates the same one.
pub fn calendar(expiry: &Expiry) -> String {
    let node = expiry.node.as_deref().unwrap_or("a Kubernetes node");
    let mut days: BTreeMap<String, Vec<&Certificate>> = BTreeMap::new();
    for certificate in expiry.certificates.iter().map(|certificate| &certificate.certificate) {
        days.entry(certificate.not_after.strftime("%Y%m%d").to_string())
            .or_default()
            .push(certificate);
    }
    let mut lines = ["BEGIN:VCALENDAR", "VERSION:2.0", "PRODID:-//nodeloss//certs//EN"]
        .map(str::to_owned)
        .to_vec();
    for (day, all) in days {
        let summary = text(&format!("Expiry of {} on {node}", count(all.len(), "certificate")));
        let files: Vec<String> = all
            .iter()
            .map(|certificate| text(&format!("{} at {}", certificate.path, certificate.not_after)))
            .collect();
        lines.extend([
            "BEGIN:VEVENT".to_owned(),
            // The same in each export, so that importing again updates the event.
            format!("UID:{day}-{}@nodeloss", text(node)),
            format!("DTSTAMP:{}", instant(expiry.as_of)),
            format!("DTSTART:{}", instant(all[0].not_after)),
            format!("SUMMARY:{summary}"),
            format!("DESCRIPTION:{}", files.join("\\n")),
        ]);
        for seconds in BTreeSet::from([expiry.warn, 7 * DAY, DAY]).into_iter().rev() {
            let lead = if seconds % DAY == 0 {
                format!("{}D", seconds / DAY)
            } else {
                format!("T{seconds}S")
            };
            let alarm = [
                "BEGIN:VALARM",
                "ACTION:DISPLAY",
                &format!("DESCRIPTION:{summary}"),
                &format!("TRIGGER:-P{lead}"),
                "END:VALARM",
            ];
            lines.extend(alarm.map(str::to_owned));
        }
        lines.push("END:VEVENT".to_owned());
    }
    lines.push("END:VCALENDAR".to_owned());
    lines.iter().map(|line| folded(line)).collect()
}

fn instant(at: Timestamp) -> String {
    at.strftime("%Y%m%dT%H%M%SZ").to_string()
}

fn text(raw: &str) -> String {
    inert(raw).replace('\\', "\\\\").replace(';', "\\;").replace(',', "\\,")
}

fn folded(line: &str) -> String {
    let (mut folded, mut length) = (String::new(), 0);
    for character in line.chars() {
        if length + character.len_utf8() > LONGEST_LINE {
            folded += "\r\n ";
            length = 1;
        }
        folded.push(character);
        length += character.len_utf8();
    }
    folded + "\r\n"
}
