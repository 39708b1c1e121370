//! The lifecycle engine on a virtual clock, with passes at whole multiples of five seconds.

use nodeloss_engine::*;
use nodeloss_model::{Ready, Settings, Time, Version};

struct Sim<'a> {
    settings: &'a Settings,
    engine: Lifecycle<'a>,
    renewing: Vec<bool>,
    /// Whether the tainter runs before a pass ends.
    races: bool,
    now: i64,
    log: Vec<(i64, NodeAction)>,
}

fn healthy(zone: usize) -> NodeFacts {
    NodeFacts {
        zone: ZoneKey(zone),
        excluded: false,
        created: Time::ZERO,
        ready: Some(Ready::True),
        status_posted: Some(Time::ZERO),
        tainted: [false; 2],
        ready_changed: None,
        rank: 0,
    }
}

impl<'a> Sim<'a> {
    /// Every node is heard from at 0.
    fn new(settings: &'a Settings, zone_sizes: &[usize]) -> Self {
        let zones = zone_sizes.iter().enumerate();
        Self::of(settings, zones.flat_map(|(zone, size)| vec![healthy(zone); *size]).collect())
    }

    fn of(settings: &'a Settings, nodes: Vec<NodeFacts>) -> Self {
        let mut engine = Lifecycle::new(settings, Time::ZERO);
        for (node, facts) in nodes.iter().enumerate() {
            engine.handle_node(Time::ZERO, NodeKey(node), *facts);
        }
        Self {
            settings,
            engine,
            renewing: vec![true; nodes.len()],
            races: false,
            now: 0,
            log: Vec::new(),
        }
    }

    fn silence(&mut self, nodes: std::ops::Range<usize>) -> &mut Self {
        self.renewing[nodes].fill(false);
        self
    }

    fn post(&mut self, node: usize, ready: Ready) -> &mut Self {
        let now = Time::secs(self.now);
        let facts = NodeFacts {
            ready: Some(ready),
            status_posted: Some(now),
            ..self.engine.facts(NodeKey(node)).unwrap()
        };
        self.engine.handle_node(now, NodeKey(node), facts);
        self.engine.handle_lease(now, NodeKey(node), now);
        self.renewing[node] = true;
        self
    }

    fn restart(&mut self) -> &mut Self {
        let now = Time::secs(self.now);
        let old = std::mem::replace(&mut self.engine, Lifecycle::new(self.settings, now));
        for node in (0..self.renewing.len()).map(NodeKey) {
            self.engine.handle_node(now, node, old.facts(node).unwrap());
        }
        self
    }

    fn until(&mut self, end: i64) -> &mut Self {
        for second in self.now..end {
            let now = Time::secs(second);
            for node in
                (0..self.renewing.len()).filter(|node| self.renewing[*node] && second % 10 == 0)
            {
                self.engine.handle_lease(now, NodeKey(node), now);
            }
            if self.engine.next_pass() == Some(now) {
                self.engine.begin_pass(now);
                if self.races {
                    self.engine.taint_due(now);
                }
                self.engine.end_pass(now);
            }
            self.engine.taint_due(now);
            self.log.extend(
                std::iter::from_fn(|| self.engine.poll_action()).map(|action| (second, action)),
            );
        }
        self.now = end;
        self
    }

    fn times(&self, wanted: fn(&NodeAction) -> bool) -> Vec<i64> {
        self.log.iter().filter(|(_, action)| wanted(action)).map(|(at, _)| *at).collect()
    }

    fn verdicts(&self) -> Vec<i64> {
        self.times(|action| matches!(action, NodeAction::MarkUnknown { .. }))
    }

    fn taints(&self) -> Vec<i64> {
        self.times(|action| matches!(action, NodeAction::AddTaint { .. }))
    }

    fn untaints(&self) -> Vec<i64> {
        self.times(|action| matches!(action, NodeAction::RemoveTaint { .. }))
    }

    fn markings(&self) -> Vec<i64> {
        self.times(|action| matches!(action, NodeAction::MarkPodsNotReady { .. }))
    }
}

fn newest() -> Settings {
    Settings::defaults(Version(34))
}

#[test]
fn a_node_is_marked_unknown_and_tainted_as_each_release_does_it() {
    for (version, verdict, taint) in
        [(29, 40, 45), (31, 40, 45), (32, 50, 55), (33, 50, 55), (34, 50, 50), (40, 50, 50)]
    {
        let settings = Settings::defaults(Version(version));
        let mut sim = Sim::new(&settings, &[3]);
        sim.silence(0..1).until(200);
        assert_eq!(
            [sim.verdicts(), sim.markings(), sim.taints()],
            [[verdict], [verdict], [taint]],
            "1.{version}"
        );
    }
}

#[test]
fn two_of_three_are_tainted_ten_seconds_apart() {
    assert_eq!(Sim::new(&newest(), &[3]).silence(0..2).until(200).taints(), [50, 60]);
}

#[test]
fn three_of_four_halt_the_zone_though_one_may_slip_through() {
    for (races, taints) in [(false, vec![]), (true, vec![50])] {
        assert_eq!(
            Sim { races, ..Sim::new(&newest(), &[4]) }.silence(0..3).until(900).taints(),
            taints
        );
    }
}

#[test]
fn a_halt_ends_with_an_empty_bucket() {
    assert_eq!(
        Sim::new(&newest(), &[4]).silence(0..3).until(100).post(2, Ready::True).until(200).taints(),
        [110, 120]
    );
}

#[test]
fn sixty_of_a_hundred_are_tainted_a_hundred_seconds_apart() {
    let every_hundred: Vec<i64> = (0..60).map(|turn| 50 + 100 * turn).collect();
    assert_eq!(Sim::new(&newest(), &[100]).silence(0..60).until(6100).taints(), every_hundred);
}

#[test]
fn the_brake_has_upstreams_thresholds() {
    let settings = newest();
    for (nodes, fewest, pace) in [
        (4, 3, Pace::Halted),
        (20, 11, Pace::Halted),
        (50, 28, Pace::Halted),
        (51, 29, Pace::Slowed),
        (100, 55, Pace::Slowed),
    ] {
        let paces = [fewest - 1, fewest, nodes]
            .map(|not_ready| ZoneHealth { nodes, not_ready }.pace(&settings));
        assert_eq!(paces, [Pace::Normal, pace, Pace::Normal], "{nodes} nodes");
    }
}

#[test]
fn a_lost_zone_beside_a_healthy_one_goes_at_the_normal_rate() {
    assert_eq!(Sim::new(&newest(), &[4, 1]).silence(0..4).until(200).taints(), [50, 60, 70, 80]);
}

#[test]
fn with_every_zone_down_taints_come_off_but_for_one_added_in_that_pass() {
    for (races, taints) in [(false, vec![50]), (true, vec![50, 80])] {
        let settings = newest();
        let mut sim = Sim { races, ..Sim::new(&settings, &[3]) };
        sim.silence(0..1).until(31).silence(1..3).until(900);
        assert_eq!((sim.taints(), sim.untaints()), (taints, vec![80]));
    }
}

#[test]
fn an_excluded_node_is_not_counted_and_is_still_tainted() {
    let (settings, excluded) = (newest(), NodeFacts { excluded: true, ..healthy(0) });
    let nodes = || vec![healthy(0), healthy(0), excluded];
    assert_eq!(Sim::of(&settings, nodes()).silence(0..2).until(200).taints(), [0; 0]);
    assert_eq!(Sim::of(&settings, nodes()).silence(2..3).until(200).taints(), [50]);
}

#[test]
fn false_then_unknown_swaps_the_taint_and_marks_no_pod() {
    let settings = newest();
    let mut sim = Sim::new(&settings, &[3]);
    sim.until(1).post(0, Ready::False).until(11).silence(0..1).until(200);
    let (node, reason) = (NodeKey(0), Reason::Swap);
    let expected = [
        (5, NodeAction::AddTaint { node, fault: Fault::NotReady, reason: Reason::TurnInQueue }),
        (60, NodeAction::MarkUnknown { node, never_posted: false }),
        (60, NodeAction::AddTaint { node, fault: Fault::Unreachable, reason }),
        (60, NodeAction::RemoveTaint { node, fault: Fault::NotReady, reason }),
    ];
    assert_eq!(sim.log, expected);
}

#[test]
fn a_renewed_lease_alone_does_not_bring_a_node_back() {
    let settings = newest();
    let mut sim = Sim::new(&settings, &[3]);
    sim.silence(0..1).until(60).renewing[0] = true;
    assert_eq!(sim.until(101).post(0, Ready::True).until(200).untaints(), [105]);
}

#[test]
fn a_status_heartbeat_keeps_a_node_alive_and_costs_one_more_pass() {
    let settings = newest();
    let mut sim = Sim::new(&settings, &[3]);
    sim.until(1).silence(0..1).until(30);
    sim.engine.handle_node(
        Time::secs(30),
        NodeKey(0),
        NodeFacts { status_posted: Some(Time::secs(-999)), ..healthy(0) },
    );
    assert_eq!(sim.until(200).verdicts(), [85]);
}

#[test]
fn a_node_that_never_posted_gets_the_start_up_grace_from_its_creation() {
    let (settings, new) =
        (newest(), NodeFacts { ready: None, created: Time::secs(-20), ..healthy(0) });
    let mut silent = Sim::of(&settings, vec![new, healthy(0)]);
    assert_eq!(
        silent.silence(0..1).until(200).log[0],
        (40, NodeAction::MarkUnknown { node: NodeKey(0), never_posted: true })
    );
    assert_eq!(Sim::of(&settings, vec![new, healthy(0)]).until(200).log, []);
}

#[test]
fn a_restart_strips_taints_and_gives_a_new_grace_period() {
    let settings = newest();
    let mut sim = Sim::new(&settings, &[5]);
    sim.silence(0..1).until(71).silence(1..2).until(100).restart().until(300);
    assert_eq!(
        (sim.untaints(), sim.taints(), sim.verdicts()),
        (vec![100], vec![50, 100, 150], vec![50, 150])
    );
}

#[test]
fn a_token_is_spent_on_a_node_that_was_deleted_while_it_waited() {
    let settings = newest();
    let mut sim = Sim::new(&settings, &[9]);
    sim.silence(0..3).until(52).engine.handle_node_deleted(Time::secs(52), NodeKey(1));
    assert_eq!(sim.until(200).taints(), [50, 70]);
}

#[test]
fn no_schedule_taints_follow_the_conditions() {
    let keys = |ready| {
        let conditions = NodeConditions {
            ready: Some(ready),
            cordoned: true,
            pressures: [true, false, false],
            ..Default::default()
        };
        conditions.no_schedule_keys().map(nodeloss_model::Taint::short_key).collect::<Vec<_>>()
    };
    assert_eq!(keys(Ready::False), ["disk-pressure", "not-ready", "unschedulable"]);
    assert_eq!(keys(Ready::Unknown), ["unreachable", "unschedulable"]);
}

fn nodeloss_rules() -> Settings {
    let mut settings = newest();
    settings.rules = nodeloss_model::Rules::Nodeloss;
    settings
}

#[test]
fn own_rules_strip_no_taint_at_a_restart() {
    assert_eq!(
        Sim::new(&nodeloss_rules(), &[5]).silence(0..1).until(100).restart().until(300).untaints(),
        [0; 0]
    );
}

#[test]
fn own_rules_leak_no_first_node_and_delay_no_single_loss() {
    let settings = nodeloss_rules();
    for size in [3, 4] {
        assert_eq!(
            Sim::new(&settings, &[size])
                .until(1)
                .silence(0..1)
                .until(11)
                .silence(1..3)
                .until(900)
                .taints(),
            [0; 0]
        );
    }
    assert_eq!(Sim::new(&settings, &[4]).until(1).silence(0..1).until(900).taints(), [50]);
}

#[test]
fn own_rules_taint_the_first_to_fail_first() {
    let settings = nodeloss_rules();
    let mut sim = Sim::new(&settings, &[9]);
    sim.until(1)
        .post(3, Ready::False)
        .until(2)
        .post(2, Ready::False)
        .until(3)
        .post(0, Ready::False)
        .until(4)
        .post(1, Ready::False)
        .until(60);
    let tainted = |(at, action): &(i64, NodeAction)| match action {
        NodeAction::AddTaint { node, .. } => Some((*at, node.0)),
        _ => None,
    };
    assert_eq!(
        sim.log.iter().filter_map(tainted).collect::<Vec<_>>(),
        [(1, 3), (11, 2), (21, 0), (31, 1)]
    );
}

#[test]
fn own_rules_mark_pods_after_false_too_unless_the_readiness_brake_holds() {
    let mut settings = nodeloss_rules();
    assert_eq!(
        Sim::new(&settings, &[3])
            .until(1)
            .post(0, Ready::False)
            .silence(0..1)
            .until(200)
            .markings(),
        [51]
    );
    settings.readiness_brake = true;
    assert_eq!(Sim::new(&settings, &[4]).until(1).silence(0..1).until(200).markings(), [50]);
    let mut sim = Sim::new(&settings, &[4]);
    sim.until(1).silence(0..1).until(11).silence(1..3).until(100).post(2, Ready::True).until(200);
    assert_eq!(sim.markings(), [100, 100]);
}
