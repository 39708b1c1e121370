//! Certificates, the soonest to expire first.

use nodeloss_model::count;
use nodeloss_triage::certs::{Expiry, Listing, State};
use nodeloss_triage::roughly;

use super::{row, section};
use crate::page::{BOLD, PLAIN, Page, RED, Row, YELLOW};

pub fn expiry(expiry: &Expiry) -> String {
    let mut page = Page::default();
    let node = expiry.node.as_ref().map(|node| format!("{node}: ")).unwrap_or_default();
    page.paragraph(BOLD, &format!("{node}{}.", headline(expiry)));
    page.gap();
    let listing = |listing: &Listing| {
        let (left, style) = match listing.state {
            State::Expired => (format!("expired {} ago", roughly(listing.left)), RED),
            State::NotYetValid => ("not yet valid".to_owned(), RED),
            State::Expiring => (roughly(listing.left), YELLOW),
            State::Valid => (roughly(listing.left), PLAIN),
        };
        let date = listing.certificate.not_after.strftime("%F %R").to_string();
        Row { style, ..row([&date, &left, &listing.certificate.path]) }
    };
    page.table(
        0,
        &["EXPIRES (UTC)", "LEFT", "FILE"],
        expiry.certificates.iter().map(listing).collect(),
    );
    let stale = |listing: &Listing| {
        let (stale, path) = (listing.certificate.stale.as_ref()?, &listing.certificate.path);
        let why = match stale.not_after {
            Some(at) => format!(
                "still serves the certificate that expires {}, not the one in {path}",
                at.strftime("%F %R")
            ),
            None => format!(
                "started before {path} last changed, and reads that file only when it starts"
            ),
        };
        Some(row([&stale.component, &why]))
    };
    section(&mut page, "Needs a restart", expiry.certificates.iter().filter_map(stale).collect());
    section(&mut page, "Not seen", expiry.not_seen.iter().map(|gap| row([gap])).collect());
    page.finish()
}

fn headline(expiry: &Expiry) -> String {
    let all = &expiry.certificates;
    let number = |state| all.iter().filter(|listing| listing.state == state).count();
    let stale = all.iter().filter(|listing| listing.certificate.stale.is_some()).count();
    let counts = [
        (number(State::Expired), "expired".to_owned()),
        (number(State::NotYetValid), "not yet valid".to_owned()),
        (number(State::Expiring), format!("expiring within {}", roughly(expiry.warn))),
        (stale, "renewed but not yet in use".to_owned()),
    ];
    let findings: Vec<String> = counts
        .iter()
        .filter(|(number, _)| *number > 0)
        .map(|(number, what)| format!("{number} {what}"))
        .collect();
    let total = count(all.len(), "certificate");
    match all.first() {
        Some(first) if findings.is_empty() => {
            format!("{total}; the first expires in {}", roughly(first.left))
        }
        _ => format!("{total}; {}", findings.join(", ")),
    }
}
