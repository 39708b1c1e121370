//! How much each workload matters: as its annotation says, or else as the cluster suggests.

use std::cmp::Reverse;

use nodeloss_model::{Exposure, IMPORTANCE, PodId, Replaces, Text, listed};

use crate::{Dependencies, Index, PrerequisiteKind, Workload, WorkloadId};

/// The two system classes are above this (`pkg/apis/scheduling/types.go`), and some add-ons take it.
pub const HIGHEST_USER_PRIORITY: i32 = 1_000_000_000;

/// Why a workload matters as much as it does. The weightiest first.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs, reason = "`REASONS` puts each into words")]
pub enum Reason {
    MarkedCritical,
    Dns,
    Webhook,
    Objective,
    HighestPriority,
    OutsideTraffic,
    Needed,
    MarkedNormal,
    Traffic,
    Priority,
    #[default]
    NoSign,
    Batch,
    Placeholder,
    MarkedLow,
}

/// Reasons of about the same weight. The weightiest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs, reason = "`REASONS` says what each holds")]
pub enum Tier {
    Critical,
    High,
    Normal,
    Background,
    Low,
}

/// By [`Reason`].
const REASONS: [(Tier, &str); 14] = [
    (Tier::Critical, "it is annotated as critical"),
    (Tier::High, "every workload needs it to resolve names"),
    (Tier::High, "other workloads' new pods need its webhook"),
    (Tier::High, "it has a recovery objective of its own"),
    (Tier::High, "it has the cluster's highest priority class for applications"),
    (Tier::Normal, "it serves traffic from outside the cluster"),
    (Tier::Normal, "other workloads need it to recover"),
    (Tier::Normal, "it is annotated as normal"),
    (Tier::Normal, "it serves traffic"),
    (Tier::Normal, "it has a raised priority"),
    (Tier::Background, "nothing shows that others depend on it"),
    (Tier::Low, "it is batch work"),
    (Tier::Low, "it has a negative priority"),
    (Tier::Low, "it is annotated as low"),
];

const MARKS: [(&str, Reason); 3] = [
    ("critical", Reason::MarkedCritical),
    ("normal", Reason::MarkedNormal),
    ("low", Reason::MarkedLow),
];

impl Reason {
    /// Its weight.
    pub fn tier(self) -> Tier {
        REASONS[self as usize].0
    }

    /// As a clause about the workload.
    pub fn words(self) -> &'static str {
        REASONS[self as usize].1
    }
}

/// Lower matters more.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Importance {
    /// The weightiest that it has.
    pub reason: Reason,
    priority: Reverse<i32>,
}

/// That of every workload.
pub struct Importances {
    /// By [`WorkloadId`].
    all: Vec<Importance>,
    /// About annotations that could not be read.
    pub note: Option<String>,
}

impl Importances {
    /// Takes time in proportion to the pods behind Services.
    pub fn new(index: &Index<'_>, dependencies: &Dependencies<'_>) -> Self {
        let mut by_role = vec![Reason::NoSign; index.workloads().len()];
        let mut give = |pods: &[PodId], reason: Reason| {
            for known in pods.iter().map(|pod| index.workload_id(*pod)) {
                by_role[known] = by_role[known].min(reason);
            }
        };
        for (name, service) in &index.cluster.services {
            let Some(selector) = &service.selector else { continue };
            let is_inside = service.exposure == Exposure::Internal;
            let reason = if is_inside { Reason::Traffic } else { Reason::OutsideTraffic };
            give(&index.select(&name.namespace, selector), reason);
        }
        for it in &dependencies.prerequisites {
            let admits =
                matches!(it.kind, PrerequisiteKind::Webhook(hook) if hook.covers.create_pod);
            give(&it.backends, if admits { Reason::Webhook } else { Reason::Needed });
        }
        give(&dependencies.dns, Reason::Dns);

        let priorities: Vec<_> = index.workloads().iter().map(|it| priority(index, it)).collect();
        let highest = priorities.iter().copied().max().filter(|it| *it > 1);
        let mut unreadable = Vec::new();
        let judge = |id: WorkloadId| {
            let (workload, priority) = (&index.workloads()[id], priorities[id]);
            let marked = mark(index, workload).and_then(|written| {
                let found =
                    MARKS.iter().find(|(word, _)| word.eq_ignore_ascii_case(written.trim()));
                unreadable
                    .extend(found.is_none().then(|| format!("{} ({written:?})", workload.title)));
                Some(found?.1)
            });
            let is_batch = |pod: &PodId| matches!(index.replaces(*pod), Replaces::AsJob(_));
            let guessed = match by_role[id] {
                role if index.written_objective(workload).is_some() => role.min(Reason::Objective),
                _ if workload.pods.first().is_some_and(is_batch) => Reason::Batch,
                Reason::NoSign if priority < 0 => Reason::Placeholder,
                role if Some(priority) == highest => role.min(Reason::HighestPriority),
                role if priority > 0 => role.min(Reason::Priority),
                role => role,
            };
            Importance { reason: marked.unwrap_or(guessed), priority: Reverse(priority) }
        };
        let all = index.workload_ids().map(judge).collect();
        let note = (!unreadable.is_empty()).then(|| {
            let names = listed(unreadable, 3);
            format!("Ignored {IMPORTANCE} for {names}: it must be critical, normal or low.")
        });
        Self { all, note }
    }

    /// That of one workload.
    pub fn of(&self, workload: WorkloadId) -> Importance {
        self.all[workload]
    }
}

/// Nearly every add-on has a system class, so that counts for less than any class of the user's.
fn priority(index: &Index<'_>, workload: &Workload) -> i32 {
    let priority = workload.pods.first().map_or(0, |pod| index.pod(*pod).spec.priority);
    if priority >= HIGHEST_USER_PRIORITY { 1 } else { priority.saturating_mul(2) }
}

/// Its own annotation, then its pods', then its namespace's.
fn mark<'a>(index: &Index<'a>, workload: &Workload) -> Option<&'a Text> {
    (index.workload_object(workload).and_then(|owner| owner.annotations.importance.as_ref()))
        .or_else(|| {
            workload.pods.iter().find_map(|pod| index.pod(*pod).annotations.importance.as_ref())
        })
        .or_else(|| index.cluster.namespace_importance.get(&workload.name.namespace))
}

impl<'a> Index<'a> {
    /// Its annotation [`nodeloss_model::MAX_RECOVERY`], or else its pods'.
    pub fn written_objective(&self, workload: &Workload) -> Option<&'a Text> {
        let of_pods = || {
            workload.pods.iter().find_map(|pod| self.pod(*pod).annotations.max_recovery.as_ref())
        };
        self.workload_object(workload)
            .and_then(|it| it.annotations.max_recovery.as_ref())
            .or_else(of_pods)
    }
}
