//! How many trials a problem gets, and what each assumes.

use fastrand::Rng;

use super::Evaluation;
use crate::nodes::{NodeTrials, Sampling};
use crate::recovery::{PodDraws, Trial};

/// Pods to simulate, over all trials of one kind in one loss.
const EFFORT: usize = 120_000;
/// The same where all nodes fail at once, so that no step races with a deletion.
const SIMULTANEOUS_EFFORT: usize = 6_000;
const FEWEST_TRIALS: usize = 8;
const MOST_TRIALS: usize = 1200;
const MOST_SIMULTANEOUS_TRIALS: usize = 96;

/// What the trials are for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    /// When a workload is back.
    Workload,
    /// What a Service or a budget goes through, which also turns on the gaps between events.
    Traffic,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum TrialCount {
    /// The best and the worst on each extreme trial of the nodes. After one node's one failure,
    /// everything moves in step with those.
    Extremes,
    Mixed(usize),
}

fn effort(nodes: &NodeTrials) -> (usize, usize) {
    match nodes.scenario.is_simultaneous() {
        true => (SIMULTANEOUS_EFFORT, MOST_SIMULTANEOUS_TRIALS),
        false => (EFFORT, MOST_TRIALS),
    }
}

impl TrialCount {
    /// For a problem of `simulated` pods, of which `in_focus` are asked about.
    pub fn alone(
        evaluation: &Evaluation<'_>,
        purpose: Purpose,
        in_focus: usize,
        simulated: usize,
    ) -> Self {
        let nodes = &evaluation.scenario.nodes;
        if nodes.scenario.is_single_failure() && purpose == Purpose::Workload {
            return Self::Extremes;
        }
        let has_no_order =
            nodes.scenario.len() == 1 && nodes.scenario.step_times.len() <= 1 && simulated == 1;
        match Self::joint(evaluation, in_focus, simulated) {
            Self::Mixed(count) if has_no_order => {
                Self::Mixed(count.min(nodes.trials.len() * 4).max(FEWEST_TRIALS))
            }
            count => count,
        }
    }

    /// Each pod of the loss gets the same share of the effort.
    pub fn joint(evaluation: &Evaluation<'_>, in_focus: usize, simulated: usize) -> Self {
        let ((effort, most), all) =
            (effort(&evaluation.scenario.nodes), evaluation.scenario.followed.all.len());
        Self::Mixed((effort * in_focus / all.max(1) / simulated.max(1)).clamp(FEWEST_TRIALS, most))
    }

    /// The best and the worst on each trial of the nodes in turn, then the crossed cases, then mixtures.
    pub fn trials(self, nodes: &NodeTrials) -> impl Iterator<Item = Trial> + use<> {
        let all = nodes.trials.len();
        let (count, extremes) = match self {
            Self::Extremes => (2 * nodes.extremes, nodes.extremes),
            Self::Mixed(count) => (count, all.min((count / 6).max(FEWEST_TRIALS / 2))),
        };
        (0..count).map(move |number| {
            let (seed, is_best, pair) = (number as u64, number % 2 == 0, number / 2);
            let sampling = if is_best { Sampling::Low } else { Sampling::High };
            let (node_trial, at_front, draws) = match pair / extremes {
                0 => (pair, Some(is_best), PodDraws::all(sampling)),
                1 => {
                    let draws = PodDraws { delay: sampling.opposite(), ..PodDraws::all(sampling) };
                    (pair % extremes, Some(is_best ^ (pair % 3 == 0)), draws)
                }
                _ => {
                    let mut rng = Rng::with_seed(seed);
                    let mut any = || {
                        [Sampling::Low, Sampling::High, Sampling::Ends, Sampling::Uniform]
                            [rng.usize(..4)]
                    };
                    let draws = PodDraws { delay: any(), choice: any(), unknowns: any() };
                    (rng.usize(..all), [None, None, Some(true), Some(false)][rng.usize(..4)], draws)
                }
            };
            Trial { node_trial, at_front, draws, is_outbid: false, seed }
        })
    }
}

/// If they are wanted, the best and the worst trial in which other workloads take the capacity.
pub(super) fn outbid(nodes: &NodeTrials, are_wanted: bool) -> impl Iterator<Item = Trial> + use<> {
    let trials = TrialCount::Mixed(if are_wanted { 2 } else { 0 }).trials(nodes);
    trials.map(|trial| Trial { is_outbid: true, ..trial })
}

/// For so many pods together, none of which is favoured. Those that every workload's windows
/// draw on are worth more effort.
pub(super) fn unbiased(
    nodes: &NodeTrials,
    pods: usize,
    are_shared: bool,
) -> impl Iterator<Item = Trial> + use<> {
    let (pods_in_all, all) =
        (if are_shared { EFFORT / 4 } else { SIMULTANEOUS_EFFORT }, nodes.trials.len());
    (0..(pods_in_all / pods.max(1)).clamp(2, 3 * effort(nodes).1).min(MOST_TRIALS)).map(
        move |number| {
            let delay =
                [Sampling::Low, Sampling::Ends, Sampling::High, Sampling::Uniform][number % 4];
            let choice = [Sampling::Low, Sampling::Uniform, Sampling::Uniform][number % 3];
            let draws = PodDraws { delay, choice, unknowns: Sampling::Uniform };
            Trial {
                node_trial: number % all,
                at_front: None,
                draws,
                is_outbid: false,
                seed: number as u64,
            }
        },
    )
}

/// Further trials of everyone together, in which the pods in focus come after all the others.
pub(super) fn last_in_queue(
    evaluation: &Evaluation<'_>,
    in_focus: usize,
    simulated: usize,
) -> impl Iterator<Item = Trial> + use<> {
    let (nodes, all) =
        (evaluation.scenario.nodes.trials.len(), evaluation.scenario.followed.all.len());
    let count = (EFFORT / 2 * in_focus / all.max(1) / simulated.max(1))
        .clamp(2 * FEWEST_TRIALS, MOST_TRIALS / 4);
    (0..count).map(move |number| {
        let (delay, choice) =
            (Sampling::High, [Sampling::Uniform, Sampling::Low, Sampling::High][number % 3]);
        let (draws, seed) = (
            PodDraws { delay, choice, unknowns: Sampling::Uniform },
            (MOST_TRIALS + number) as u64,
        );
        Trial { node_trial: number % nodes, at_front: Some(false), draws, is_outbid: false, seed }
    })
}
