//! A drill on a copy of the cluster. The cluster itself is only read.

mod loaded;
mod witnesses;

use std::collections::BTreeSet;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::anyhow;
use nodeloss_drill::{ClusterCopy, Drill, Originals, Speed, objectives};
use nodeloss_forecast::{Forecast, Kind, forecast, require_namespace};
use nodeloss_index::{Configuration, Index, Overrides, configure};
use nodeloss_input::Tapped;
use nodeloss_model::{Cluster, Rules};
use nodeloss_sandbox::Programs;

use super::signals::Suspension;
use super::{Inputs, exit_status};
use crate::output::{Advised, remark};
use loaded::LoadedSandbox;

const INSTALL: &str = "  micromamba create -p ~/kubernetes -c conda-forge etcd kubernetes-server kubernetes-client \
    && export KUBEBUILDER_ASSETS=~/kubernetes/bin";

#[derive(clap::Args)]
#[command(next_help_heading = "In a sandbox")]
pub struct SandboxArguments {
    /// Run the drill on a copy of the cluster, in a real control plane on this machine with
    /// simulated kubelets
    #[arg(long)]
    pub sandbox: bool,

    /// Run this many times faster, by scaling the settings, tolerations, start-up times, scenario
    /// steps and objectives
    #[arg(long, value_name = "TIMES", default_value_t = 1, conflicts_with = "stop", value_parser = clap::value_parser!(u32).range(1..=1000))]
    speed: u32,

    /// Also run the drill under this controller, and compare it with Kubernetes' own
    #[arg(long, value_enum, value_name = "NAME", conflicts_with_all = ["stop", "rules"])]
    controller: Option<Controller>,

    /// Leave the sandbox up afterwards, with a kubeconfig, until Ctrl-C
    #[arg(long, conflicts_with = "stop")]
    keep: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Controller {
    Nodeloss,
}

pub fn run(arguments: &SandboxArguments, inputs: &Inputs) -> anyhow::Result<ExitCode> {
    let (source, speed) = (&inputs.source, Speed(arguments.speed));
    let mut originals = Originals::default();
    let cluster =
        source.read_tapped(&[], Some(&mut |object: Tapped<'_>| originals.take(object)))?;
    let explain = |error| source.explain(&cluster, error);
    let scenario = inputs.request.scenario(&cluster).map_err(explain)?;
    source.namespace.as_ref().map(|name| require_namespace(&cluster, name)).transpose()?;
    let overrides = Overrides { scenario: scenario.settings.clone(), ..inputs.overrides.clone() };
    let configuration = configure(&cluster, &overrides)?;
    let as_it_is = forecast(&cluster, &configuration, &scenario).map_err(explain)?;
    let index = Index::new(&cluster, &configuration);
    let objectives = objectives(&index, inputs.max_recovery, speed)?;
    let copy = ClusterCopy::new(&index, &originals, speed).map_err(|cause| anyhow!(cause))?;

    let rules = match arguments.controller {
        Some(Controller::Nodeloss) => vec![Rules::Upstream, Rules::Nodeloss],
        None => vec![configuration.settings.rules],
    };
    let scale = |rules: Rules| {
        let mut overrides = overrides.clone();
        overrides.flags.push(("rules".to_owned(), rules.to_string()));
        let configured = configure(&cluster, &overrides)?;
        let label = arguments.controller.is_some().then_some(rules);
        Ok((
            label,
            speed
                .settings(&configured.settings, configured.admits_defaults)
                .map_err(|cause| anyhow!(cause))?,
        ))
    };
    let settings = rules.into_iter().map(scale).collect::<anyhow::Result<Vec<_>>>()?;
    inputs.signals.catch(Suspension::Allowed)?;
    let programs = Programs::find().map_err(|error| {
        let problem = format!(
            "{error}. A sandbox needs etcd, kube-apiserver, kube-controller-manager, kube-scheduler and kubectl. On Linux this installs them:"
        );
        anyhow!(Advised { problem, advice: INSTALL.to_owned() })
    })?;

    remark("Starting a control plane on this machine, and loading the copy.");
    let built = side_by_side(settings, |(label, settings)| {
        LoadedSandbox::build(inputs, &programs, &copy, settings, label)
    });
    // Ctrl-C reaches the sandbox's programs too, and their end is no news.
    inputs.signals.require_none()?;
    let mut sandboxes = built?;
    if arguments.keep {
        sandboxes.iter().for_each(LoadedSandbox::print_kubeconfig);
    }
    let scenario = speed.scenario(&scenario);
    let mut runs = side_by_side(sandboxes.iter_mut(), |loaded| loaded.play(&copy, &scenario))?;
    let mut unscored = BTreeSet::new();
    for run in &mut runs {
        unscored.extend(run.score.leave_out(&copy.unplayed, &as_it_is));
        run.score.check_objectives(&objectives);
        run.score.count_knock_on(&as_it_is);
    }

    let mut notes = copy.notes.clone();
    // A second sandbox was given the same, and would say the same.
    notes.extend(
        sandboxes.iter().take(1).flat_map(|loaded| loaded.notes(configuration.settings.version)),
    );
    let mut warnings = warnings(&cluster, &configuration, &as_it_is, &unscored);
    if configuration.settings.rescue && speed.0 > 1 {
        warnings
            .push("--speed does not shorten a rescue's own waits, which take about 6s.".to_owned());
    }
    let mut drill =
        Drill { schema: Drill::SCHEMA, sandbox: true, speed: speed.0, runs, warnings, notes };
    inputs.report(&mut drill)?;
    if arguments.keep && inputs.signals.count() == 0 {
        remark("The sandbox stays up until Ctrl-C. In another terminal:");
        sandboxes.iter().for_each(LoadedSandbox::print_kubeconfig);
        while inputs.signals.count() == 0 {
            std::thread::sleep(Duration::from_millis(100));
        }
    }
    exit_status(&drill)
}

fn side_by_side<In: Send, Out: Send>(
    each: impl IntoIterator<Item = In>,
    work: impl Fn(In) -> anyhow::Result<Out> + Sync,
) -> anyhow::Result<Vec<Out>> {
    std::thread::scope(|scope| {
        let threads: Vec<_> = each.into_iter().map(|item| scope.spawn(|| work(item))).collect();
        let ended = threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        ended.collect()
    })
}

/// What the cluster would go through, and its copy cannot.
fn warnings(
    cluster: &Cluster,
    configuration: &Configuration,
    forecast: &Forecast,
    unscored: &BTreeSet<String>,
) -> Vec<String> {
    let knock_on = forecast.knock_on.iter().map(|failure| {
        format!(
            "{} The sandbox does not reproduce this, so a workload that it would keep from recovering misses its objective.",
            failure.detail
        )
    });
    let is_repaired = forecast.events.iter().any(|event| event.kind == Kind::NodeRepair);
    let is_fenced = configuration.settings.fence_delay().is_some();
    let forbidden = nodeloss_model::listed(&cluster.forbidden, usize::MAX);
    let others = [
        (!unscored.is_empty()).then(|| {
            format!(
                "This loss harms {}, whose recovery takes an operator, Longhorn or an autoscaler. \
                 The sandbox has none, so the drill neither scores that recovery nor holds it to \
                 an objective. `nodeloss forecast` judges it.",
                nodeloss_model::listed(unscored, usize::MAX)
            )
        }),
        is_repaired
            .then(|| format!("{} would repair the node. The sandbox does not.", forecast.provider)),
        is_fenced.then(|| {
            "The sandbox does not fence nodes. To imitate a fence, use a scenario with an out-of-service step.".to_owned()
        }),
        (!forbidden.is_empty())
            .then(|| format!("The copy lacks the resources that you are not allowed to list: {forbidden}.")),
    ];
    knock_on.chain(others.into_iter().flatten()).collect()
}
