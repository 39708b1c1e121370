//! What every forecast on one cluster shares, so that each loss costs about its own pods.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use nodeloss_engine::ZoneKey;
use nodeloss_engine::control_plane::etcd_hosts;
use nodeloss_model::Time;
use rustc_hash::FxHashMap;

use super::cast::{Cast, CastZone, Role};
use super::ensemble::Ensemble;
use super::fate::Tenancy;
use super::history::History;
use super::lifelines::Lifelines;
use super::sketch::Profiles;
use crate::index::{Index, NodeId, PodId};
use crate::placement::Placer;
use crate::present::Standing;

/// Equal for pods whose fate is the same on the same history.
pub(super) type TenancyId = usize;

/// All that a cast's courses depend on: each group's role, and its nodes' pods, Ready and in all.
type CastKey = Vec<(Role, Vec<(usize, usize)>)>;

pub(crate) struct Ground<'a> {
    pub index: &'a Index<'a>,
    pub placer: Placer<'a>,
    pub(super) lifelines: Lifelines<'a>,
    pub(super) profiles: Profiles,
    /// With every node a bystander.
    pub(super) zones: Vec<CastZone>,
    pub(super) zone_of: Vec<ZoneKey>,
    /// Nodes on which something is already under way.
    pub troubled: Vec<NodeId>,
    /// Unfinished pods that are Terminating, Pending or starting.
    pub(super) unsettled: Vec<PodId>,
    pub(super) has_autoscaler: bool,
    /// Each reading of who etcd's members are, in order.
    pub(super) etcd: [Vec<NodeId>; 3],
    /// Each pod's weight, and whether it is particular. Side by side, they are quick to sum.
    pub(super) weights: Vec<(f32, bool)>,
    tenancy_of: Vec<Option<u32>>,
    tenancies: Vec<Tenancy>,
    /// For each tenancy and fault, the deadline under a lone taint at zero.
    stays: Vec<[OnceLock<Option<Time>>; 2]>,
    ensembles: Mutex<FxHashMap<CastKey, Arc<OnceLock<Arc<Ensemble>>>>>,
}

impl<'a> Ground<'a> {
    pub fn new(index: &'a Index<'a>) -> Self {
        let cluster = index.cluster;
        let (mut zones, mut zone_of, mut keys) = (Vec::new(), Vec::new(), BTreeMap::new());
        for node in &cluster.nodes {
            let zone = *keys.entry(node.zone()).or_insert_with_key(|name| {
                zones.push(CastZone { name: name.clone(), bystanders: 0, counted: 0 });
                ZoneKey(zones.len() - 1)
            });
            zone_of.push(zone);
            zones[zone.0].counted += usize::from(!node.excluded_from_zone_health());
            zones[zone.0].bystanders = zones[zone.0].counted;
        }
        let is_unsettled = |id: &PodId| {
            let pod = index.pod(*id);
            !pod.finished && (pod.terminating || pod.starting || pod.node.is_none())
        };
        let ((placer, lifelines), (tenancy_of, tenancies)) =
            rayon::join(|| (Placer::new(index), Lifelines::new(index)), || tenancies(index));
        let mut weights: Vec<(f32, bool)> = Vec::with_capacity(cluster.pods.len());
        for pod in 0..cluster.pods.len() {
            let spec = &index.replacement(pod).spec;
            weights.push(match pod.checked_sub(1) {
                Some(last) if Arc::ptr_eq(spec, &index.replacement(last).spec) => weights[last],
                _ => (placer.scale.weight(&spec.requests) as f32, spec.is_particular()),
            });
        }
        Self {
            index,
            weights,
            placer,
            lifelines,
            profiles: Profiles::new(index),
            zones,
            zone_of,
            troubled: (0..cluster.nodes.len())
                .filter(|node| Standing::of(index, *node).is_troubled())
                .collect(),
            unsettled: (0..cluster.pods.len()).filter(is_unsettled).collect(),
            has_autoscaler: cluster.has_autoscaler(),
            etcd: etcd_hosts(cluster, index.settings.provider).map(|hosts| hosts.nodes),
            stays: tenancies.iter().map(|_| Default::default()).collect(),
            tenancy_of,
            tenancies,
            ensembles: Mutex::default(),
        }
    }

    /// `None` for a pod with no node.
    pub(super) fn tenancy_id(&self, pod: PodId) -> Option<TenancyId> {
        self.tenancy_of[pod].map(|id| id as usize)
    }

    pub(super) fn tenancy(&self, id: TenancyId) -> &Tenancy {
        &self.tenancies[id]
    }

    /// [`Tenancy::deadline`]. Under a lone taint it only moves with that taint.
    pub(super) fn deadline(&self, id: TenancyId, history: &History) -> Option<Time> {
        let (tenancy, settings) = (self.tenancy(id), self.index.settings);
        match history.lone_taint().filter(|_| tenancy.is_timeless()) {
            Some((at, fault)) => {
                let from_zero = || tenancy.deadline(settings, &History::tainted_at_zero(fault));
                let stay = self.stays[id][fault as usize].get_or_init(from_zero);
                stay.map(|due| at + (due - Time::ZERO))
            }
            None => tenancy.deadline(settings, history),
        }
    }

    /// The losses of single nodes mostly share theirs.
    pub(super) fn ensemble(&self, cast: &Cast, until: Option<Time>) -> Arc<Ensemble> {
        let play = || Arc::new(Ensemble::new(self.index, cast, until));
        if !cast.is_lone() || until.is_some() {
            return play();
        }
        let groups = cast.groups.iter();
        let key = groups
            .map(|group| (group.role.clone(), cast.loads[group.slots.clone()].to_vec()))
            .collect();
        let known = self
            .ensembles
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(key)
            .or_default()
            .clone();
        known.get_or_init(play).clone()
    }
}

fn tenancies(index: &Index<'_>) -> (Vec<Option<u32>>, Vec<Tenancy>) {
    let (mut all, mut ids, mut last) = (Vec::new(), FxHashMap::default(), 0);
    let mut id_of = |pod: PodId| {
        let tenancy = Tenancy::existing(index, pod, index.node_of(pod)?);
        if all.get(last) != Some(&tenancy) {
            last = *ids.entry(tenancy).or_insert_with_key(|tenancy| {
                all.push(tenancy.clone());
                all.len() - 1
            });
        }
        u32::try_from(last).ok()
    };
    ((0..index.cluster.pods.len()).map(&mut id_of).collect(), all)
}
