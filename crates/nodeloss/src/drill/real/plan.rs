//! What a drill on the real cluster expects, and says, before it starts.

use anyhow::bail;
use http::Uri;
use nodeloss_drill::{Objectives, Speed, horizon, objections, objectives};
use nodeloss_forecast::{Forecast, Loss, forecast, require_namespace};
use nodeloss_index::{Configuration, Index};
use nodeloss_model::{Action, RepairSetting, Source, Span};

use crate::drill::Inputs;
use crate::drill::watcher::Watcher;
use crate::forecast::Request;
use crate::output::{Format, print, print_aside, print_json, remark};

pub struct Plan {
    pub node: String,
    pub was_cordoned: bool,
    pub failure: Action,
    pub lasting: Option<Span>,
    pub configuration: Configuration,
    pub forecast: Forecast,
    pub objections: Vec<String>,
    pub objectives: Objectives,
}

pub fn loss(inputs: &Inputs) -> anyhow::Result<(&Loss, Action, Option<Span>)> {
    match &inputs.request {
        Request::Loss(_, Action::Terminate, _) => {
            bail!("a terminated instance does not return; rehearse that failure with --sandbox")
        }
        Request::Loss(loss, failure, lasting) if loss.nodes.len() == 1 => {
            Ok((loss, *failure, *lasting))
        }
        _ => bail!(
            "a drill on the real cluster takes one node; rehearse the loss of several with --sandbox"
        ),
    }
}

impl Plan {
    pub fn new(inputs: &Inputs, watcher: &mut Watcher<'_>) -> anyhow::Result<Self> {
        let ((loss, failure, lasting), (cluster, mut configuration)) =
            (loss(inputs)?, watcher.present()?);
        inputs
            .source
            .namespace
            .as_ref()
            .map(|name| require_namespace(&cluster, name))
            .transpose()?;
        let repair = configuration.settings.provider.repair;
        let repair = repair.filter(|_| configuration.settings.node_repair != RepairSetting::Off);
        // A drill must not count on the provider to undo it.
        if repair.is_some() {
            configuration.settings.set("node-repair", "off", Source::Assumed)?;
        }
        let play = |lasting| {
            let played = loss
                .scenario(&cluster, failure, lasting)
                .and_then(|scenario| forecast(&cluster, &configuration, &scenario));
            played.map_err(|error| inputs.source.explain(&cluster, error))
        };
        let (permanent, mut forecast) = (play(None)?, play(lasting)?);
        if let Some(repair) =
            repair.filter(|repair| repair.after.0 < lasting.unwrap_or(horizon(&forecast)))
        {
            forecast.warnings.push(format!(
                "{} may start to repair or replace the node after {}.",
                forecast.provider, repair.after.0
            ));
        }
        let index = Index::new(&cluster, &configuration);
        let (objections, objectives) = (
            objections(&index, &permanent, lasting),
            objectives(&index, inputs.max_recovery, Speed(1))?,
        );
        Ok(Self {
            node: loss.nodes[0].clone(),
            was_cordoned: cluster
                .node_index(&loss.nodes[0])
                .is_some_and(|position| cluster.nodes[position].cordoned),
            failure,
            lasting,
            configuration,
            forecast,
            objections,
            objectives,
        })
    }

    /// In every namespace, since all of them are at stake.
    pub fn show_forecast(&self, inputs: &Inputs, is_result: bool) -> anyhow::Result<()> {
        let text = || nodeloss_render::forecast(&self.forecast, inputs.presentation.detail());
        match inputs.presentation.output {
            Format::Json if is_result => print_json(&self.forecast)?,
            Format::Text if is_result => print(&text())?,
            _ => print_aside(&text()),
        }
        remark("");
        Ok(())
    }

    pub fn require_no_objection(&self, is_forced: bool) -> anyhow::Result<()> {
        if !is_forced && !self.objections.is_empty() {
            bail!(
                "refusing to take {} down. {} Rehearse it with --sandbox, or override this with --force",
                self.node,
                self.objections.join(" ")
            );
        }
        self.objections.iter().for_each(|objection| {
            remark(&format!("warning: continuing because of --force. {objection}"))
        });
        Ok(())
    }

    pub fn announce(&self, server: &Uri, stop: &str, start: &str) {
        let lasting = self.lasting.unwrap_or(horizon(&self.forecast));
        remark(&format!("If this process is killed, restore {} by hand with:", self.node));
        remark(&format!("  {start}"));
        remark(&format!(
            "The drill takes {} down for about {lasting}, in the cluster at {server}, by running:",
            self.node
        ));
        remark(&format!("  {stop}"));
    }
}
