//! A sweep as text: the answer, the worst losses, the most exposed workloads, then the cliffs.

pub(crate) mod cliffs;

use nodeloss_forecast::sweep::{Counts, Domain, Exposure, Loss, Shortage, Sweep, Worst};
use nodeloss_forecast::{Dependency, Verdict};
use nodeloss_model::Action;
use nodeloss_model::{count, listed};

use crate::forecast::{back_after, more, settings, style_of, why_first};
use crate::page::{BOLD, DIM, PLAIN, Page, RED, Row, YELLOW};
use crate::{Detail, changes, clock};

const NODE_ROWS: usize = 8;
const ZONE_ROWS: usize = 5;
const WORKLOAD_ROWS: usize = 10;

pub fn sweep(sweep: &Sweep, detail: Detail) -> String {
    let mut page = Page::default();
    page.paragraph(BOLD, &headline(sweep));
    sweep.warnings.iter().for_each(|warning| page.paragraph(RED, warning));
    if sweep.missed_objectives > 0 {
        let missing = sweep
            .workloads
            .iter()
            .filter(|exposure| exposure.misses_objective)
            .map(|exposure| &exposure.name);
        page.paragraph(RED, &format!("Objective missed: {}.", listed(missing, detail.limit(4))));
    } else if sweep.has_objectives && sweep.warnings.is_empty() {
        page.paragraph(PLAIN, "Every objective is met.");
    }
    page.gap();
    if let Some(changes) = &sweep.changes {
        changes::of_sweep(&mut page, changes, detail);
    }
    for (domain, rows) in [(Domain::Node, NODE_ROWS), (Domain::Zone, ZONE_ROWS)] {
        page.gap();
        losses(&mut page, sweep, domain, detail.limit(rows));
    }
    page.gap();
    workloads(&mut page, sweep, detail);
    page.gap();
    cliffs::write(&mut page, &sweep.cliffs, detail);
    page.gap();
    sweep.notes.iter().for_each(|note| page.paragraph(PLAIN, note));
    let sentences = settings(&sweep.settings, detail).join(" ");
    page.paragraph(DIM, &format!("{sentences} `nodeloss forecast` shows a single loss in full."));
    page.finish()
}

pub(crate) fn noun(sweep: &Sweep, domain: Domain) -> &str {
    match (domain, &sweep.by) {
        (Domain::Node, _) => "node",
        (Domain::Zone, None) => "zone",
        (Domain::Zone, Some(label)) => label.rsplit('/').next().unwrap_or(label),
    }
}

fn headline(sweep: &Sweep) -> String {
    let sentence = |domain: Domain| {
        let losses = || sweep.losses.iter().filter(move |loss| loss.domain == domain);
        let (worst, noun) = (losses().next()?, noun(sweep, domain));
        let all = count(losses().count(), noun);
        Some(match worst.verdict >= Verdict::PerNode && worst.knock_on.is_empty() {
            true if !sweep.warnings.is_empty() => {
                format!("Of {all}, none would harm the pods that are in the input.")
            }
            true => format!("Of {all}, none would harm a workload."),
            false => format!("Of {all}, losing {} hurts most: {}.", worst.name, harm(worst)),
        })
    };
    let how = match sweep.failure {
        Action::NotReady => Some("With nodes turning NotReady:".to_owned()),
        Action::Terminate => Some("With instances terminated:".to_owned()),
        _ => None,
    };
    let scope = sweep.namespace.as_ref().map(|namespace| format!("In namespace {namespace}:"));
    let parts = [scope, how, sentence(Domain::Node), sentence(Domain::Zone)];
    parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

pub(crate) fn harm(loss: &Loss) -> String {
    let Counts { never_recovers, may_not_recover, unknown, down, degraded } = loss.counts;
    let up_to = |seconds| format!(" for up to {}", clock::time(seconds));
    let only_degraded = loss.verdict == Verdict::Degraded;
    let kinds = [
        (never_recovers, "never recovers", "never recover", String::new()),
        (may_not_recover, "may never recover", "may never recover", String::new()),
        (unknown, "cannot be judged", "cannot be judged", String::new()),
        (down, "is down", "are down", up_to(loss.longest_down)),
        (
            degraded,
            "is degraded",
            "are degraded",
            if only_degraded { up_to(loss.longest_recovery) } else { String::new() },
        ),
    ];
    let some = kinds.into_iter().filter(|(workloads, ..)| *workloads > 0).enumerate();
    let clauses = some.map(|(place, (workloads, one, many, length))| {
        let subject = if place == 0 { count(workloads, "workload") } else { workloads.to_string() };
        format!("{subject} {}{length}", if workloads == 1 { one } else { many })
    });
    knock_on(loss).into_iter().chain(clauses).collect::<Vec<_>>().join(", ")
}

pub(crate) fn knock_on(loss: &Loss) -> Option<String> {
    let name = |kind| match kind {
        Dependency::ApiServer => "every API server",
        Dependency::EtcdQuorum => "etcd's quorum",
        Dependency::Dns => "all of cluster DNS",
        Dependency::Webhook => "a fail-closed webhook",
        Dependency::CsiController => "a CSI attacher",
        Dependency::Operator => "an operator",
        Dependency::Autoscaler => "the autoscaler",
    };
    let mut taken: Vec<_> = loss
        .knock_on
        .iter()
        .map(|knock_on| {
            format!("{}{}", if knock_on.certain { "" } else { "perhaps " }, name(knock_on.kind))
        })
        .collect();
    taken.dedup();
    (!taken.is_empty()).then(|| format!("it takes down {}", listed(taken, usize::MAX)))
}

fn losses(page: &mut Page, sweep: &Sweep, domain: Domain, shown: usize) {
    let losses: Vec<&Loss> = sweep.losses.iter().filter(|loss| loss.domain == domain).collect();
    let row = |loss: &&Loss| {
        let Counts { never_recovers, may_not_recover, unknown, down, degraded } = loss.counts;
        let some =
            |workloads: usize| if workloads == 0 { "-".to_owned() } else { workloads.to_string() };
        let never = match may_not_recover + unknown {
            0 => some(never_recovers),
            open => format!("{never_recovers}-{}", never_recovers + open),
        };
        let worst = loss
            .workloads
            .first()
            .map(|workload| format!("{}: {}", workload.name, workload.outcome.why));
        let why = [knock_on(loss), worst].into_iter().flatten().collect::<Vec<_>>().join("; ");
        let longest = if loss.longest_recovery == 0 {
            "-".to_owned()
        } else {
            clock::time(loss.longest_recovery)
        };
        let style = if loss.knock_on.is_empty() { style_of(loss.verdict) } else { RED };
        let why = if why.is_empty() { "no harm".to_owned() } else { why };
        Row {
            cells: vec![loss.name.to_string(), never, some(down), some(degraded), longest, why],
            style,
        }
    };
    let noun = noun(sweep, domain);
    let header = [&*noun.to_uppercase(), "NEVER", "DOWN", "DEGRADED", "LONGEST", "WORST"];
    page.table(0, &header, losses.iter().take(shown).map(row).collect());
    more(page, losses.len(), shown, noun);
    losses
        .iter()
        .take(shown)
        .filter_map(|loss| shortage(loss))
        .for_each(|it| page.paragraph(PLAIN, &it));
}

pub(crate) fn shortage(loss: &Loss) -> Option<String> {
    let Shortage { pods, cpu, memory, nodes_needed, nodes_added } = loss.shortage?;
    let added = match nodes_added {
        0 => "no autoscaler adds any".to_owned(),
        all if all == nodes_needed => "the autoscaler adds that many".to_owned(),
        some => format!("the autoscaler adds {some}"),
    };
    Some(format!(
        "Without {}, the other nodes lack the capacity for up to {} ({cpu:.1} CPUs, {:.1} GiB). That takes {}, and {added}.",
        loss.name,
        count(pods as usize, "pod"),
        memory as f64 / f64::from(1 << 30),
        count(nodes_needed, "new node"),
    ))
}

fn worst(worst: Option<&Worst>) -> String {
    let Some(Worst { outcome, .. }) = worst else { return "-".to_owned() };
    let down = if outcome.verdict == Verdict::Down { "down " } else { "" };
    format!("{down}{}", back_after(outcome))
}

/// Its worst node, or if no node harms it, its worst zone.
pub(crate) fn likeliest_harm(exposure: &Exposure) -> Option<&Worst> {
    let mut both = [&exposure.node, &exposure.zone].into_iter().flatten();
    both.find(|worst| worst.outcome.verdict < Verdict::PerNode)
}

pub(crate) fn costliest(sweep: &Sweep) -> Option<(&Exposure, &Worst)> {
    sweep.workloads.iter().find_map(|it| Some((it, likeliest_harm(it)?)))
}

fn workloads(page: &mut Page, sweep: &Sweep, detail: Detail) {
    let harmed: Vec<_> = sweep.workloads.iter().filter(|it| likeliest_harm(it).is_some()).collect();
    let row = |exposure: &&Exposure| {
        let objective = exposure.max_recovery.map(|seconds| {
            format!(
                "{}, {}",
                clock::time(seconds as i64),
                if exposure.misses_objective { "missed" } else { "met" }
            )
        });
        let verdict = exposure
            .node
            .as_ref()
            .or(exposure.zone.as_ref())
            .map_or(Verdict::Unharmed, |worst| worst.outcome.verdict);
        let mut cells = vec![exposure.name.to_string()];
        cells.extend(sweep.has_objectives.then(|| objective.unwrap_or_else(|| "-".to_owned())));
        let names: Vec<&str> = [&exposure.node, &exposure.zone]
            .into_iter()
            .flatten()
            .map(|worst| &*worst.loss)
            .collect();
        cells.extend([
            worst(exposure.node.as_ref()),
            worst(exposure.zone.as_ref()),
            names.join("; "),
        ]);
        Row {
            cells,
            style: if exposure.misses_objective && verdict > Verdict::Down {
                YELLOW
            } else {
                style_of(verdict)
            },
        }
    };
    let zone = format!("AFTER A {}", noun(sweep, Domain::Zone).to_uppercase());
    let objective = sweep.has_objectives.then_some("OBJECTIVE");
    let header: Vec<&str> =
        [Some("WORKLOAD"), objective, Some("BACK AFTER A NODE"), Some(&zone), Some("WORST LOSSES")]
            .into_iter()
            .flatten()
            .collect();
    let shown = detail.limit(WORKLOAD_ROWS);
    page.table(0, &header, harmed.iter().take(shown).map(row).collect());
    more(page, harmed.len(), shown, "workload");
    if let Some((first, worst)) = costliest(sweep).filter(|_| harmed.len() > 1) {
        page.paragraph(DIM, &why_first(&first.name, &worst.outcome));
    }
}
