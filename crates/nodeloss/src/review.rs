//! Prints a sweep or a plan as a report to hand on.

use nodeloss_forecast::sweep::{Domain, Sweep};
use nodeloss_forecast::{Forecast, Loss, forecast};
use nodeloss_index::Configuration;
use nodeloss_model::{Cluster, Requirement, Selector};
use nodeloss_render::Review;

use crate::output::{Presentation, print};

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum ReviewFormat {
    #[default]
    Text,
    /// A stable format, for scripts
    Json,
    /// One self-contained page, which needs no network
    Html,
    /// For a ticket, a wiki or a pull request
    Markdown,
}

pub fn hand_on(
    review: &Review<'_>,
    configuration: &Configuration,
    presentation: &Presentation<ReviewFormat>,
) -> anyhow::Result<()> {
    if presentation.output == ReviewFormat::Markdown {
        return print(&review.markdown(presentation.detail()));
    }
    let worst = worst_loss(review.sweep, review.cluster, configuration)?;
    print(&nodeloss_render::html::sweep(review, worst.as_ref(), presentation.detail())?)
}

/// The worst loss in full: of a node if any were swept, or else of a zone.
fn worst_loss(
    report: &Sweep,
    cluster: &Cluster,
    configuration: &Configuration,
) -> anyhow::Result<Option<Forecast>> {
    let Some(worst) = report.losses.iter().min_by_key(|loss| loss.domain) else { return Ok(None) };
    let mut loss = Loss::default();
    match (worst.domain, report.by.as_deref()) {
        (Domain::Node, _) => loss.nodes.push(worst.name.to_string()),
        (Domain::Zone, None) => loss.zones.push(worst.name.to_string()),
        (Domain::Zone, Some(label)) => {
            loss.selector =
                Some(Selector(vec![Requirement::equals(label.into(), worst.name.clone())]));
        }
    }
    let mut forecast =
        forecast(cluster, configuration, &loss.scenario(cluster, report.failure, None)?)?;
    report.namespace.iter().for_each(|namespace| forecast.keep_namespace(namespace));
    Ok(Some(forecast))
}
