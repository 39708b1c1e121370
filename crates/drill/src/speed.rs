//! A cluster's settings and a scenario, scaled down for a sandbox.

use nodeloss_model::{Component, FLAGS, Flag, Rules, Scenario, Settings, Span, Step, Time};

/// Below this, or three heartbeats, a busy machine has healthy nodes marked Unknown.
const SHORTEST_GRACE: Span = Span::secs(3);
const SHORTEST_PASS: Span = Span(50);
/// The settings that a sandbox takes over. It has no provider, no election and no fence agent.
const CARRIED: [&str; 17] = [
    "rescue",
    "rules",
    "readiness-brake",
    "node-monitor-grace-period",
    "node-monitor-period",
    "node-startup-grace-period",
    "node-eviction-rate",
    "secondary-node-eviction-rate",
    "large-cluster-size-threshold",
    "unhealthy-zone-threshold",
    "kube-api-qps",
    "kube-api-burst",
    "default-not-ready-toleration-seconds",
    "default-unreachable-toleration-seconds",
    "heartbeat-interval",
    "controllers",
    "disable-force-detach-on-timeout",
];

/// How many times faster than the cluster a sandbox runs. At least 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Speed(pub u32);

/// One set of settings, as each program takes them.
#[derive(Debug, Clone)]
pub struct SandboxSettings {
    /// For a forecast: names and values.
    pub flags: Vec<(String, String)>,
    pub api_server: Vec<String>,
    pub manager: Vec<String>,
    /// For `nodeloss controller`, if that is the one to run.
    pub nodeloss_controller: Option<Vec<String>>,
    pub heartbeat_seconds: u64,
}

impl Speed {
    pub fn span(self, span: Span) -> Span {
        Span(span.0 / i64::from(self.0))
    }

    /// For what the API keeps in whole seconds. No wait becomes none.
    pub fn seconds(self, seconds: i64) -> i64 {
        let scaled = (seconds as f64 / f64::from(self.0)).round() as i64;
        if seconds > 0 { scaled.clamp(1, seconds) } else { seconds }
    }

    /// A sandbox silences a node right after a heartbeat.
    pub fn scenario(self, scenario: &Scenario) -> Scenario {
        let time = |at: Time| Time::ZERO + self.span(at - Time::ZERO);
        let played =
            scenario.steps.iter().filter(|step| scenario.until.is_none_or(|end| step.at <= end));
        let mut steps: Vec<Step> =
            played.map(|step| Step { at: time(step.at), ..step.clone() }).collect();
        steps.sort_by_key(|step| step.at);
        Scenario {
            zones: scenario.zones.clone(),
            exact_heartbeats: true,
            settings: Vec::new(),
            steps,
            until: scenario.until.map(time),
        }
    }

    /// Fails, saying why, if no sandbox can run so.
    pub fn settings(
        self,
        settings: &Settings,
        admits_defaults: bool,
    ) -> Result<SandboxSettings, String> {
        if !settings.controllers.node_lifecycle() {
            return Err("the node-lifecycle controller is off in this cluster, so nothing would happen; add --controllers='*'".to_owned());
        }
        if !self.keeps_up(settings) {
            let most = (1..self.0).rev().map(Self).find(|speed| speed.keeps_up(settings));
            let advice = most.map_or("raise --node-monitor-grace-period".to_owned(), |most| {
                format!("the fastest that works is --speed {}", most.0)
            });
            return Err(format!(
                "a grace period of {} is too short for a sandbox; {advice}",
                self.span(settings.grace)
            ));
        }
        let scaled = self.scale(settings);
        let shown = |flag: &Flag| Some((flag.name.to_owned(), (flag.show)(&scaled)?));
        let carried = |wanted: &dyn Fn(&Flag) -> bool| -> Vec<(String, String)> {
            FLAGS
                .iter()
                .filter(|flag| CARRIED.contains(&flag.name) && wanted(flag))
                .filter_map(shown)
                .collect()
        };
        // An older release may lack a switch, and none is on by default.
        let arguments = |wanted: &dyn Fn(&Flag) -> bool| -> Vec<String> {
            let set = carried(wanted).into_iter().filter(|(_, value)| value != "false");
            set.map(|(name, value)| format!("--{name}={value}")).collect()
        };
        let is_nodeloss = settings.rules == Rules::Nodeloss;
        let switches = [
            (is_nodeloss, ",-node-lifecycle-controller"),
            (is_nodeloss || !settings.controllers.taint_eviction(), ",-taint-eviction-controller"),
            (!settings.controllers.pod_gc(), ",-pod-garbage-collector-controller"),
        ];
        let off: String =
            switches.into_iter().filter(|(is_off, _)| *is_off).map(|switch| switch.1).collect();
        let mut manager = arguments(&|flag| {
            flag.component == Some(Component::ControllerManager) && flag.name != "controllers"
        });
        manager.push(format!("--controllers=*{off}"));
        let mut api_server = arguments(&|flag| flag.component == Some(Component::ApiServer));
        if !admits_defaults {
            api_server.push("--disable-admission-plugins=DefaultTolerationSeconds".to_owned());
        }
        let mut flags = carried(&|_| true);
        flags.push(("provider".to_owned(), "none".to_owned()));
        Ok(SandboxSettings {
            flags,
            api_server,
            manager,
            nodeloss_controller: is_nodeloss.then(|| arguments(&Flag::is_controllers)),
            heartbeat_seconds: (scaled.heartbeat_interval.0 / 1000).unsigned_abs(),
        })
    }

    fn keeps_up(self, settings: &Settings) -> bool {
        let scaled = self.scale(settings);
        scaled.grace >= SHORTEST_GRACE.max(scaled.heartbeat_interval * 3)
    }

    fn scale(self, settings: &Settings) -> Settings {
        let (mut scaled, faster) =
            (settings.clone(), |rate: f64| (rate * f64::from(self.0)).min(1e6));
        scaled.grace = self.span(settings.grace);
        scaled.startup_grace = self.span(settings.startup_grace).max(SHORTEST_PASS);
        scaled.monitor_period = self.span(settings.monitor_period).max(SHORTEST_PASS);
        scaled.heartbeat_interval =
            Span::secs((self.span(settings.heartbeat_interval).0 / 1000).max(1));
        scaled.eviction_rate = faster(settings.eviction_rate);
        scaled.secondary_eviction_rate = faster(settings.secondary_eviction_rate);
        scaled.api_qps = faster(settings.api_qps);
        scaled.not_ready_toleration = self.seconds(settings.not_ready_toleration);
        scaled.unreachable_toleration = self.seconds(settings.unreachable_toleration);
        scaled
    }
}

#[cfg(test)]
mod tests {
    use nodeloss_model::Version;

    use super::*;

    #[test]
    fn times_shrink_and_rates_grow() {
        let scaled = Speed(10).settings(&Settings::defaults(Version(34)), true).unwrap();
        for flag in
            ["node-monitor-grace-period=5s", "node-monitor-period=0.5s", "node-eviction-rate=1"]
        {
            assert!(scaled.manager.contains(&format!("--{flag}")), "{flag}");
        }
        assert!(
            scaled.api_server.contains(&"--default-unreachable-toleration-seconds=30".to_owned())
        );
        assert_eq!((scaled.heartbeat_seconds, scaled.nodeloss_controller), (1, None));
        assert_eq!([-1, 0, 1, 64, 65].map(|seconds| Speed(10).seconds(seconds)), [-1, 0, 1, 6, 7]);
    }

    #[test]
    fn a_speed_that_no_heartbeat_keeps_up_with_is_refused() {
        let refusal = Speed(100).settings(&Settings::defaults(Version(34)), true).unwrap_err();
        assert!(refusal.ends_with("the fastest that works is --speed 16"), "{refusal}");
    }
}
