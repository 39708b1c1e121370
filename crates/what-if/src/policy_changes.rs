//! Says which workloads a policy changes, and why it leaves the others.

use std::collections::{BTreeMap, BTreeSet};

use nodeloss_engine::Fault;
use nodeloss_engine::policy::Decision;
use nodeloss_index::Configuration;
use nodeloss_model::{ByTaint, PolicyRule, Taint, TolerationPolicy, listed};

const NAMES_SHOWN: usize = 3;

pub struct PolicyChanges<'a> {
    policy: &'a TolerationPolicy,
    /// Workloads, by the name of their rule.
    changed: BTreeMap<&'a str, BTreeSet<String>>,
    /// Workloads, by the reason.
    left: BTreeMap<&'static str, BTreeSet<String>>,
    /// A taint whose default in this cluster is not the one that the policy looks for.
    other_default: Option<(&'static str, i64)>,
}

impl<'a> PolicyChanges<'a> {
    pub fn new(policy: &'a TolerationPolicy, configuration: &Configuration) -> Self {
        let mut tally =
            Self { policy, changed: BTreeMap::new(), left: BTreeMap::new(), other_default: None };
        for key in Fault::ALL.map(Fault::key).into_iter().filter(|_| configuration.admits_defaults)
        {
            tally.saw_default(key, configuration.settings.default_toleration(key));
        }
        tally
    }

    pub fn add(&mut self, workload: &str, decision: &Decision<'a>) {
        let reason = match decision {
            Decision::PerNode | Decision::Unmatched => return,
            Decision::OptedOut => "as they opted out",
            Decision::Stateful => "as they are stateful and named by no rule",
            Decision::Matched(rule, changes) if !changes.is_empty() => {
                self.changed.entry(&rule.name).or_default().insert(workload.to_owned());
                return;
            }
            Decision::Matched(rule, _) => match rule.seconds {
                Some(seconds) if seconds != self.policy.cluster_default => {
                    "as they have tolerations other than the default"
                }
                _ => "as a rule keeps their tolerations",
            },
        };
        self.leave(workload, reason);
    }

    pub fn leave(&mut self, workload: &str, reason: &'static str) {
        self.left.entry(reason).or_default().insert(workload.to_owned());
    }

    pub(crate) fn saw_default(&mut self, key: &'static str, seconds: i64) {
        if seconds != self.policy.cluster_default.of(key) {
            self.other_default = Some((key, seconds));
        }
    }

    pub fn notes(&self) -> Vec<String> {
        let of_rule = |rule: &PolicyRule| {
            let (name, time) = (&rule.name, in_words(rule.seconds?));
            Some(match self.changed.get(&**name) {
                Some(all) => format!(
                    "Policy rule {name} gives {time} to {}, once their pods are created again.",
                    listed(all, NAMES_SHOWN)
                ),
                None => format!("Policy rule {name} changes no workload here."),
            })
        };
        let left = self.left.iter().map(|(reason, all)| {
            format!(
                "The policy leaves these workloads unchanged, {reason}: {}.",
                listed(all, NAMES_SHOWN)
            )
        });
        let other_default = self.other_default.map(|(key, seconds)| {
            format!(
                "Pods here get {seconds}s for {} by default, but the policy replaces only \
                 tolerations of {}s. Set cluster-default in the policy to match.",
                Taint::short_key(key),
                self.policy.cluster_default.of(key)
            )
        });
        let rules = self.policy.rules.iter().filter_map(of_rule);
        other_default.into_iter().chain(rules).chain(left).collect()
    }
}

fn in_words(ByTaint { not_ready, unreachable }: ByTaint<i64>) -> String {
    if not_ready == unreachable {
        format!("{not_ready}s")
    } else {
        format!("{not_ready}s for not-ready and {unreachable}s for unreachable")
    }
}
