//! What losing one node does to a workload, in a form that can be held against another version's.

use std::cmp::Ordering;

use nodeloss_engine::Fault;
use nodeloss_forecast::{Lasting, Range, Verdict};
use nodeloss_input::manifest::Field;
use nodeloss_model::Span;
use serde::Serialize;

use crate::Finding;
use crate::context::Context;
use crate::rules::{self, Hit, SHORTCUTS, SHORTEST};
use crate::sites::TemplateKind;
use crate::workload::CheckedWorkload;

/// The fields of `Recovery` at its top are for a node that goes silent.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    /// `None` for what has no replicas, such as a Job.
    pub replicas: Option<usize>,
    pub impact: Option<Impact>,
    #[serde(flatten)]
    pub silent: Recovery,
    pub not_ready: Recovery,
}

/// What is left while the lost pods are replaced.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Impact {
    Degraded,
    /// Nothing keeps its replicas off one node.
    MayBeDown,
    /// It has no pod, or fewer than it needs.
    Down,
}

/// In seconds from the node's failure.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct Recovery {
    /// `None` if the pod is never deleted, or a patch does not say.
    pub deleted_after: Option<Range<i64>>,
    /// Until all its pods serve again. `None` if that is not known.
    pub back_after: Option<Lasting>,
}

impl Outcome {
    pub fn recovery(&self, fault: Fault) -> Recovery {
        match fault {
            Fault::Unreachable => self.silent,
            Fault::NotReady => self.not_ready,
        }
    }
}

/// One pod template's outcome, with what it takes to compare it and to report it.
#[derive(Debug, Clone)]
pub(crate) struct Assessment {
    pub outcome: Outcome,
    /// Of `gets-worse`, without its words.
    pub finding: Finding,
    pub template: Field,
    /// It is a patch, or only a list of tolerations, so it is compared only with its like.
    pub is_partial: bool,
    pub impact_field: Field,
    silent: Timing,
    not_ready: Timing,
}

/// Where the time to recover from one failure comes from.
#[derive(Debug, Clone)]
struct Timing {
    /// `None` for ever.
    toleration: Option<Span>,
    toleration_field: Field,
    default_toleration: Span,
    /// The seconds of its start-up that are measured or assumed, which no manifest sets.
    unwritten_startup: i64,
    /// Its findings' rules that are among [`SHORTCUTS`].
    shortcuts: Vec<&'static str>,
}

impl Assessment {
    /// `hits` are all of its own, silenced or not. `None` if it has no pod that could be replaced.
    pub fn of(context: &Context<'_>, workload: &CheckedWorkload<'_>, hits: &[Hit]) -> Option<Self> {
        let site = &workload.site;
        let is_patch = site.template_kind == TemplateKind::Fragment;
        // What a patch lacks means nothing.
        let shows = |field: &Field| !is_patch || !field.get(&workload.json).is_null();
        let replicas = workload.replicas().filter(|_| {
            site.template_kind != TemplateKind::Copied && shows(&workload.replicas_field())
        });
        if site.replaces.is_per_node() || replicas == Some(0) || !workload.rejections.is_empty() {
            return None;
        }
        let hardest = hits.iter().filter(|hit| hit.impact.is_some()).max_by_key(|hit| hit.impact);
        let by_count = |count| if is_patch && count == 1 { Impact::Down } else { Impact::Degraded };
        let [silent, not_ready] = [Fault::Unreachable, Fault::NotReady].map(|fault| {
            let recovery = shows(&site.tolerations).then(|| recovery(context, workload, fault));
            (recovery.unwrap_or_default(), Timing::of(context, workload, hits, fault))
        });
        let hit = rules::GETS_WORSE.claim(context, workload.hit(Field::default(), ""));
        Some(Self {
            outcome: Outcome {
                replicas,
                impact: replicas
                    .map(|count| hardest.and_then(|it| it.impact).unwrap_or(by_count(count))),
                silent: silent.0,
                not_ready: not_ready.0,
            },
            finding: crate::silence::finding(context, &hit),
            template: site.template.clone(),
            is_partial: is_patch || site.template_kind == TemplateKind::Copied,
            impact_field: hardest.map_or(workload.replicas_field(), |hit| hit.field.clone()),
            silent: silent.1,
            not_ready: not_ready.1,
        })
    }

    /// Greater is worse.
    pub fn impact_against(&self, old: &Self) -> Ordering {
        let both = self.outcome.impact.zip(old.outcome.impact);
        both.map_or(Ordering::Equal, |(new, old)| new.cmp(&old))
    }

    /// Greater is slower.
    pub fn time_against(&self, old: &Self, fault: Fault) -> Ordering {
        let (now, before) = (self.timing(fault), old.timing(fault));
        let order =
            |startup| self.outcome.recovery(fault).against(old.outcome.recovery(fault), startup);
        // Pods that happened to start more slowly are no change.
        let (as_shown, as_written) =
            (order(0), order(now.unwritten_startup - before.unwritten_startup));
        let is_safer = match as_shown {
            Ordering::Greater => now.corrects(before),
            _ => before.corrects(now),
        };
        if is_safer || as_shown != as_written { Ordering::Equal } else { as_shown }
    }

    /// Its toleration if that is longer, and otherwise the workload as a whole.
    pub fn time_field(&self, old: &Self, fault: Fault) -> Field {
        let now = self.timing(fault);
        match now.outlasts(old.timing(fault).toleration) {
            true => now.toleration_field.clone(),
            false => Field::of("kind"),
        }
    }

    fn timing(&self, fault: Fault) -> &Timing {
        match fault {
            Fault::Unreachable => &self.silent,
            Fault::NotReady => &self.not_ready,
        }
    }
}

fn recovery(context: &Context<'_>, workload: &CheckedWorkload<'_>, fault: Fault) -> Recovery {
    let timeline = context.timeline(workload, fault);
    // A real cluster's windows shift with where each pod runs, so only a lack of any end counts.
    let endless = || {
        let worst = &context.worst_loss(workload).filter(|_| fault == Fault::Unreachable)?.outcome;
        (worst.verdict < Verdict::Unknown).then_some(worst.back_after)
    };
    let back_after = match timeline.back {
        Some(Lasting(None, _)) => timeline.back,
        // A NotReady node's kubelet may go on calling the pod Ready, which is no recovery.
        Some(_) if timeline.deleted.is_none() && workload.tolerations.time(fault).is_none() => {
            Some(Lasting(None, None))
        }
        _ if rules::strands_after_one_node(context, workload) => Some(Lasting(None, None)),
        back => endless().or(back),
    };
    Recovery { deleted_after: timeline.deleted, back_after }
}

impl Recovery {
    /// Greater is slower. `allowance` is taken off this one's time to be back.
    fn against(self, old: Self, allowance: i64) -> Ordering {
        let length = |Lasting(least, most), less: i64| {
            (most.map_or(i64::MAX, |most| most - less), least.is_none())
        };
        match (self.back_after, old.back_after, self.deleted_after, old.deleted_after) {
            (Some(new), Some(old), ..) => length(new, allowance).cmp(&length(old, 0)),
            // Its owner's rules are not known, but it replaces no pod before that is deleted.
            (.., Some(new), Some(old)) => new.1.cmp(&old.1),
            (Some(_), None, None, Some(_)) => Ordering::Greater,
            (None, Some(_), Some(_), None) => Ordering::Less,
            _ => Ordering::Equal,
        }
    }
}

impl Timing {
    fn of(
        context: &Context<'_>,
        workload: &CheckedWorkload<'_>,
        hits: &[Hit],
        fault: Fault,
    ) -> Self {
        let tolerations = &workload.tolerations;
        let is_shortcut = |hit: &&Hit| {
            SHORTCUTS.contains(&hit.rule) && (hit.faults.is_empty() || hit.faults.contains(&fault))
        };
        let written = tolerations.author(fault).map(|position| tolerations.field(position));
        Self {
            toleration: tolerations.time(fault),
            toleration_field: written.unwrap_or_else(|| tolerations.list.clone()),
            default_toleration: Span::secs(context.settings.default_toleration(fault.key())),
            unwritten_startup: (context.timeline(workload, fault).startup - workload.probe_delay())
                .0
                / 1000,
            shortcuts: hits.iter().filter(is_shortcut).map(|hit| hit.rule).collect(),
        }
    }

    fn outlasts(&self, toleration: Option<Span>) -> bool {
        toleration.is_some_and(|other| self.toleration.is_none_or(|own| own > other))
    }

    /// Whether it gives up a shortcut that `other` takes, and waits no longer than that calls for.
    fn corrects(&self, other: &Self) -> bool {
        let safe =
            |span| if span < SHORTEST { self.default_toleration.max(SHORTEST) } else { span };
        other.shortcuts.iter().any(|rule| !self.shortcuts.contains(rule))
            && !self.outlasts(other.toleration.map(safe))
    }
}
