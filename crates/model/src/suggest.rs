//! Finds the names that a mistyped one was probably meant to be.

/// Up to three of `known` that are close to `typed`, the closest first.
pub fn nearest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
    let typed = typed.to_lowercase();
    let limit = (typed.chars().count() / 3).max(2);
    let mut ranked: Vec<_> = known
        .into_iter()
        .map(|name| {
            // People give a host name without its domain, and the reverse.
            let is_part = !typed.is_empty() && (name.contains(&typed) || typed.contains(name));
            (if is_part { 0 } else { strsim::damerau_levenshtein(&typed, name) }, name)
        })
        .filter(|(distance, _)| *distance <= limit)
        .collect();
    ranked.sort_unstable();
    ranked.dedup();
    ranked.into_iter().take(3).map(|(_, name)| name).collect()
}

/// `; did you mean a or b?`, or nothing when no name is close.
pub fn did_you_mean<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    match nearest(typed, known).as_slice() {
        [] => String::new(),
        names => format!("; did you mean {}?", names.join(" or ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn suggests_only_close_names() {
        let known = ["ip-10-0-1-7.ec2.internal", "worker-1", "worker-12"];
        assert_eq!(nearest("ip-10-0-1-7", known), ["ip-10-0-1-7.ec2.internal"]);
        assert_eq!(nearest("Wroker-1", known), ["worker-1", "worker-12"]);
        assert_eq!(did_you_mean("database", known), "");
    }
}
