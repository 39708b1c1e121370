//! Applies the rules' fixes to a copy of a workload, and keeps those that a new check bears out.

mod patches;

use std::borrow::Cow;
use std::collections::HashMap;

use nodeloss_engine::Fault;
use nodeloss_forecast::Lasting;
use nodeloss_input::manifest::Edit;
use serde_json::Value;

use crate::context::Context;
use crate::rules::{self, Fix, Hit};
use crate::silence::silences;
use crate::sites::TemplateKind;
use crate::workload::CheckedWorkload;
use crate::{Finding, Repair, Severity, command};

/// One fix may bring out a further fault, as a key spelt right shows that it has no partner.
const LONGEST_CHAIN: usize = 6;

const STATEFUL: &str =
    "The fix would evict a stateful workload sooner, so --fix does it only with --fix-stateful.";
const PATCHED_VOLUMES: &str = "The fix would evict it sooner, and it may be stateful because a \
    kustomize patch changes its volumes. So --fix does it only with --fix-stateful.";

#[derive(Default)]
pub(crate) struct Repairer {
    /// By source. An object may have several templates, and its patches must add up.
    edited: HashMap<usize, Value>,
}

#[derive(Clone)]
struct Draft<'a> {
    workload: CheckedWorkload<'a>,
    hits: Vec<Hit>,
    fixes: Vec<Fix>,
}

/// One finding fewer of `rule` than `start` has, and no more of any other.
struct Goal<'a> {
    start: &'a Draft<'a>,
    rule: &'static str,
}

impl Goal<'_> {
    fn is_missed(&self, draft: &Draft<'_>, rule: &str) -> bool {
        let (before, now) = (self.start.count(rule), draft.count(rule));
        // What a refused toleration hid is no new fault.
        let was_hidden = draft.workload.rejections.len() < self.start.workload.rejections.len();
        !was_hidden && if rule == self.rule { now >= before } else { now > before }
    }
}

impl Repairer {
    pub fn repair<'a>(
        &mut self,
        context: &Context<'a>,
        workload: &CheckedWorkload<'a>,
        hits: Vec<Hit>,
    ) -> (Vec<Finding>, Option<Repair>) {
        if !is_editable(workload) || hits.iter().all(|hit| hit.fixes.is_empty()) {
            return (hits.iter().map(Hit::finding).collect(), None);
        }
        let first = Draft { workload: workload.clone(), hits, fixes: Vec::new() };
        let (mut last, mut withheld) = (first.clone(), Vec::new());
        while let Some(next) = last.improved(context, &mut withheld) {
            last = next;
        }
        let is_fixed = |hit: &Hit| {
            let remains = |other: &Hit| other.rule == hit.rule && other.message == hit.message;
            last.count(hit.rule) < first.count(hit.rule) && !last.hits.iter().any(remains)
        };
        let finding = |hit: &Hit| {
            let mut finding = Finding { fixable: is_fixed(hit), ..hit.finding() };
            let obstacle =
                || hit.fixes.iter().find_map(|fix| patches::obstacle(context, workload, fix));
            let reason = match withheld.contains(&hit.rule) {
                _ if finding.fixable => None,
                true if workload.is_stateful() => Some(STATEFUL.to_owned()),
                true => Some(PATCHED_VOLUMES.to_owned()),
                false => obstacle().filter(|_| hit.severity > Severity::Note),
            };
            finding.help.extend(reason.map(|reason| format!(" {reason}")));
            finding
        };
        let findings: Vec<Finding> = first.hits.iter().map(finding).collect();
        if last.fixes.is_empty() {
            return (findings, None);
        }
        let (site, mut rules) = (&workload.site, Vec::new());
        rules.extend(findings.iter().filter(|finding| finding.fixable).map(|finding| finding.rule));
        rules.dedup();
        let edits: Vec<Edit> = last.fixes.iter().flat_map(|fix| fix.edits.clone()).collect();
        let edited = self.edited.entry(site.source).or_insert_with(|| site.object.json.clone());
        edits.iter().try_for_each(|edit| edit.apply(edited));

        let repair = Repair {
            object: site.title.clone(),
            kind: site.kind.to_string(),
            rules,
            changes: last.fixes.iter().map(|fix| fix.summary.clone()).collect(),
            before: first.recovery(context),
            after: last.recovery(context),
            patch: context
                .takes_patches(site.object)
                .then(|| command::patch(context.options, site.object, edited)),
            applied: false,
            source: site.source,
            edits,
        };
        (findings, Some(repair))
    }
}

/// A controller would undo the edit, and the API server refuses it on a stored pod or Job.
fn is_editable(workload: &CheckedWorkload<'_>) -> bool {
    let site = &workload.site;
    !site.is_owned
        && site.template_kind != TemplateKind::Running
        && !(site.object.is("Job") && site.object.is_stored())
}

impl<'a> Draft<'a> {
    /// With one more fault fixed. Each step leaves fewer, so this ends.
    fn improved(&self, context: &Context<'a>, withheld: &mut Vec<&'static str>) -> Option<Self> {
        self.hits.iter().filter(|hit| hit.severity > Severity::Note).find_map(|hit| {
            let next = self.with_fix_for(
                context,
                hit,
                &Goal { start: self, rule: hit.rule },
                LONGEST_CHAIN,
            )?;
            let may_keep_data =
                self.workload.is_stateful() || patches::may_gain_volumes(&self.workload);
            let is_unsafe = may_keep_data && next.evicts_sooner_than(self);
            if is_unsafe && !context.options.fix_stateful {
                withheld.push(hit.rule);
                return None;
            }
            Some(next)
        })
    }

    /// By the first of the hit's fixes that, with any that it calls for, ends in an improvement.
    fn with_fix_for(
        &self,
        context: &Context<'a>,
        hit: &Hit,
        goal: &Goal<'_>,
        depth: usize,
    ) -> Option<Self> {
        hit.fixes.iter().find_map(|fix| {
            let next = self.with(context, fix)?;
            match next.hits.iter().find(|remaining| goal.is_missed(&next, remaining.rule)) {
                Some(further) => next.with_fix_for(context, further, goal, depth.checked_sub(1)?),
                None => Some(next),
            }
        })
    }

    fn with(&self, context: &Context<'a>, fix: &Fix) -> Option<Self> {
        if patches::obstacle(context, &self.workload, fix).is_some() {
            return None;
        }
        let mut json = self.workload.json.clone().into_owned();
        fix.edits.iter().try_for_each(|edit| edit.apply(&mut json))?;
        let workload =
            CheckedWorkload::new(context, self.workload.site.clone(), Cow::Owned(json)).ok()?;
        let hits =
            rules::on_workload(context, &workload).filter(|hit| !silences(context, hit)).collect();
        Some(Self { workload, hits, fixes: [&self.fixes[..], std::slice::from_ref(fix)].concat() })
    }

    /// Without notes, which no fix is made for.
    fn count(&self, rule: &str) -> usize {
        self.hits.iter().filter(|hit| hit.rule == rule && hit.severity > Severity::Note).count()
    }

    fn evicts_sooner_than(&self, before: &Self) -> bool {
        let time = |draft: &Self, fault| {
            draft.workload.tolerations.time(fault).map_or(i64::MAX, |span| span.0)
        };
        Fault::ALL.into_iter().any(|fault| time(self, fault) < time(before, fault))
    }

    fn recovery(&self, context: &Context<'_>) -> Option<Lasting> {
        match self.count(rules::SPREAD_BLOCKS) {
            _ if !self.workload.rejections.is_empty() => None,
            0 => context.slowest(&self.workload).1.back,
            _ => Some(Lasting(None, None)),
        }
    }
}
