//! Works out a cluster's settings: defaults, the provider's, what it shows, the scenario, then flags.

use std::collections::BTreeMap;

use nodeloss_engine::Fault;
use nodeloss_engine::heartbeat::renewal_interval;
use nodeloss_model::{
    CONTROLLER_LEASE, Cluster, Component, ControlPlanePod, FENCER_LEASE, FLAGS, NODE_LEASES, Name,
    Provider, RESCUER_LEASE, Rules, RunningFencer, RunningRescuer, SettingError, Settings, Source,
    Span, Taint, TolerationPolicy, Version,
};

/// The settings that the user gives, as flag names and values.
#[derive(Debug, Clone, Default)]
pub struct Overrides {
    /// `--kubernetes-version`.
    pub version: Option<Version>,
    /// From a scenario file.
    pub scenario: Vec<(String, String)>,
    /// From the command line, which wins.
    pub flags: Vec<(String, String)>,
}

const FENCE_AFTER: &str = "fence-after";
const RESCUE: &str = "rescue";

impl Overrides {
    /// Whether they propose a controller that fences. The other settings describe the cluster.
    pub fn supposes_fencing(&self) -> bool {
        self.scenario.iter().chain(&self.flags).any(|(name, _)| name == FENCE_AFTER)
    }

    /// Whether they say if a controller rescues, whatever the cluster shows.
    pub fn supposes_rescue(&self) -> bool {
        self.scenario.iter().chain(&self.flags).any(|(name, _)| name == RESCUE)
    }

    /// The same without those proposals.
    pub fn as_today(&self) -> Self {
        let mut today = self.clone();
        for given in [&mut today.scenario, &mut today.flags] {
            given.retain(|(name, _)| name != FENCE_AFTER && name != RESCUE);
        }
        today
    }
}

/// Where the cluster's Kubernetes version was found.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum VersionSource {
    /// On the command line.
    Flag,
    /// In the API server's answer.
    ApiServer,
    /// In the nodes' status.
    NewestKubelet,
    /// Nowhere.
    Assumed,
}

/// The settings in force, and how they were found.
#[derive(Debug, Clone)]
pub struct Configuration {
    /// Each with its source.
    pub settings: Settings,
    /// Where the version came from.
    pub version_source: VersionSource,
    /// Whether admission gives new pods the default tolerations.
    pub admits_defaults: bool,
    /// The node of the controller that leads now.
    pub leader_host: Option<String>,
    /// What the user should know about how these were found.
    pub notes: Vec<String>,
}

/// Fails only on a bad override. A bad setting in the cluster gets a note.
pub fn configure(cluster: &Cluster, overrides: &Overrides) -> Result<Configuration, SettingError> {
    let (version, version_source) = [
        (overrides.version, VersionSource::Flag),
        (cluster.server_version, VersionSource::ApiServer),
        (cluster.nodes.iter().filter_map(|node| node.kubelet).max(), VersionSource::NewestKubelet),
    ]
    .into_iter()
    .find_map(|(version, source)| Some((version?, source)))
    .unwrap_or((Version::NEWEST, VersionSource::Assumed));
    let settings = Settings::defaults(version);
    let mut found = Configuration {
        settings,
        version_source,
        admits_defaults: true,
        leader_host: cluster.manager_host().map(str::to_owned),
        notes: vec![],
    };
    found.notes.extend(version_note(version));
    found.apply_provider(cluster, overrides)?;
    found.observe_leases(cluster);
    found.observe_flags(cluster, Component::ApiServer);
    found.observe_flags(cluster, Component::ControllerManager);
    found.observe_nodeloss_controller(cluster);
    if !overrides.supposes_fencing() {
        found.observe_fencer(cluster);
    }
    if !overrides.supposes_rescue() {
        found.observe_rescuer(cluster);
    }
    for (given, source) in
        [(&overrides.scenario, Source::Scenario), (&overrides.flags, Source::Flag)]
    {
        for (name, value) in given {
            found.settings.set(name, value, source.clone())?;
        }
    }
    if found.settings.rules == Rules::Nodeloss {
        found.settings.assume_own_controller();
    }
    Ok(found)
}

fn version_note(version: Version) -> Option<String> {
    let (oldest, recorded, read) = (Version::OLDEST, Version::NEWEST, Version::NEWEST_READ);
    match version {
        _ if version < oldest => Some(format!(
            "nodeloss has not been tested against {version}, and assumes the rules of {oldest}."
        )),
        _ if version <= recorded => None,
        _ if version <= read => Some(format!(
            "The rules of {version} were read from its source. The newest release that nodeloss \
             was tested against is {recorded}."
        )),
        _ => Some(format!(
            "{version} is newer than {read}, the last release whose rules were read in full, and \
             nodeloss has not been tested against it."
        )),
    }
}

/// The API server's flag for the seconds that new pods get.
pub fn default_flag(fault: Fault) -> String {
    format!("default-{}-toleration-seconds", Taint::short_key(fault.key()))
}

impl Configuration {
    /// Takes a policy's word for the API server's defaults, where nothing else tells them.
    pub fn informed_by(mut self, policy: Option<&TolerationPolicy>) -> Self {
        for fault in Fault::ALL {
            let (key, flag) = (fault.key(), default_flag(fault));
            if let Some(seconds) = policy.map(|policy| policy.cluster_default.of(key))
                && seconds != self.settings.default_toleration(key)
                && *self.settings.source(&flag) == Source::Assumed
            {
                self.observe(&flag, &seconds.to_string(), "the policy");
            }
        }
        self
    }

    fn apply_provider(
        &mut self,
        cluster: &Cluster,
        overrides: &Overrides,
    ) -> Result<(), SettingError> {
        let profile = cluster.latency_profile.as_deref();
        if let Some(provider) = profile.and_then(Provider::with_latency_profile) {
            self.observe("provider", provider.id, "OpenShift's node configuration");
        } else if let Some(provider) = cluster.nodes.iter().find_map(Provider::of) {
            self.observe("provider", provider.id, "the nodes");
        }
        let mut given = overrides.scenario.iter().chain(&overrides.flags);
        if let Some((name, value)) = given.rfind(|(name, _)| name == "provider") {
            self.settings.set(name, value, Source::Flag)?;
        }
        let provider = self.settings.provider;
        for (name, value) in provider.settings {
            self.settings.set(name, value, Source::Provider)?;
        }
        let unverified = provider.unverified.filter(|_| profile != Some("Default"));
        self.notes.extend(
            unverified
                .map(|what| format!("Unverified for {}, and assumed: {what}.", provider.title)),
        );
        Ok(())
    }

    fn observe_leases(&mut self, cluster: &Cluster) {
        // A kubelet renews four times in its Lease's duration.
        let mut intervals: BTreeMap<Span, usize> = BTreeMap::new();
        for (_, lease) in cluster.leases.iter().filter(|(name, _)| &*name.namespace == NODE_LEASES)
        {
            if let Some(duration) = lease.duration {
                *intervals.entry(renewal_interval(duration)).or_default() += 1;
            }
        }
        if let Some((interval, _)) = intervals.iter().max_by_key(|(_, nodes)| **nodes) {
            self.observe("heartbeat-interval", &interval.to_string(), "the nodes' Leases");
        }
        if let Some(lease) = cluster.manager_lease() {
            let from = "the controller manager's Lease";
            self.observe("leader-elect", "true", from);
            if let Some(duration) = lease.duration {
                self.observe("leader-elect-lease-duration", &duration.to_string(), from);
            }
        }
    }

    fn observe_flags(&mut self, cluster: &Cluster, component: Component) {
        let pods = || cluster.control_plane.iter().filter(|(_, pod)| pod.component == component);
        let leader = cluster.manager_host();
        let leads = |(_, pod): &(&Name, &ControlPlanePod)| pod.node.as_deref() == leader;
        let Some((name, chosen)) = pods().find(leads).or(pods().next()) else { return };
        for flag in FLAGS.iter().filter(|flag| flag.component == Some(component)) {
            let value = chosen.flag(flag.name);
            if let Some(value) = &value {
                self.observe(flag.name, value, &name.to_string());
            }
            if let Some((other, _)) = pods().find(|(_, pod)| pod.flag(flag.name) != value) {
                let flag = flag.name;
                self.notes.push(format!(
                    "--{flag} differs between {name} and {other}. The value on {name} is used."
                ));
            }
        }
        if let Some(disabled) = chosen.flag("disable-admission-plugins") {
            self.admits_defaults =
                !disabled.split(',').any(|name| name == "DefaultTolerationSeconds");
        }
        if chosen.flag("pod-eviction-timeout").is_some() {
            self.notes.push(format!(
                "--pod-eviction-timeout on {name} has no effect: each pod's tolerations decide \
                 when it is evicted."
            ));
        }
        if chosen.flag("openshift-config").is_some() {
            self.notes.push(format!("{name} takes settings from a file, which was not read."));
        }
    }

    /// A nodeloss controller counts only while it renews its Lease.
    fn observe_nodeloss_controller(&mut self, cluster: &Cluster) {
        let lease = cluster.leases.get(&Name::new("kube-system", CONTROLLER_LEASE));
        let Some((lease, declared)) =
            lease.and_then(|lease| Some((lease, lease.declaration.as_ref()?)))
        else {
            return;
        };
        if !lease.is_held(crate::dump_time(cluster)) {
            return self.notes.push(
                "The nodeloss controller has no live leader, so it is assumed to do nothing."
                    .to_owned(),
            );
        }
        self.leader_host = lease.holders_host().map(str::to_owned);
        for (name, value) in declared {
            self.observe(name, value, "the nodeloss controller's Lease");
        }
    }

    fn observe_fencer(&mut self, cluster: &Cluster) {
        let lease = cluster.leases.get(&Name::new("kube-system", FENCER_LEASE));
        let Some(lease) = lease.filter(|lease| lease.is_held(crate::dump_time(cluster))) else {
            return;
        };
        if let Some(rules) = &lease.fence_rules {
            self.observe(FENCE_AFTER, &rules.after.to_string(), "the fencing controller's Lease");
        }
        let (host, rules) = (lease.holders_host().map(Into::into), lease.fence_rules.clone());
        self.settings.fencer = Some(RunningFencer { host, rules });
    }

    fn observe_rescuer(&mut self, cluster: &Cluster) {
        let lease = cluster.leases.get(&Name::new("kube-system", RESCUER_LEASE));
        let Some(lease) = lease.filter(|lease| lease.is_held(crate::dump_time(cluster))) else {
            return;
        };
        self.observe(RESCUE, "true", "the rescuing controller's Lease");
        let reports = crate::witness_reports(cluster).cloned().collect();
        let host = lease.holders_host().map(Into::into);
        self.settings.rescuer = Some(RunningRescuer { host, reports });
    }

    fn observe(&mut self, name: &str, value: &str, from: &str) {
        if let Err(error) = self.settings.set(name, value, Source::Observed(from.to_owned())) {
            self.notes.push(format!("Ignored a setting on {from}: {error}."));
        }
    }
}
