//! Commands for a person to paste. Every word from the input is quoted.

use nodeloss_input::manifest::Object;
use nodeloss_model::shell_word;
use serde_json::Value;

use crate::Options;

pub fn kubectl(options: &Options, words: &[&str]) -> String {
    command("kubectl", options, words)
}

pub(crate) fn nodeloss(options: &Options, words: &[&str]) -> String {
    let config = options.config.iter().flat_map(|path| ["--config", path]);
    command("nodeloss", options, &words.iter().copied().chain(config).collect::<Vec<_>>())
}

fn command<'a>(program: &str, options: &'a Options, words: &[&'a str]) -> String {
    let words = words.iter().copied().chain(options.kubectl_flags.iter().map(String::as_str));
    // No name that a cluster accepts has these, and they could end the line.
    let words = words.map(|word| match word.contains(char::is_control) {
        true => word.escape_default().to_string(),
        false => word.to_owned(),
    });
    // A flag or a label is easier to read with only its value quoted.
    let quoted = words.map(|word| match word.split_once('=') {
        Some((name, value)) if shell_word(name) == name => format!("{name}={}", shell_word(value)),
        _ => shell_word(&word),
    });
    format!("{program} {}", quoted.collect::<Vec<_>>().join(" "))
}

/// As kubectl takes it, such as `deployment/web`.
pub fn reference(object: &Object) -> String {
    let group = if object.is_custom { format!(".{}", object.group) } else { String::new() };
    format!("{}{group}/{}", object.kind.to_lowercase(), object.name.name)
}

/// A merge patch, which custom resources take too, and which is safe to run twice.
pub fn patch(options: &Options, object: &Object, edited: &Value) -> String {
    let (reference, patch) = (reference(object), difference(&object.json, edited).to_string());
    let namespace = &object.name.namespace;
    kubectl(options, &["patch", &reference, "-n", namespace, "--type=merge", "-p", &patch])
}

/// The merge patch that leads from one to the other.
pub fn difference(old: &Value, new: &Value) -> Value {
    let (Some(before), Some(after)) = (old.as_object(), new.as_object()) else {
        return new.clone();
    };
    let changed = before.keys().chain(after.keys()).filter(|key| old[key] != new[key]);
    changed.map(|key| (key.clone(), difference(&old[key], &new[key]))).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_name_stays_one_word_on_one_line() {
        let command = kubectl(&Options::default(), &["get", "a=b; rm $(x)", "b\nc"]);
        assert!(
            command.starts_with("kubectl get a='b; rm $(x)' ") && !command.contains('\n'),
            "{command}"
        );
    }

    #[test]
    fn a_patch_has_only_what_changed() {
        let old = json!({"a": {"kept": 1, "gone": 2, "list": [1]}, "b": 1});
        let new = json!({"a": {"kept": 1, "list": [2, 1]}, "b": 1});
        assert_eq!(difference(&old, &new), json!({"a": {"gone": null, "list": [2, 1]}}));
    }
}
