//! Traffic and budgets.

use nodeloss_forecast::{BudgetForecast, External, Forecast, Lasting, ServiceForecast};
use nodeloss_model::listed;

use crate::page::{PLAIN, Page, RED, Row};
use crate::{Detail, clock};

const ROWS: usize = 6;
const NAMES: usize = 3;

pub(super) fn write(page: &mut Page, forecast: &Forecast, detail: Detail) {
    let is_harmed = |service: &&ServiceForecast| {
        [service.dead_for, service.empty_for] != [Lasting::NOT_AT_ALL; 2]
    };
    let harmed: Vec<_> = forecast.services.iter().filter(is_harmed).collect();
    let rows = harmed.iter().take(detail.limit(ROWS)).map(|service| row(service)).collect();
    page.table(0, &["SERVICE", "NO ENDPOINT", "REQUESTS TO DEAD PODS"], rows);
    super::more(page, harmed.len(), detail.limit(ROWS), "Service");
    page.gap();
    for (load_balancer, local) in [(true, false), (true, true), (false, false), (false, true)] {
        let entry = |service: &ServiceForecast| {
            let is_wanted = |it: &External| {
                (it.load_balancer, it.local) == (load_balancer, local) && it.lost_backends > 0
            };
            let external = service.external.filter(is_wanted)?;
            Some(format!("{} ({} of {})", service.name, external.lost_backends, external.backends))
        };
        let names = listed(forecast.services.iter().filter_map(entry), detail.limit(NAMES));
        if !names.is_empty() {
            let is_dropped = forecast
                .services
                .iter()
                .any(|service| service.external.is_some_and(|external| external.drops_unready));
            let dropped = (load_balancer && is_dropped).then(|| {
                format!(" {} also drops the nodes once they are marked Unknown.", forecast.provider)
            });
            page.paragraph(
                PLAIN,
                &(external(load_balancer, local, &names) + &dropped.unwrap_or_default()),
            );
        }
    }
    if !forecast.budgets.is_empty() {
        let budgets = listed(forecast.budgets.iter().map(budget), detail.limit(NAMES));
        page.paragraph(
            PLAIN,
            &format!(
                "PodDisruptionBudgets cannot stop a node loss, and these are violated: {budgets}."
            ),
        );
    }
}

fn row(service: &ServiceForecast) -> Row {
    let empty = match service.empty_for {
        Lasting::NOT_AT_ALL => "-".to_owned(),
        some => clock::lasting(some, "for ever"),
    };
    let share = format!("{}%", (service.dead_share * 100.0).round().max(1.0));
    let mut dead = match service.dead_for {
        Lasting::NOT_AT_ALL => "-".to_owned(),
        some @ Lasting(Some(_), Some(_)) => format!("{share} for {}", clock::lasting(some, "")),
        endless => format!("{share}, {}", clock::lasting(endless, "for ever")),
    };
    if service.publishes_not_ready {
        dead += " (publishNotReadyAddresses)";
    }
    let style =
        if service.empty_for.1.is_none() || service.dead_for.1.is_none() { RED } else { PLAIN };
    Row { cells: vec![service.name.clone(), empty, dead], style }
}

fn external(load_balancer: bool, local: bool, names: &str) -> String {
    let policy = if local { "Local" } else { "Cluster" };
    let (kind, effect) = match (load_balancer, local) {
        (true, false) => (
            "LoadBalancer",
            "The load balancer's health check drops those nodes, but live nodes still forward to \
             dead pods",
        ),
        (true, true) => (
            "LoadBalancer",
            "The load balancer's health check drops those nodes, without waiting for Kubernetes",
        ),
        (false, false) => ("NodePort", "Clients must try another node"),
        (false, true) => ("NodePort", "Clients must try another node that runs a pod"),
    };
    format!("{kind} Services with externalTrafficPolicy {policy} lose nodes: {names}. {effect}.")
}

fn budget(budget: &BudgetForecast) -> String {
    let length = clock::lasting(budget.broken_for, "for ever");
    let lowest = clock::amount(budget.lowest);
    format!("{} ({lowest} Ready of {} required, {length})", budget.name, budget.required)
}
