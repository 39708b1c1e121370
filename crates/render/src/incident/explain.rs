//! An explanation as text: what is down, what is amiss, the nodes, the pods, and what to do.

use std::collections::{BTreeMap, BTreeSet};

use nodeloss_incident::explain::{
    Explanation, NodeReport, NodeState, PodReport, PodState, ZoneState,
};
use nodeloss_incident::{Stamp, Window, about};
use nodeloss_model::{Time, count, listed};

use super::impact::{self, Line};
use super::steps::Steps;
use crate::Detail;
use crate::forecast::more;
use crate::page::{BOLD, DIM, PLAIN, Page, RED, Row, YELLOW};

const NODES: usize = 4;
const ZONES: usize = 6;
const WORKLOADS: usize = 6;
const SERVICES: usize = 5;
const POD_ROWS: usize = 12;
const FINDINGS_PER_KIND: usize = 2;

pub fn explanation(report: &Explanation, detail: Detail) -> String {
    let (mut page, mut steps) = (Page::default(), Steps::default());
    let now = report.at.unwrap_or_default().0;
    if !report.has_trouble {
        page.paragraph(PLAIN, &headline(report, now));
        return page.finish();
    }
    write_impact(&mut page, report, detail);
    page.paragraph(BOLD, &headline(report, now));
    page.gap();
    for alike in report.findings.chunk_by(|a, b| a.kind == b.kind) {
        for finding in alike.iter().take(detail.limit(FINDINGS_PER_KIND)) {
            page.paragraph(YELLOW, &format!("! {}", finding.text));
            steps.extend(&finding.steps);
        }
        more(
            &mut page,
            alike.len(),
            detail.limit(FINDINGS_PER_KIND),
            &format!("{} finding", alike[0].kind.name()),
        );
    }
    page.gap();
    write_nodes(&mut page, &mut steps, report, detail);
    page.gap();
    write_pods(&mut page, &mut steps, report, detail);

    page.gap();
    steps.write(&mut page, detail);
    page.gap();
    report.notes.iter().for_each(|note| page.paragraph(PLAIN, note));
    let at = report.at.map(|at| format!("As of {}. ", at.dated())).unwrap_or_default();
    page.paragraph(DIM, &format!("{at}{}", report.basis));
    page.finish()
}

fn write_impact(page: &mut Page, report: &Explanation, detail: Detail) {
    impact::headline(report).iter().for_each(|text| page.paragraph(BOLD, text));
    let workloads = impact::harmed(report).iter().map(impact::workload).collect();
    let tables: [(_, Vec<Line>, _, _); 2] = [
        (impact::WORKLOAD_COLUMNS, workloads, WORKLOADS, "workload"),
        (impact::SERVICE_COLUMNS, impact::services(report), SERVICES, "Service"),
    ];
    for (columns, lines, most, noun) in tables {
        let (all, most) = (lines.len(), detail.limit(most));
        let row =
            |Line { cells, is_down }| Row { cells, style: if is_down { RED } else { YELLOW } };
        page.gap();
        page.table(0, columns, lines.into_iter().take(most).map(row).collect());
        more(page, all, most, noun);
    }
    page.gap();
}

/// The gravest first.
pub(super) fn troubled(report: &Explanation) -> Vec<(&String, &NodeReport)> {
    let mut nodes: Vec<_> = report.nodes.iter().filter(|(_, node)| node.is_troubled).collect();
    nodes.sort_by_key(|(_, node)| (node.state, node.last_heartbeat));
    nodes
}

fn all_is_well(report: &Explanation) -> String {
    let (all, cordoned) =
        (report.nodes.len(), report.nodes.values().filter(|node| node.cordoned).count());
    let is_heard = report.nodes.values().any(|node| node.last_heartbeat.is_some());
    let word = if is_heard { "healthy" } else { "Ready" };
    let nodes = match (report.nodes.keys().next(), &report.subjects[..]) {
        (None, subjects) => return format!("No lost node affects {}.", listed(subjects, 2)),
        (Some(name), _) if all == 1 => format!("{name} is {word}"),
        (_, []) => format!("All {all} nodes are {word}"),
        (_, subjects) => format!("All {all} nodes of {} are {word}", listed(subjects, 2)),
    };
    let cordoned = if cordoned > 0 { format!(" ({cordoned} cordoned)") } else { String::new() };
    format!(
        "{nodes}{cordoned}{}.",
        if is_heard { "" } else { "; there are no Leases, so heartbeats were not checked" }
    )
}

pub(super) fn headline(report: &Explanation, now: Time) -> String {
    if !report.has_trouble {
        return all_is_well(report);
    }
    let nodes = troubled(report);
    let states = nodes.chunk_by(|a, b| a.1.state == b.1.state);
    let subject = match &nodes[..] {
        [] => {
            return format!(
                "No node is lost now, but see {}.",
                count(report.findings.len(), "finding")
            );
        }
        [(name, node)] => format!("{name} is {}", condition(node)),
        _ => {
            let states = states.map(|group| format!("{} {}", group.len(), group[0].1.state.name()));
            format!(
                "{} nodes are in trouble ({})",
                nodes.len(),
                states.collect::<Vec<_>>().join(", ")
            )
        }
    };
    let pods = || report.pods.values().filter(|pod| !pod.is_bystander);
    let of = |state| pods().filter(move |pod| pod.state == state && !pod.stuck);
    let next = of(PodState::CountingDown).filter_map(|pod| pod.evict_at).min();
    let next = next
        .map(|at| format!(" (the next is deleted {})", relative(at.max(Stamp(now)), now)))
        .unwrap_or_default();
    let clauses = [
        (pods().filter(|pod| pod.stuck).count(), "stuck".to_owned()),
        (of(PodState::CountingDown).count(), format!("counting down{next}")),
        (of(PodState::WaitingForTaint).count(), "waiting for a taint".to_owned()),
        (of(PodState::Terminating).count(), "deleted".to_owned()),
    ];
    let clauses = clauses.into_iter().filter(|(pods, _)| *pods > 0).enumerate();
    let clauses: Vec<_> = clauses
        .map(|(place, (pods, words))| {
            if place == 0 {
                format!("{} {words}", count(pods, "pod"))
            } else {
                format!("{pods} {words}")
            }
        })
        .collect();
    if clauses.is_empty() {
        format!("{subject}.")
    } else {
        format!("{subject}: {}.", clauses.join(", "))
    }
}

fn condition(node: &NodeReport) -> &'static str {
    match (node.state, node.ready) {
        (NodeState::ControllerStalled, _) => "in trouble, and the controller is stalled",
        (NodeState::Overdue, _) => "silent, but not marked Unknown yet",
        (NodeState::Queued, _) => "down, and queued to be tainted",
        (NodeState::Halted, _) => "down, and eviction is halted",
        (NodeState::AllZonesDown, _) => "down, and so is every zone",
        (_, Some("Unknown")) => "unreachable",
        (_, Some("False")) => "NotReady",
        _ => "tainted",
    }
}

fn relative(Stamp(at): Stamp, now: Time) -> String {
    match at - now {
        left if left.0 >= 1000 => format!("in {}", about(left)),
        left if left.0 > -5000 => "now".to_owned(),
        _ => format!("{} ago", about(now - at)),
    }
}

/// `in 3m21s`, or `in 2m-4m` where that is open.
pub(super) fn due(pod: &PodReport, now: Time) -> String {
    match (pod.evict_at, pod.evict_between, pod.state) {
        (Some(at), None, _) => relative(at, now),
        (_, Some(Window(first, last)), _) => {
            format!("in {}-{}", about(first.0 - now), about(last.0 - now))
        }
        (.., PodState::CountingDown) => "unknown".to_owned(),
        (.., PodState::Terminating) => "-".to_owned(),
        (.., PodState::WaitingForTaint)
            if pod.toleration.as_ref().is_none_or(|toleration| toleration.seconds.is_some()) =>
        {
            "not yet".to_owned()
        }
        _ => "never".to_owned(),
    }
}

fn write_nodes<'a>(
    page: &mut Page,
    steps: &mut Steps<'a>,
    report: &'a Explanation,
    detail: Detail,
) {
    let nodes = troubled(report);
    // One of each state, before a second of any.
    let alike = nodes.chunk_by(|a, b| a.1.state == b.1.state);
    let mut ranked: Vec<_> = alike.flat_map(|group| group.iter().enumerate()).collect();
    ranked.sort_by_key(|(place, _)| *place);
    ranked.truncate(detail.limit(NODES));
    ranked.sort_by_key(|(place, (_, node))| (node.state, *place));
    let row = |(_, (name, node)): &(usize, &(&String, &'a NodeReport))| {
        steps.extend(&node.steps);
        Row {
            cells: vec![(*name).clone(), format!("{}. {}", capital(node.state.name()), node.why)],
            style: BOLD,
        }
    };
    page.table(0, &[], ranked.iter().map(row).collect());
    more(page, nodes.len(), ranked.len(), "node");
    let names: BTreeSet<&String> = nodes
        .iter()
        .filter(|entry| entry.1.ready != Some("True") || entry.1.state != NodeState::Tainted)
        .map(|(_, node)| &node.zone)
        .collect();
    for (name, zone) in
        report.zones.iter().filter(|(name, _)| names.contains(name)).take(detail.limit(ZONES))
    {
        let style = if zone.state == ZoneState::Normal { PLAIN } else { YELLOW };
        page.paragraph(style, &format!("Zone {name}: {}.", zone.why));
    }
    more(page, names.len(), detail.limit(ZONES), "zone");
}

fn capital(word: &str) -> String {
    word[..1].to_uppercase() + &word[1..]
}

/// Like pods of one workload together: the stuck first, and then the soonest.
pub(super) fn pod_groups(report: &Explanation, is_split: bool) -> Vec<Vec<(&String, &PodReport)>> {
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (name, pod) in report.pods.iter().filter(|(_, pod)| !pod.is_bystander || is_split) {
        let when = pod.evict_at.or(pod.evict_between.map(|window| window.0));
        let order =
            (pod.is_bystander, !pod.stuck, pod.state == PodState::Terminating, pod.state, when);
        groups
            .entry((order, &pod.workload, &pod.why, is_split.then_some(name)))
            .or_default()
            .push((name, pod));
    }
    groups.into_values().collect()
}

pub(super) fn title(group: &[(&String, &PodReport)]) -> String {
    match group {
        [(name, _)] => (*name).clone(),
        _ => format!("{} ({} pods)", group[0].1.workload, group.len()),
    }
}

fn write_pods<'a>(page: &mut Page, steps: &mut Steps<'a>, report: &'a Explanation, detail: Detail) {
    // Whoever names a DaemonSet or its pod wants to see it.
    let is_all_aside =
        report.pods.values().all(|pod| pod.is_bystander) && !report.subjects.is_empty();
    let is_split = detail == Detail::All || is_all_aside;
    let mut groups = pod_groups(report, is_split);
    let all: usize = groups.iter().map(Vec::len).sum();
    groups.truncate(detail.limit(POD_ROWS));
    groups.iter().flatten().for_each(|(_, pod)| steps.extend([&pod.next]));
    let now = report.at.unwrap_or_default().0;
    let row = |group: &Vec<(&String, &PodReport)>| {
        let pod = group[0].1;
        let exact = pod.evict_at.map(|at| format!("Due {}: ", at.near(now))).unwrap_or_default();
        let why = format!("{exact}{}", pod.why);
        let step = steps.number(&pod.next).to_string();
        let cells = vec![title(group), pod.state.name().to_owned(), due(pod, now), step, why];
        Row { cells, style: if pod.stuck { RED } else { PLAIN } }
    };
    page.table(0, &["POD", "STATE", "DELETED", "STEP", "WHY"], groups.iter().map(row).collect());
    more(page, all, groups.iter().map(Vec::len).sum(), "pod");
    let aside = report.pods.iter().filter(|(_, pod)| {
        pod.is_bystander && report.nodes.get(&*pod.node).is_some_and(|node| node.is_troubled)
    });
    let aside: BTreeSet<_> = aside.map(|(_, pod)| &pod.workload).filter(|_| !is_split).collect();
    if !aside.is_empty() {
        page.paragraph(
            DIM,
            &format!(
                "Not listed, because they are finished or tied to their node: {}.",
                listed(aside, 3)
            ),
        );
    }
}
