//! How long a pod may stay on a tainted node (`pkg/controller/tainteviction/taint_eviction.go`).

use nodeloss_model::{Effect, Span, Taint, Toleration, TolerationOperator};

/// `ToleratesTaint` in `k8s.io/api/core/v1/toleration.go`.
pub fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    let numbers = || decimal(&taint.value).zip(decimal(&toleration.value));
    toleration.effect.is_none_or(|effect| effect == taint.effect)
        && (toleration.key.is_empty() || toleration.key == taint.key)
        && match toleration.operator {
            TolerationOperator::Exists => true,
            TolerationOperator::Equal => toleration.value == taint.value,
            TolerationOperator::Gt => numbers().is_some_and(|(value, bound)| value > bound),
            TolerationOperator::Lt => numbers().is_some_and(|(value, bound)| value < bound),
        }
}

/// Only the plainest form is a number: no plus sign and no leading zero (`IsDecimalInteger` in
/// `k8s.io/apimachinery/pkg/api/validate/content`).
fn decimal(text: &str) -> Option<i64> {
    text.parse().ok().filter(|number: &i64| number.to_string() == text)
}

/// The position of the toleration that counts: the first that matches, not the shortest.
pub fn first_match(tolerations: &[Toleration], taint: &Taint) -> Option<usize> {
    tolerations.iter().position(|toleration| tolerates(toleration, taint))
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Stay {
    Forever,
    /// Until the toleration at this position runs out.
    For {
        span: Span,
        taint: Taint,
        toleration: usize,
    },
    /// Nothing tolerates this taint.
    Untolerated(Taint),
}

/// The shortest stay that any NoExecute taint allows.
pub fn stay<'a>(tolerations: &[Toleration], taints: impl IntoIterator<Item = &'a Taint>) -> Stay {
    let mut shortest: Option<(i64, &Taint, usize)> = None;
    for taint in taints.into_iter().filter(|taint| taint.effect == Effect::NoExecute) {
        let Some(position) = first_match(tolerations, taint) else {
            return Stay::Untolerated(taint.clone());
        };
        if let Some(seconds) = tolerations[position].seconds
            && shortest.is_none_or(|(least, ..)| seconds < least)
        {
            shortest = Some((seconds, taint, position));
        }
    }
    // Beyond 292 years upstream's nanoseconds overflow. Whoever wrote that meant for ever.
    match shortest.filter(|(seconds, ..)| *seconds <= i64::MAX / 1_000_000_000) {
        Some((seconds, taint, toleration)) => {
            Stay::For { span: Span::secs(seconds.max(0)), taint: taint.clone(), toleration }
        }
        None => Stay::Forever,
    }
}
