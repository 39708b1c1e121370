//! A step that is yet to be proven, and how it becomes files and commands.

use std::collections::{BTreeSet, HashSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use nodeloss_check::command::{self, difference};
use nodeloss_forecast::sweep::Change;
use nodeloss_input::manifest::{Edit, Object, yaml};
use nodeloss_model::{Resources, Text, listed, shell_word};
use serde_json::{Value, json};

use crate::objects::manager;
use crate::{Cost, Kind, Managed, Options, Step, Tally};

const PATCH_HEADER: &str = "\
# These are patches, and not whole manifests: a plain `kubectl apply` could remove what they leave out.
# Use `kubectl apply --server-side`, or list this file under `patches` in a kustomization.
";
const NODE_HEADER: &str = "\
# These Nodes are only for `nodeloss sweep --with`. Do not apply them: add real nodes.
# Their allocatable resources are what the DaemonSets leave.
";

pub(crate) struct Draft {
    pub kind: Kind,
    /// How many objectives it is expected to meet, and how many workloads to help.
    pub promise: (usize, usize),
    /// `{}` stands for the names of its parts.
    pub summary: String,
    pub risk: &'static str,
    pub also: Option<String>,
    pub parts: Vec<Part>,
    pub policy: Option<Value>,
    /// A setting's flag, and its value.
    pub setting: Option<(&'static str, &'static str)>,
    pub chart_values: Vec<String>,
    /// Beside that of its parts.
    pub cost: Resources,
    /// The further changes without which it would make the `endangered` workloads worse.
    pub needs: Vec<Draft>,
    pub endangered: BTreeSet<Text>,
}

/// What can be left out by itself, such as the edit of one workload.
#[derive(Default)]
pub(crate) struct Part {
    pub name: String,
    /// The workloads that it is meant to help.
    pub helps: BTreeSet<Text>,
    pub patches: Vec<Patch>,
    pub nodes: Vec<Value>,
    pub cost: Resources,
}

pub(crate) struct Patch {
    old: Object,
    new: Value,
    /// For a list that is merged by its items' names, the strategic merge patch.
    strategic: Option<Value>,
}

impl Patch {
    /// `None` if the edits change nothing, or do not fit the object.
    pub fn new(object: &Object, edits: &[Edit]) -> Option<Self> {
        let mut new = object.json.clone();
        edits.iter().try_for_each(|edit| edit.apply(&mut new))?;
        (new != object.json).then(|| Self { old: object.clone(), new, strategic: None })
    }

    pub fn strategic(object: &Object, patch: Value) -> Self {
        Self { old: object.clone(), new: object.json.clone(), strategic: Some(patch) }
    }

    fn document(&self) -> Value {
        let Object { json, name, .. } = &self.old;
        let mut document = self.strategic.clone().unwrap_or_else(|| difference(json, &self.new));
        (document["apiVersion"], document["kind"]) =
            (json["apiVersion"].clone(), json["kind"].clone());
        document["metadata"] = json!({"name": name.name});
        if !name.namespace.is_empty() {
            document["metadata"]["namespace"] = json!(name.namespace);
        }
        document
    }

    fn command(&self, options: &nodeloss_check::Options) -> String {
        let Some(patch) = &self.strategic else {
            return command::patch(options, &self.old, &self.new);
        };
        let (reference, patch) = (command::reference(&self.old), patch.to_string());
        command::kubectl(options, &["patch", &reference, "--type=strategic", "-p", &patch])
    }
}

impl Draft {
    pub fn new(kind: Kind, summary: impl Into<String>, risk: &'static str) -> Self {
        Self {
            kind,
            promise: (0, 0),
            summary: summary.into(),
            risk,
            also: None,
            parts: Vec::new(),
            policy: None,
            setting: None,
            chart_values: Vec::new(),
            cost: Resources::default(),
            needs: Vec::new(),
            endangered: BTreeSet::new(),
        }
    }

    /// `None` if there are no parts.
    pub fn of_parts(self, parts: Vec<Part>, mends: usize) -> Option<Self> {
        let helps: HashSet<&Text> = parts.iter().flat_map(|part| &part.helps).collect();
        let promise = (mends, helps.len());
        (!parts.is_empty()).then_some(Self { parts, promise, ..self })
    }

    pub fn summary(&self) -> String {
        let most = if self.kind == Kind::Capacity { usize::MAX } else { 3 };
        self.summary.replace("{}", &listed(self.parts.iter().map(|part| &part.name), most))
    }

    /// Drops the parts that did no good. False if that would be none, or all.
    pub fn narrow(&mut self, helped: &BTreeSet<Text>, harmed: &BTreeSet<Text>) -> bool {
        let is_good =
            |part: &Part| !part.helps.is_disjoint(helped) && part.helps.is_disjoint(harmed);
        let narrows = self.parts.iter().any(is_good) && !self.parts.iter().all(is_good);
        self.parts.retain(|part| !narrows || is_good(part));
        narrows
    }

    pub fn with_needs(&self) -> impl Iterator<Item = &Self> {
        [self].into_iter().chain(&self.needs)
    }

    fn patches(&self) -> impl Iterator<Item = &Patch> {
        self.parts.iter().flat_map(|part| &part.patches)
    }

    pub fn edited(&self) -> impl Iterator<Item = Object> {
        self.with_needs()
            .flat_map(Self::patches)
            .map(|patch| Object { json: patch.new.clone(), ..patch.old.clone() })
    }

    /// The text of its file for `--with`.
    pub fn manifests(&self) -> Option<String> {
        let nodes = self.parts.iter().flat_map(|part| &part.nodes).map(yaml);
        let documents: Vec<_> =
            self.patches().map(|it| yaml(&it.document())).chain(nodes).collect();
        let header = if self.kind == Kind::Capacity { NODE_HEADER } else { PATCH_HEADER };
        (!documents.is_empty()).then(|| format!("{header}{}", documents.join("---\n")))
    }

    pub fn step(
        &self,
        number: usize,
        changes: Vec<Change>,
        after: Tally,
        options: &Options,
    ) -> Step {
        let mut step = self.alone(number, changes, after, options);
        let mut also = Vec::from_iter(step.also.take());
        for needed in self.needs.iter().map(|it| it.alone(number, Vec::new(), after, options)) {
            step.summary = format!("{} {}", step.summary, needed.summary);
            if !step.risk.contains(&needed.risk) {
                step.risk = format!("{} {}", step.risk, needed.risk);
            }
            also.extend(needed.also);
            step.cost.cpu += needed.cost.cpu;
            step.cost.memory += needed.cost.memory;
            // One file no longer holds all its patches.
            step.apply_file = step.apply_file.filter(|_| needed.commands.is_empty());
            step.commands.extend(needed.commands);
            step.managed.extend(needed.managed);
            step.files.extend(needed.files);
            step.to_write.extend(needed.to_write);
        }
        also.extend((!self.needs.is_empty()).then(|| {
            let names = listed(&self.endangered, 3);
            format!("Make all these changes together: the first alone makes {names} worse after some losses.")
        }));
        Step { also: Some(also.join(" ")).filter(|it| !it.is_empty()), ..step }
    }

    fn alone(&self, number: usize, changes: Vec<Change>, after: Tally, options: &Options) -> Step {
        let name = self.kind.name();
        let path = (options.out.as_ref())
            .map(|out| out.join(format!("{number}-{name}.yaml")).to_string_lossy().into_owned());
        let (manifests, policy) = (self.manifests(), self.policy.as_ref().map(yaml));
        let kubectl = nodeloss_check::Options {
            kubectl_flags: options.kubectl_flags.clone(),
            ..Default::default()
        };
        let apply_file = path.as_ref().filter(|_| self.patches().next().is_some()).map(|path| {
            // A manager loses the fields that its next file leaves out, so each file has its own.
            let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(&manifests) as u32;
            let manager = format!("--field-manager=nodeloss-{name}-{hash:08x}");
            command::kubectl(
                &kubectl,
                &["apply", "--server-side", "--force-conflicts", &manager, "-f", path],
            )
        });
        let (mut flags, mut chart_values) = (Vec::new(), self.chart_values.clone());
        match (&self.policy, &path) {
            (Some(_), Some(path)) => {
                flags.extend(["--policy".to_owned(), path.clone()]);
                chart_values.push(format!("--set-file webhook.policy={}", shell_word(path)));
            }
            (Some(policy), None) => {
                chart_values.push(format!(
                    "--set-json {}",
                    shell_word(&format!("webhook.policy={policy}"))
                ));
            }
            _ => {}
        }
        if let Some((flag, value)) = self.setting {
            flags.push(format!("--{flag}"));
            flags.extend((value != "true").then(|| value.to_owned()));
        }
        let mut cost = self.cost.clone();
        self.parts.iter().for_each(|part| cost.add(&part.cost));
        let managed = |Patch { old, .. }: &Patch| {
            let object = old.name.to_string().trim_start_matches('/').to_owned();
            Some(Managed { object, by: manager(old)? })
        };
        let mut seen = HashSet::new();
        Step {
            kind: self.kind,
            summary: self.summary(),
            workloads: changes
                .iter()
                .map(|it| it.name.clone())
                .filter(|it| seen.insert(it.clone()))
                .collect(),
            changes,
            after,
            cost: Cost { cpu: cost.get("cpu") as f64 / 1000.0, memory: cost.get("memory") },
            risk: self.risk.to_owned(),
            files: path.iter().filter(|_| manifests.is_some()).cloned().collect(),
            flags,
            commands: self.patches().map(|patch| patch.command(&kubectl)).collect(),
            apply_file,
            chart_values,
            also: self.also.clone(),
            managed: self.patches().filter_map(managed).collect(),
            to_write: path.zip(manifests.or(policy)).into_iter().collect(),
        }
    }
}
