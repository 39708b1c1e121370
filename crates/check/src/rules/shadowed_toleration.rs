use nodeloss_engine::{Fault, Stay, first_match, stay};
use nodeloss_input::manifest::Edit;
use nodeloss_model::{Effect, Taint, Toleration, TolerationOperator};

use super::{Check, Hit, Rule};
use crate::Severity;
use crate::context::Context;
use crate::workload::CheckedWorkload;

pub(super) const RULE: Rule = Rule {
    id: "shadowed-toleration",
    severity: Severity::Warning,
    summary: "A toleration has no effect, because an earlier one matches the same taint.",
    finds: "A toleration of a NoExecute taint is never used, because one above it matches the \
            same taint with a different time. A catch-all below the named tolerations is fine.",
    harm: "For each taint the controller takes the first toleration that matches, not the \
           shortest or the most exact. The pod stays longer than was meant, or is deleted from a \
           healthy node again and again.",
    remedy: "Put the toleration that you mean first. `--fix` moves it up, or removes the earlier \
             one if both are for the same taint.",
    checks: &[Check::Timing(check)],
};

/// Stands for a key or a value that no toleration names.
const ANY: &str = "*";

fn check(_: &Context<'_>, workload: &CheckedWorkload<'_>) -> Vec<Hit> {
    let tolerations = &workload.tolerations;
    let hit = |(position, toleration): (usize, &Toleration)| {
        let taint = aim(toleration)?;
        let first = first_match(&tolerations.all, &taint).filter(|first| *first < position)?;
        let [meant, actual] = [toleration, &tolerations.all[first]].map(|one| length(one, &taint));
        if meant == actual {
            return None;
        }
        let what = if toleration.key.is_empty() {
            "every taint"
        } else {
            Taint::short_key(&toleration.key)
        };
        let raise = Edit::Raise { list: tolerations.list.clone(), from: position, to: first };
        let mut hit = workload
            .hit(
                tolerations.field(position),
                format!("has a toleration of {what} that is never used"),
            )
            .about(Fault::from_key(&toleration.key))
            .so(format!(
                "Toleration {} matches first, so the pod stays {actual}, not {meant}.",
                first + 1
            ))
            .help(format!(
                "Put toleration {} before toleration {}, or remove one.",
                position + 1,
                first + 1
            ));
        let earlier = &tolerations.all[first];
        let is_alike = earlier.key == toleration.key && earlier.effect == toleration.effect;
        // Of two for the very same taint, a move would only shadow the other.
        let is_repeat = is_alike && aim(earlier).as_ref() == Some(&taint);
        // One that is for every effect does other work where it is.
        if !is_repeat
            && (toleration.effect.is_some() || !toleration.key.is_empty() && earlier.key.is_empty())
        {
            hit = hit.fix(format!("move the toleration of {what} up"), vec![raise]);
        }
        if is_alike {
            let summary = format!("remove the earlier toleration of {what}");
            hit = hit.fix(summary, vec![Edit::Remove(tolerations.field(first))]);
        }
        Some(hit)
    };
    tolerations.written().filter_map(hit).collect()
}

/// A NoExecute taint that it matches, and that only a toleration as wide as itself matches too.
fn aim(toleration: &Toleration) -> Option<Taint> {
    let value = match toleration.operator {
        TolerationOperator::Equal => toleration.value.clone(),
        // The controller's own taints have no value.
        TolerationOperator::Exists if Fault::from_key(&toleration.key).is_some() => "".into(),
        TolerationOperator::Exists => ANY.into(),
        TolerationOperator::Gt | TolerationOperator::Lt => return None,
    };
    let key = if toleration.key.is_empty() { ANY } else { &toleration.key };
    let taint = Taint { value, ..Taint::new(key, Effect::NoExecute) };
    toleration.effect.is_none_or(|effect| effect == Effect::NoExecute).then_some(taint)
}

fn length(toleration: &Toleration, taint: &Taint) -> String {
    match stay(std::slice::from_ref(toleration), [taint]) {
        Stay::For { span, .. } => format!("for {}s", span.0 / 1000),
        _ => "for ever".to_owned(),
    }
}
