//! The control plane's settings under upstream's flag names, each with its source.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::str::FromStr;

use crate::{
    Component, ParseError, Provider, RepairSetting, RunningFencer, RunningRescuer, Span, Version,
    did_you_mean,
};

#[derive(Debug, Clone)]
pub struct Settings {
    pub version: Version,
    pub provider: &'static Provider,
    pub node_repair: RepairSetting,
    pub rules: Rules,
    /// Leave pods Ready when nearly every node goes silent at once.
    pub readiness_brake: bool,
    pub monitor_period: Span,
    pub grace: Span,
    pub startup_grace: Span,
    /// Nodes a second, in each zone.
    pub eviction_rate: f64,
    pub secondary_eviction_rate: f64,
    pub large_zone: usize,
    /// 32 bits, as upstream compares it.
    pub unhealthy_zone: f32,
    pub controllers: Controllers,
    pub api_qps: f64,
    pub api_burst: usize,
    pub force_detach: bool,
    pub leader_elect: bool,
    pub leader_lease: Span,
    pub not_ready_toleration: i64,
    pub unreachable_toleration: i64,
    pub heartbeat_interval: Span,
    /// Overrides what each workload's own pods took.
    pub startup_time: Option<Span>,
    /// Overrides how long an autoscaler's new node takes to be Ready.
    pub node_startup_time: Option<Span>,
    /// A controller fences a node this long after it is marked Unknown.
    pub fence_after: Option<Span>,
    /// The cluster's own. Without one, `fence_after` supposes a controller that fences every node.
    pub fencer: Option<RunningFencer>,
    /// A controller rescues the pods of a node that its witnesses cannot reach.
    pub rescue: bool,
    /// The cluster's own. Without one, `rescue` supposes witnesses on nodes that are not lost.
    pub rescuer: Option<RunningRescuer>,
    sources: BTreeMap<&'static str, Source>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Source {
    /// The version's default.
    Assumed,
    /// The provider's documented value.
    Provider,
    /// Found in the cluster, on the object named.
    Observed(String),
    Scenario,
    Flag,
}

/// Whose decisions the engine makes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Rules {
    #[default]
    Upstream,
    Nodeloss,
}

impl FromStr for Rules {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let rules =
            [Self::Upstream, Self::Nodeloss].into_iter().find(|rules| rules.to_string() == text);
        rules.ok_or_else(|| ParseError::new(text, "upstream or nodeloss"))
    }
}

impl std::fmt::Display for Rules {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(if *self == Self::Upstream { "upstream" } else { "nodeloss" })
    }
}

/// The value of `--controllers`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Controllers(String);

impl Controllers {
    /// The first entry that names the controller decides; failing that, `*`.
    fn enables(&self, names: &[&str]) -> bool {
        let mut entries = self.0.split(',').map(str::trim);
        match entries.clone().find(|entry| names.contains(&entry.trim_start_matches('-'))) {
            Some(entry) => !entry.starts_with('-'),
            None => entries.any(|entry| entry == "*"),
        }
    }

    pub fn node_lifecycle(&self) -> bool {
        self.enables(&["node-lifecycle-controller", "nodelifecycle"])
    }

    pub fn taint_eviction(&self) -> bool {
        self.enables(&["taint-eviction-controller"])
    }

    pub fn pod_gc(&self) -> bool {
        self.enables(&["pod-garbage-collector-controller", "podgc"])
    }
}

/// One setting: its flag, whose flag it is, and how to read and show it.
pub struct Flag {
    pub name: &'static str,
    pub value_name: &'static str,
    pub help: &'static str,
    pub component: Option<Component>,
    set: fn(&mut Settings, &str) -> Result<(), ParseError>,
    pub show: fn(&Settings) -> Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum SettingError {
    #[error("unknown setting {0:?}{hint}", hint = did_you_mean(.0, FLAGS.iter().map(|f| f.name)))]
    Unknown(String),
    #[error("{0}: {1}")]
    Value(&'static str, ParseError),
}

impl Flag {
    /// Whether it sets something that nodeloss's own controller does.
    pub fn is_controllers(&self) -> bool {
        let for_forecasts = [
            "startup-time",
            "node-startup-time",
            "fence-after",
            "rescue",
            "provider",
            "node-repair",
        ];
        self.component != API_SERVER
            && self.name != "disable-force-detach-on-timeout"
            && !for_forecasts.contains(&self.name)
    }
}

const MANAGER: Option<Component> = Some(Component::ControllerManager);
const API_SERVER: Option<Component> = Some(Component::ApiServer);

macro_rules! flag {
    ($name:literal, $value:literal, $component:expr, $field:ident = $parse:expr, $help:literal) => {
        Flag {
            name: $name,
            value_name: $value,
            help: $help,
            component: $component,
            set: |settings, text| $parse(text).map(|value| settings.$field = value),
            show: |settings| Some(settings.$field.to_string()),
        }
    };
}

#[rustfmt::skip]
pub static FLAGS: [Flag; 24] = [
    flag!("provider", "NAME", None, provider = Provider::named,
        "Whose defaults and node repair apply: eks, gke, aks, tke, ack, openshift, openshift-medium, openshift-low, k3s, rke2 or none [default: detected from the nodes]"),
    flag!("node-repair", "WHEN", None, node_repair = RepairSetting::from_str,
        "Whether the provider repairs a lost node: on, off, or auto for the provider's default [default: auto]"),
    flag!("rules", "RULES", None, rules = Rules::from_str,
        "Whose node lifecycle rules apply: upstream (Kubernetes' own) or nodeloss [default: nodeloss for `nodeloss controller`; otherwise those of the controller that the cluster runs]"),
    flag!("readiness-brake", "BOOL", None, readiness_brake = boolean,
        "With nodeloss's rules, keep all pods Ready when nearly every node stops heartbeating at once. Without this, pods are kept Ready only if their workload has no Ready pod on a healthy node [default: false]"),
    flag!("node-monitor-grace-period", "DURATION", MANAGER, grace = period,
        "How long a node can go without a heartbeat before it is marked Unknown [default: 50s; 40s before 1.32]"),
    flag!("node-monitor-period", "DURATION", MANAGER, monitor_period = period,
        "Time between the controller's checks of node health [default: 5s]"),
    flag!("node-startup-grace-period", "DURATION", MANAGER, startup_grace = period,
        "The grace period for a node that has never posted its status [default: 1m]"),
    flag!("node-eviction-rate", "RATE", MANAGER, eviction_rate = rate,
        "Nodes tainted per second in each zone [default: 0.1]"),
    flag!("secondary-node-eviction-rate", "RATE", MANAGER, secondary_eviction_rate = rate,
        "Nodes tainted per second in a zone that is large and unhealthy [default: 0.01]"),
    flag!("large-cluster-size-threshold", "NODES", MANAGER, large_zone = count,
        "A zone with more nodes than this counts as large [default: 50]"),
    flag!("unhealthy-zone-threshold", "SHARE", MANAGER, unhealthy_zone = share,
        "The fraction of a zone's nodes that must be down for the zone to count as unhealthy [default: 0.55]"),
    flag!("kube-api-qps", "RATE", MANAGER, api_qps = request_rate,
        "API requests per second that each controller may make [default: 20; 200 for nodeloss's controller]"),
    flag!("kube-api-burst", "REQUESTS", MANAGER, api_burst = count,
        "API requests that each controller may make in a burst [default: 30; 400 for nodeloss's controller]"),
    flag!("leader-elect", "BOOL", MANAGER, leader_elect = boolean,
        "Whether the controller uses leader election [default: true; in a forecast, true if the cluster has the leader's Lease]"),
    flag!("leader-elect-lease-duration", "DURATION", MANAGER, leader_lease = period,
        "How long a standby waits after the leader's last renewal before it takes over [default: 15s]"),
    flag!("default-not-ready-toleration-seconds", "SECONDS", API_SERVER, not_ready_toleration = seconds,
        "How long new pods tolerate the not-ready taint, unless they set their own toleration [default: 300]"),
    flag!("default-unreachable-toleration-seconds", "SECONDS", API_SERVER, unreachable_toleration = seconds,
        "How long new pods tolerate the unreachable taint, unless they set their own toleration [default: 300]"),
    flag!("heartbeat-interval", "DURATION", None, heartbeat_interval = period,
        "Time between a kubelet's Lease renewals [default: from the Leases, or 10s]"),
    Flag {
        name: "controllers", value_name: "LIST", component: MANAGER,
        help: "Controllers that run, such as '*,-taint-eviction-controller' [default: *]",
        set: |settings, text| {
            settings.controllers = Controllers(text.to_owned());
            Ok(())
        },
        show: |settings| Some(settings.controllers.0.clone()),
    },
    Flag {
        name: "disable-force-detach-on-timeout", value_name: "BOOL", component: MANAGER,
        help: "Never detach a volume by force from an unhealthy node [default: false]",
        set: |settings, text| boolean(text).map(|disabled| settings.force_detach = !disabled),
        show: |settings| Some((!settings.force_detach).to_string()),
    },
    Flag {
        name: "startup-time", value_name: "DURATION", component: None,
        help: "Time that a new pod takes from being scheduled to being Ready [default: what the workload's current pods took]",
        set: |settings, text| wait(text).map(|time| settings.startup_time = Some(time)),
        show: |settings| settings.startup_time.map(|time| time.to_string()),
    },
    Flag {
        name: "node-startup-time", value_name: "DURATION", component: None,
        help: "Time from an autoscaler asking for a node to the node being Ready [default: what the cluster's nodes took, or 10s to 15m]",
        set: |settings, text| wait(text).map(|time| settings.node_startup_time = Some(time)),
        show: |settings| settings.node_startup_time.map(|time| time.to_string()),
    },
    Flag {
        name: "fence-after", value_name: "DURATION", component: None,
        help: "Assume that a controller fences an unreachable node this long after it is marked Unknown [default: as the cluster's controller does, or never]",
        set: |settings, text| wait(text).map(|time| settings.fence_after = Some(time)),
        show: |settings| settings.fence_after.map(|time| time.to_string()),
    },
    Flag {
        name: "rescue", value_name: "BOOL", component: None,
        help: "Assume that a controller rescues the stateless pods of a dead node within seconds [default: true if the cluster's controller does]",
        set: |settings, text| boolean(text).map(|rescues| settings.rescue = rescues),
        show: |settings| settings.rescue.then(|| true.to_string()),
    },
];

impl Settings {
    pub fn defaults(version: Version) -> Self {
        Self {
            version,
            provider: Provider::none(),
            node_repair: RepairSetting::Auto,
            rules: Rules::Upstream,
            readiness_brake: false,
            monitor_period: Span::secs(5),
            grace: version.release().grace,
            startup_grace: Span::secs(60),
            eviction_rate: 0.1,
            secondary_eviction_rate: 0.01,
            large_zone: 50,
            unhealthy_zone: 0.55,
            controllers: Controllers("*".to_owned()),
            api_qps: 20.0,
            api_burst: 30,
            force_detach: true,
            leader_elect: false,
            leader_lease: Span::secs(15),
            not_ready_toleration: 300,
            unreachable_toleration: 300,
            heartbeat_interval: Span::secs(10),
            startup_time: None,
            node_startup_time: None,
            fence_after: None,
            fencer: None,
            rescue: false,
            rescuer: None,
            sources: BTreeMap::new(),
        }
    }

    /// A later call overrides an earlier one.
    pub fn set(&mut self, name: &str, value: &str, source: Source) -> Result<(), SettingError> {
        let flag = FLAGS.iter().find(|flag| flag.name == name);
        let flag = flag.ok_or_else(|| SettingError::Unknown(name.to_owned()))?;
        (flag.set)(self, value).map_err(|error| SettingError::Value(flag.name, error))?;
        self.sources.insert(flag.name, source);
        Ok(())
    }

    /// The least time from Unknown to a fence. `None` if nothing fences.
    pub fn fence_delay(&self) -> Option<Span> {
        self.fence_after.or(self.fencer.as_ref().map(|_| Span::ZERO))
    }

    /// Takes the defaults of nodeloss's own controller, for the settings that nothing has set.
    pub fn assume_own_controller(&mut self) {
        if *self.source("kube-api-qps") == Source::Assumed {
            self.api_qps = 200.0;
        }
        if *self.source("kube-api-burst") == Source::Assumed {
            self.api_burst = 400;
        }
    }

    /// Whether [`Settings::set`] would take this.
    pub fn check(name: &str, value: &str) -> Result<(), SettingError> {
        Self::defaults(Version::NEWEST).set(name, value, Source::Flag)
    }

    /// The seconds that admission tolerates one of the two node taints for.
    pub fn default_toleration(&self, key: &str) -> i64 {
        if key == crate::NOT_READY {
            self.not_ready_toleration
        } else {
            self.unreachable_toleration
        }
    }

    pub fn source(&self, name: &str) -> &Source {
        self.sources.get(name).unwrap_or(&Source::Assumed)
    }
}

fn within<T: FromStr + PartialOrd>(
    text: &str,
    range: RangeInclusive<T>,
    expected: &'static str,
) -> Result<T, ParseError> {
    text.parse().ok().filter(|value| range.contains(value)).ok_or(ParseError::new(text, expected))
}

const LONGEST: Span = crate::Scenario::LONGEST;

fn period(text: &str) -> Result<Span, ParseError> {
    within(text, Span(10)..=LONGEST, "a duration from 10ms to a year, such as 40s or 2m")
}

fn wait(text: &str) -> Result<Span, ParseError> {
    within(text, Span::ZERO..=LONGEST, "a duration of up to a year, such as 40s or 2m")
}

fn rate(text: &str) -> Result<f64, ParseError> {
    const EXPECTED: &str = "0, or a rate from 0.000001 to 1000000";
    within(text, 0.0..=0.0, EXPECTED).or_else(|_| within(text, 1e-6..=1e6, EXPECTED))
}

fn request_rate(text: &str) -> Result<f64, ParseError> {
    // The client takes 0 for its own default, and a negative rate for no limit.
    match within(text, f64::MIN..=f64::MAX, "a number of requests per second")? {
        qps if qps < 0.0 => Ok(1e9),
        0.0 => Ok(5.0),
        qps => Ok(qps.max(0.001)),
    }
}

fn share(text: &str) -> Result<f32, ParseError> {
    within(text, 0.0..=f32::MAX, "a fraction such as 0.55")
}

fn count(text: &str) -> Result<usize, ParseError> {
    within(text, 0..=i32::MAX as usize, "a whole number")
}

fn seconds(text: &str) -> Result<i64, ParseError> {
    within(text, i64::MIN..=i64::MAX, "a whole number of seconds")
}

fn boolean(text: &str) -> Result<bool, ParseError> {
    match text {
        "1" | "t" | "T" | "true" | "TRUE" | "True" => Ok(true),
        "0" | "f" | "F" | "false" | "FALSE" | "False" => Ok(false),
        _ => Err(ParseError::new(text, "true or false")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_mention_of_a_controller_decides() {
        let evicts = |list: &str| Controllers(list.to_owned()).taint_eviction();
        assert!(evicts("*,bootstrapsigner"));
        assert!(evicts("taint-eviction-controller,-taint-eviction-controller"));
        assert!(!evicts("*,-taint-eviction-controller"));
        assert!(!evicts("deployment"));
        assert!(!Controllers("*,-nodelifecycle".to_owned()).node_lifecycle());
    }

    #[test]
    fn every_flag_reads_back_what_it_shows() {
        let mut settings = Settings::defaults(Version(31));
        (settings.startup_time, settings.fence_after) = (Some(Span::secs(8)), Some(Span::secs(30)));
        (settings.node_startup_time, settings.rescue) = (Some(Span::secs(90)), true);
        for flag in &FLAGS {
            let shown = (flag.show)(&settings).unwrap();
            settings.set(flag.name, &shown, Source::Scenario).unwrap();
            assert_eq!((flag.show)(&settings), Some(shown));
            assert_eq!(settings.source(flag.name), &Source::Scenario);
        }
    }

    #[test]
    fn a_bad_setting_is_named() {
        let message = |name, value| Settings::check(name, value).unwrap_err().to_string();
        assert!(
            message("node-monitor-grace-peroid", "1s").contains("mean node-monitor-grace-period")
        );
        assert!(
            message("node-monitor-period", "0s").starts_with("node-monitor-period: \"0s\" is not")
        );
        assert!(message("node-eviction-rate", "NaN").contains("is not 0, or a rate"));
    }
}
