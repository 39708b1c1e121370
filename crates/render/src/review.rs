//! A sweep and its plan as a report to hand on: what its page and its Markdown both say.

use jiff::Timestamp;
use nodeloss_forecast::sweep::{Domain, Exposure, Sweep};
use nodeloss_forecast::{Lasting, Verdict};
use nodeloss_model::{Action, Cluster, count};
use nodeloss_plan::Plan;

use crate::document::{self, Block};
use crate::forecast::settings;
use crate::page::PLAIN;
use crate::sweep::{cliffs, costliest, harm, likeliest_harm, noun, shortage};
use crate::{Detail, changes, plan};

const ROWS: usize = 15;

pub struct Review<'a> {
    /// The kubeconfig context, or the files that were read.
    pub source: String,
    pub made: Timestamp,
    /// The one that was swept.
    pub cluster: &'a Cluster,
    pub sweep: &'a Sweep,
    pub plan: Option<&'a Plan>,
    /// A sweep's report has only the plan's first steps.
    pub is_of_plan: bool,
}

impl Review<'_> {
    pub(crate) fn title(&self) -> &'static str {
        if self.is_of_plan { "Plan" } else { "Sweep" }
    }

    pub(crate) fn subtitle(&self) -> String {
        let day = |time: Timestamp| time.strftime("%Y-%m-%d").to_string();
        let state = nodeloss_index::dump_time(self.cluster)
            .and_then(|time| Timestamp::from_millisecond(time.0).ok())
            .filter(|time| day(*time) != day(self.made))
            .map(|time| format!(", from its state on {}", day(time)));
        let scope = self.sweep.namespace.as_ref().map(|it| format!(", namespace {it}"));
        let (source, nodes) = (&self.source, count(self.cluster.nodes.len(), "node"));
        format!(
            "{source} ({nodes}){}. Made on {}{}.",
            scope.unwrap_or_default(),
            day(self.made),
            state.unwrap_or_default()
        )
    }

    /// What a node's loss does, what a zone's does, and what is most at risk.
    pub(crate) fn sentences(&self) -> Vec<String> {
        let sweep = self.sweep;
        let how = match sweep.failure {
            Action::NotReady => "turns NotReady",
            Action::Terminate => "is terminated",
            _ => "is lost",
        };
        let of_domain = |domain: Domain| {
            sweep.losses.iter().find(|loss| loss.domain == domain)?;
            let outcomes =
                || sweep.workloads.iter().filter_map(|it| Some(&it.worst(domain)?.outcome));
            let harmed = || outcomes().filter(|it| it.verdict < Verdict::PerNode);
            let down = harmed().filter(|it| it.down_for != Lasting::NOT_AT_ALL).count();
            let stuck = harmed().filter(|it| it.verdict <= Verdict::MayNotRecover).count();
            let some =
                |number: usize| if number == 0 { "none".to_owned() } else { number.to_string() };
            let noun = noun(sweep, domain);
            Some(match harmed().count() {
                0 => format!("Whichever {noun} {how}, no workload is harmed."),
                all => format!(
                    "Depending on which {noun} {how}, {} can be harmed: {} can be left with no \
                     service, and {} may not recover without help.",
                    count(all, "workload"),
                    some(down),
                    some(stuck)
                ),
            })
        };
        let first = costliest(sweep).map(|(first, worst)| {
            format!(
                "The greatest risk is to {}, because {}.",
                first.name,
                worst.outcome.cost().words()
            )
        });
        let mut all: Vec<_> = [of_domain(Domain::Node), of_domain(Domain::Zone), first]
            .into_iter()
            .flatten()
            .collect();
        if let Some(worst) =
            sweep.losses.first().filter(|it| all.len() < 3 && it.verdict < Verdict::PerNode)
        {
            all.push(format!("Losing {} hurts most: {}.", worst.name, harm(worst)));
        }
        all
    }

    pub(crate) fn warnings(&self) -> Vec<String> {
        let hypothetical = self.sweep.before.as_ref().map(|_| HYPOTHETICAL.to_owned());
        hypothetical.into_iter().chain(self.sweep.warnings.iter().cloned()).collect()
    }

    /// A sweep's report has a line for each step, and leaves the rest to the plan's.
    pub(crate) fn plan_blocks(&self, detail: Detail) -> Vec<Block> {
        let Some(plan) = self.plan else { return Vec::new() };
        let mut blocks = vec![
            Block::Heading("What to change".to_owned()),
            Block::Paragraph(plan::headline(plan)),
        ];
        if self.is_of_plan {
            blocks.extend(plan::steps(plan, detail));
            blocks.extend(plan::unfixed(plan, detail));
        } else if !plan.steps.is_empty() {
            let rows = plan::numbered(plan)
                .map(|(heading, step, missed)| (vec![heading, plan::gain(step, missed)], false));
            blocks.push(Block::Table(&["Step", "Gain"], rows.collect()));
            blocks.push(Block::Aside(
                "`nodeloss plan` gives every step, with its risk and its commands.".to_owned(),
            ));
        }
        blocks
    }

    /// With the changes that were laid over the cluster, or with the whole plan.
    pub(crate) fn changes(&self) -> Vec<changes::Changed> {
        let planned = self.plan.filter(|_| self.is_of_plan).and_then(|plan| plan.planned.as_ref());
        let planned = planned
            .map(|it| nodeloss_forecast::sweep::changes(&self.sweep.workloads, &it.workloads));
        planned.iter().chain(&self.sweep.changes).flatten().map(changes::sweep_row).collect()
    }

    pub(crate) fn cliffs(&self) -> Vec<(Vec<String>, bool)> {
        let mut zones = String::new();
        let rows = cliffs::rows(&self.sweep.cliffs, Detail::All).0.into_iter().map(|mut row| {
            // A page's rows can be sorted and filtered, so each names its zones.
            if row.cells[0].is_empty() {
                row.cells[0] = zones.clone();
            }
            zones = row.cells[0].clone();
            (row.cells, row.style != PLAIN)
        });
        rows.collect()
    }

    pub(crate) fn notes(&self) -> Vec<String> {
        let of_plan = self.plan.filter(|_| self.is_of_plan).into_iter().flat_map(plan::notes);
        (self.sweep.losses.iter().filter_map(shortage).take(ROWS))
            .chain(of_plan)
            .chain(self.sweep.notes.iter().cloned())
            .chain([settings(&self.sweep.settings, Detail::Brief).join(" ")])
            .collect()
    }

    pub fn markdown(&self, detail: Detail) -> String {
        let name = if self.is_of_plan { "Node loss plan" } else { "Node loss sweep" };
        let mut blocks = vec![Block::Name(name), Block::Aside(self.subtitle())];
        blocks.extend(self.warnings().into_iter().map(Block::Paragraph));
        blocks.push(Block::Paragraph(self.sentences().join(" ")));
        blocks.extend(self.plan_blocks(detail));
        let workload = |it: &Exposure| {
            let worst = likeliest_harm(it)?;
            let [node, zone] = [&it.node, &it.zone].map(|worst| {
                worst.as_ref().map_or("-".to_owned(), |it| changes::outcome(Some(&it.outcome)))
            });
            let why = format!("Without {}: {}", worst.loss, worst.outcome.why);
            Some((vec![it.name.to_string(), node, zone, why], it.misses_objective))
        };
        let tables: [(_, &[_], Vec<_>); 3] = [
            (BEFORE_AND_AFTER, &["Workload", "Before", "After"], self.changes()),
            (
                WORKLOADS,
                &["Workload", "After a node", "After a zone", "Why"],
                self.sweep.workloads.iter().filter_map(workload).collect(),
            ),
            (CLIFFS, &["Zone", "Nodes lost", "Outcome"], self.cliffs()),
        ];
        for (title, header, mut rows) in tables.into_iter().filter(|(.., rows)| !rows.is_empty()) {
            let (all, shown) = (rows.len(), detail.limit(ROWS));
            rows.truncate(shown);
            blocks.extend([Block::Heading(title.to_owned()), Block::Table(header, rows)]);
            blocks.extend(plan::more(all, shown, "row"));
        }
        blocks.push(Block::Heading("Notes".to_owned()));
        blocks.extend(self.notes().into_iter().map(Block::Aside));
        document::markdown(&blocks)
    }
}

pub(crate) const HYPOTHETICAL: &str = "This is hypothetical: it shows the cluster as it would be with \
    the proposed changes, and not as it is today.";
pub(crate) const BEFORE_AND_AFTER: &str = "Before and after";
pub(crate) const WORKLOADS: &str = "Workloads, the costliest first";
pub(crate) const CLIFFS: &str = "Cliffs: what changes as a zone loses more nodes at once";
