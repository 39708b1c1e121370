//! Judges the evidence. Each suspect has its own rules, and [`Rank`] decides among their findings.

mod api;
mod assessment;
mod certificates;
mod clock;
mod cluster;
mod disk;
mod kubelet;
mod memory;
mod runtime;
mod swap;
mod usages;

use crate::evidence::run::Entry;
use crate::evidence::signs::Sign;
use crate::repair::{self, Remedy};
use crate::words::MINUTE;
use crate::{Cause, Confidence, Diagnosis, Evidence, Remark, Suspect};
use assessment::{Assessment, Finding};

const SCHEMA: &str = "nodeloss.triage/1";

pub fn diagnose(evidence: &Evidence) -> Diagnosis {
    let mut assessment = Assessment::default();
    // Among equal ranks, the earlier suspect wins.
    let suspects = [
        clock::examine,
        certificates::examine,
        swap::examine,
        memory::examine,
        disk::examine,
        runtime::examine,
        kubelet::examine,
        api::examine,
        api::examine_pod_network,
        cluster::examine,
        unexplained,
    ];
    for examine in suspects {
        examine(evidence, &mut assessment);
    }
    conclude(evidence, assessment)
}

/// Complaints that name no cause, and which a healthy node would not make.
fn unexplained(evidence: &Evidence, assessment: &mut Assessment) {
    if evidence.facts.collected_at.is_some() && evidence.facts.unit.is_none() {
        assessment.doubt(
            "This machine has no kubelet, k3s or RKE2. Name a node, or use --ssh or --root.",
            [],
        );
        assessment.unseen.clear();
    }
    let complaints = [
        (Sign::Pleg, "PLEG is not healthy, and nothing collected shows what blocks it."),
        (
            Sign::RuntimeFails,
            "The kubelet reports a problem with the runtime, but does not say what it is.",
        ),
        (
            Sign::HeartbeatFails,
            "The kubelet's heartbeats fail, for a reason that triage does not recognise.",
        ),
        (Sign::NotReady, "The kubelet is not ready, for a reason that triage does not recognise."),
    ];
    for (sign, summary) in complaints {
        let logged = evidence.ongoing(sign).or(evidence.recent(sign, MINUTE / 4));
        let logged = logged.or(evidence.kubelet.cut_off_at(sign));
        let is_current =
            |entry: &&Entry| sign == Sign::HeartbeatFails || evidence.follows_runtime_start(entry);
        if let Some(entry) = logged.filter(is_current) {
            assessment.doubt(summary, [entry.quote()]);
        }
    }
}

/// Whether `fault` is what `cause` would bring about.
fn explains(cause: Cause, fault: &Finding) -> bool {
    use Cause::*;
    let follows: &[Cause] = match cause {
        DiskFull | InodesExhausted | MemoryExhausted => {
            &[RuntimeDown, RuntimeHung, ApiUnreachable, CniNotReady]
        }
        CertificateExpired | ClockSkew => &[CertificateExpired, ApiUnreachable, CniNotReady],
        RuntimeDown | RuntimeHung | ApiUnreachable => &[CniNotReady],
        _ => &[],
    };
    fault.is_consequence || follows.contains(&fault.cause)
}

fn conclude(evidence: &Evidence, mut assessment: Assessment) -> Diagnosis {
    assessment.findings.sort_by_key(|finding| finding.rank);
    let accused: Vec<Suspect> = (assessment.findings.iter().map(|finding| finding.suspect))
        .chain(assessment.notices.iter().map(|notice| notice.suspect))
        .collect();
    assessment.cleared.retain(|cleared| !accused.contains(&cleared.suspect));
    assessment.cleared.sort_by_key(|cleared| cleared.suspect);
    let cluster = evidence.facts.cluster.as_ref();
    let unseen = assessment.unseen.iter().filter(|_| evidence.is_from_node);
    let mut diagnosis = Diagnosis {
        schema: SCHEMA,
        node: evidence.host_name(),
        cause: Cause::Unknown,
        confidence: None,
        summary: "The evidence does not show a cause.".to_owned(),
        evidence: Vec::new(),
        symptoms: Vec::new(),
        other_faults: Vec::new(),
        ruled_out: assessment.cleared,
        not_seen: evidence.facts.gaps.clone(),
        steps: Vec::new(),
        cluster: cluster.map(|view| view.describe()).unwrap_or_default(),
        eviction: cluster.and_then(|view| view.eviction.clone()),
    };
    // The collector's gaps say the same, with the reason.
    if evidence.facts.collected_at.is_none() {
        diagnosis.not_seen.extend(unseen.map(|part| part.description().to_owned()));
    }
    diagnosis.not_seen.extend(cluster.into_iter().flat_map(|view| view.gaps.clone()));

    let mut findings = assessment.findings.into_iter();
    if let Some(root) = findings.next() {
        diagnosis.steps = repair::steps(evidence, &root.remedy);
        for fault in findings.filter(|fault| fault.cause != root.cause) {
            let is_symptom = explains(root.cause, &fault);
            let list =
                if is_symptom { &mut diagnosis.symptoms } else { &mut diagnosis.other_faults };
            list.push(Remark {
                suspect: fault.suspect,
                summary: fault.summary,
                evidence: fault.quotes,
            });
        }
        (diagnosis.cause, diagnosis.confidence) = (root.cause, Some(root.confidence));
        (diagnosis.summary, diagnosis.evidence) = (root.summary, root.quotes);
    } else if let Some(confidence) =
        health(evidence, assessment.unseen.len()).filter(|_| assessment.doubts.is_empty())
    {
        (diagnosis.cause, diagnosis.confidence) = (Cause::Healthy, Some(confidence));
        diagnosis.summary = if evidence.is_from_node {
            "The kubelet runs, and nothing on the node keeps it from being Ready."
        } else {
            "The API shows a Ready node, and no sign of trouble."
        }
        .to_owned();
    } else {
        if let Some((summary, _)) = assessment.doubts.first() {
            diagnosis.summary.clone_from(summary);
        }
        diagnosis.evidence = assessment.doubts.into_iter().flat_map(|(_, quotes)| quotes).collect();
        diagnosis.evidence.dedup();
        diagnosis.steps = repair::steps(evidence, &Remedy::LookFurther(assessment.unseen));
    }
    diagnosis.other_faults.extend(assessment.notices);
    diagnosis
}

/// Finding no fault is not enough: something has to show that the kubelet is at work.
fn health(evidence: &Evidence, parts_unseen: usize) -> Option<Confidence> {
    let is_ready = evidence.facts.cluster.as_ref().is_some_and(|view| view.is_ready());
    let (kubelet, has_process) = (&evidence.kubelet, evidence.facts.kubelet_process.is_some());
    let has_just_logged =
        evidence.now.zip(kubelet.journal.latest).is_some_and(|(now, at)| now - at <= 5 * MINUTE);
    let is_heard =
        evidence.hears_kubelet() && (kubelet.unit.is_some() || has_process || has_just_logged);
    let confidence = if is_heard && parts_unseen == 0 && evidence.facts.gaps.is_empty() {
        Confidence::High
    } else {
        Confidence::Medium
    };
    (is_ready || is_heard).then_some(confidence)
}
