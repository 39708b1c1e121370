use nodeloss_engine::{Fault, first_match};
use nodeloss_input::manifest::Field;
use nodeloss_model::{Effect, Taint, Text, ZONE_LABELS, count};

use super::{Check, Hit, Rule};
use crate::Severity;
use crate::context::Context;
use crate::trial::{DomainLoss, Domains, NewNode, PlacementRule};
use crate::workload::{CheckedWorkload, HOSTNAME};

pub(super) const RULE: Rule = Rule {
    id: "spread-blocks-replacement",
    severity: Severity::Warning,
    summary: "A required topology spread or anti-affinity leaves the replacement Pending when a \
              node or zone is lost.",
    finds: "Each `DoNotSchedule` spread and required anti-affinity between a workload's own pods \
            is tested by simulating the loss of one of its zones or hosts, with spare capacity \
            elsewhere. This needs nodes in the input. Without them only a spread over zones is \
            tested, and three zones are assumed. A rule over hosts is a note if an autoscaler \
            would add a node that the pod fits on, or if the input does not show whether it would.",
    harm: "A lost zone or host still counts as a domain with no pods, which limits every other \
           domain to `maxSkew` pods. Anti-affinity needs a domain that has none of the pods. The \
           workload is short of pods until the nodes return.",
    remedy: "Set `nodeTaintsPolicy: Honor`, which `--fix` does, and keep `minDomains` below the \
             number of domains. Make an anti-affinity preferred, or keep a spare node.",
    checks: &[Check::Workload(check)],
};

const REQUIRED: &str = "affinity.podAntiAffinity.requiredDuringSchedulingIgnoredDuringExecution";
const ASSUMED_ZONES: usize = 3;

struct Blockage {
    field: Field,
    key: Text,
    domain_loss: DomainLoss,
    stranded: usize,
}

fn check(context: &Context<'_>, workload: &CheckedWorkload<'_>) -> Vec<Hit> {
    let hit = |Blockage { field, key, domain_loss, stranded }| {
        let DomainLoss { placement, replicas, domains } = domain_loss;
        let unit = match &*key {
            HOSTNAME => "node".to_owned(),
            key if ZONE_LABELS.contains(&key) => "zone".to_owned(),
            key => format!("{key} domain"),
        };
        let rule =
            if placement == PlacementRule::AntiAffinity { "an anti-affinity" } else { "a spread" };
        let assumed = if context.cluster.nodes.is_empty() { " (assumed)" } else { "" };
        let new_node =
            if &*key == HOSTNAME { context.new_node(workload) } else { NewNode::Never(None) };
        let until = match &new_node {
            NewNode::Added => "the autoscaler adds a node".to_owned(),
            NewNode::Perhaps => "it returns, unless the autoscaler adds a node".to_owned(),
            NewNode::Never(Some(why)) => format!("it returns, because {why}"),
            NewNode::Never(None) => "it returns".to_owned(),
        };
        let hit = workload
            .hit(
                field.clone(),
                format!("has {rule} that blocks its replacement when a {unit} is lost"),
            )
            .so(format!(
                "With {replicas} replicas on {}{assumed}, losing one leaves at least {} Pending \
                 until {until}. The old pod is {}.",
                count(domains.open, &unit),
                count(stranded, "replacement"),
                context.silent_timeline(workload).deletion(),
            ))
            .subject(&key)
            .note_if(!matches!(new_node, NewNode::Never(_)));
        match placement {
            PlacementRule::AntiAffinity => {
                hit.help(format!("Make it preferred, or keep a spare {unit}."))
            }
            PlacementRule::Spread(rule) if rule.min_domains >= domains.open => hit.help(format!(
                "Set minDomains below {}, and nodeTaintsPolicy: Honor.",
                domains.open
            )),
            PlacementRule::Spread(_) => {
                hit.help("Set nodeTaintsPolicy: Honor, so that a lost node does not count.").fix(
                    format!("leave lost nodes out of the spread over {unit}s"),
                    vec![crate::fixes::honor_taints(&field)],
                )
            }
        }
    };
    blockages(context, workload).into_iter().map(hit).collect()
}

pub(crate) fn strands_after_one_node(
    context: &Context<'_>,
    workload: &CheckedWorkload<'_>,
) -> bool {
    blockages(context, workload).iter().any(|blockage| &*blockage.key == HOSTNAME)
        && matches!(context.new_node(workload), NewNode::Never(_))
}

fn blockages(context: &Context<'_>, workload: &CheckedWorkload<'_>) -> Vec<Blockage> {
    // Then the replacement is not Pending, but goes to the lost node.
    let ignores_loss = first_match(
        &workload.tolerations.all,
        &Taint::new(Fault::Unreachable.key(), Effect::NoSchedule),
    );
    let replicas = workload.replicas().filter(|_| ignores_loss.is_none() && workload.pin.is_none());
    let Some(replicas) = replicas.filter(|replicas| *replicas > 0) else { return Vec::new() };
    // The model keeps only the hard constraints, so their places are found again.
    let constraints = workload.get("topologySpreadConstraints").as_array().into_iter().flatten();
    let hard: Vec<usize> = (constraints
        .enumerate()
        .filter(|(_, constraint)| constraint["whenUnsatisfiable"] != "ScheduleAnyway"))
    .map(|(at, _)| at)
    .collect();
    let spreads = workload.spreads(&workload.spec).into_iter().map(|(position, rule)| {
        let field = workload.field("topologySpreadConstraints").item(hard[position]);
        (field, &rule.topology_key, PlacementRule::Spread(rule.clone()))
    });
    let anti_affinity_terms =
        workload.anti_affinity_terms(&workload.spec).into_iter().map(|(position, term)| {
            (
                workload.field(REQUIRED).item(position),
                &term.topology_key,
                PlacementRule::AntiAffinity,
            )
        });
    let blockage = |(field, key, placement): (Field, &Text, PlacementRule)| {
        let domains =
            domains(context, workload, key, &placement).filter(|domains| domains.open > 1)?;
        let domain_loss = DomainLoss { placement, replicas, domains };
        let stranded = context.trials.stranded(domain_loss.clone());
        (stranded > 0).then(|| Blockage { field, key: key.clone(), domain_loss, stranded })
    };
    spreads.chain(anti_affinity_terms).filter_map(blockage).collect()
}

/// As they are with every node healthy. `None` if that is not known.
fn domains(
    context: &Context<'_>,
    workload: &CheckedWorkload<'_>,
    key: &str,
    placement: &PlacementRule,
) -> Option<Domains> {
    let spec = &workload.spec;
    if context.cluster.nodes.is_empty() {
        let terms = spec.node_affinity.iter().flat_map(|affinity| &affinity.0);
        let mut asked = terms.flat_map(|term| &term.labels.0).chain(&spec.node_selector.0);
        let picks_zones = asked.any(|requirement| ZONE_LABELS.contains(&&*requirement.key));
        let is_usual =
            ZONE_LABELS.contains(&key) && *placement != PlacementRule::AntiAffinity && !picks_zones;
        return is_usual.then_some(Domains { open: ASSUMED_ZONES, ..Domains::default() });
    }
    Some(context.domains(workload, key))
}
