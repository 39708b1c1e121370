//! A pod's tolerations after admission, and which of them somebody wrote.

use nodeloss_engine::{
    Fault, Stay, add_daemon_tolerations, add_default_tolerations, first_match, stay,
};
use nodeloss_input::manifest::{Edit, Field};
use nodeloss_model::{ByTaint, Effect, PodSpec, Replaces, Settings, Span, Toleration};
use serde_json::json;

use crate::context::Context;
use crate::sites::{Site, TemplateKind};

#[derive(Debug, Clone)]
pub(crate) struct Tolerations {
    /// As the controller sees them.
    pub all: Vec<Toleration>,
    pub list: Field,
    /// For each that is in the list, whether a person put it there.
    written: Vec<bool>,
    /// Whether each has its time from a policy.
    by_policy: ByTaint<bool>,
}

impl Tolerations {
    pub fn new(context: &Context<'_>, site: &Site<'_>, list: Field, spec: &PodSpec) -> Self {
        let (mut all, mut added) = (spec.tolerations.clone(), Vec::new());
        if site.replaces == Replaces::OnSameNode {
            add_daemon_tolerations(&mut all, spec.host_network);
            add_daemon_tolerations(&mut added, spec.host_network);
        }
        let was_admitted = site.object.is("Pod") && site.object.is_stored();
        if context.configuration.admits_defaults && !was_admitted {
            add_default_tolerations(&mut all, context.settings);
        }
        // On a running pod only their values tell admission's from its writer's.
        add_default_tolerations(&mut added, context.settings);
        added.extend(Self::upstream_defaults(context));
        let is_written =
            |toleration| site.template_kind != TemplateKind::Running || !added.contains(toleration);
        let written = spec.tolerations.iter().map(is_written).collect();
        Self { written, all, list, by_policy: ByTaint::default() }
    }

    /// Before admission.
    pub fn as_written(list: Field, all: &[Toleration]) -> Self {
        let (written, by_policy) = (vec![true; all.len()], ByTaint::default());
        Self { all: all.to_vec(), list, written, by_policy }
    }

    /// On a running pod, what a policy has `given` was written by nobody.
    pub fn mark_as_unwritten(&mut self, given: ByTaint<bool>) {
        for fault in Fault::ALL.into_iter().filter(|fault| given.of(fault.key())) {
            if let Some(position) = self.author(fault) {
                self.written[position] = false;
            }
        }
    }

    pub fn set_by_policy(&mut self, given: ByTaint<bool>) {
        self.by_policy = given;
    }

    pub fn is_by_policy(&self, fault: Fault) -> bool {
        self.by_policy.of(fault.key())
    }

    pub fn upstream_defaults(context: &Context<'_>) -> Vec<Toleration> {
        let mut defaults = Vec::new();
        add_default_tolerations(&mut defaults, &Settings::defaults(context.settings.version));
        defaults
    }

    /// With their positions.
    pub fn written(&self) -> impl Iterator<Item = (usize, &Toleration)> {
        self.all.iter().enumerate().filter(|(position, _)| self.is_written(*position))
    }

    fn is_written(&self, position: usize) -> bool {
        self.written.get(position).is_some_and(|written| *written)
    }

    pub fn stay(&self, fault: Fault) -> Stay {
        stay(&self.all, [fault.taint()])
    }

    /// `None` for ever.
    pub fn time(&self, fault: Fault) -> Option<Span> {
        match self.stay(fault) {
            Stay::Forever => None,
            Stay::For { span, .. } => Some(span),
            Stay::Untolerated(_) => Some(Span::ZERO),
        }
    }

    /// The position of the toleration that counts, if somebody wrote it.
    pub fn author(&self, fault: Fault) -> Option<usize> {
        first_match(&self.all, fault.taint()).filter(|position| self.is_written(*position))
    }

    pub fn is_default(&self, fault: Fault) -> bool {
        self.author(fault).is_none() && matches!(self.stay(fault), Stay::For { .. })
    }

    pub fn field(&self, position: usize) -> Field {
        self.list.item(position)
    }

    /// The edits after which these taints are tolerated for so long.
    pub fn set_time(&self, faults: &[Fault], seconds: i64) -> Vec<Edit> {
        let (mut edits, mut additions) = (Vec::new(), Vec::new());
        for fault in faults {
            match self.author(*fault) {
                Some(position) if !self.all[position].key.is_empty() => {
                    edits.extend(self.limit(position, seconds));
                }
                catch_all => {
                    let value = json!({
                        "key": fault.key(), "operator": "Exists", "effect": "NoExecute",
                        "tolerationSeconds": seconds,
                    });
                    additions.push((catch_all.unwrap_or(self.written.len()), value));
                }
            }
        }
        // From the back, so that no insertion moves the place of the next.
        additions.sort_by_key(|(at, _)| *at);
        let insert = |(at, value)| Edit::Insert { list: self.list.clone(), at, value };
        edits.extend(additions.into_iter().rev().map(insert));
        edits
    }

    /// The API server takes seconds only with the effect NoExecute.
    pub fn limit(&self, position: usize, seconds: i64) -> Vec<Edit> {
        let set = |key, value| Edit::Set(self.field(position).key(key), value);
        let lacks_effect = self.all[position].effect != Some(Effect::NoExecute);
        let effect = lacks_effect.then(|| set("effect", "NoExecute".into()));
        effect.into_iter().chain([set("tolerationSeconds", seconds.into())]).collect()
    }
}
