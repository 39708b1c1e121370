//! What a fix does to a file, as `patch -p1` and `git apply` take it.

pub fn diff(name: &str, old: &str, new: &str) -> String {
    let name = name.trim_start_matches("./").trim_start_matches('/');
    let (before, after) = (format!("a/{name}"), format!("b/{name}"));
    similar::TextDiff::from_lines(old, new).unified_diff().header(&before, &after).to_string()
}
