//! Leaves out of the model the tolerations that cannot be decoded, since a check must report them
//! and go on. It finds them in the object as written, which the tap is given.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::pod_spec::TolerationFields;
use crate::Piece;
use crate::wire::List;

/// Any level on the way to a pod's spec, or to that of an owner's template.
#[derive(Deserialize)]
struct Level<'a> {
    #[serde(borrow)]
    spec: Option<Box<Level<'a>>>,
    #[serde(borrow)]
    template: Option<Box<Level<'a>>>,
    #[serde(borrow)]
    tolerations: Option<&'a RawValue>,
}

/// The object with an empty list in their place, and every line where it was. `None` if it has none.
pub(super) fn left_out(object: Piece<'_>) -> Option<Vec<u8>> {
    let json = object.text();
    let spec = json.parse::<Level<'_>>().ok()?.spec?;
    let list = spec.template.and_then(|it| it.spec?.tolerations).or(spec.tolerations)?.get();
    serde_json::from_str::<List<TolerationFields>>(list).err()?;
    let (before, rest) = json.split_at(list.as_ptr().addr() - json.as_ptr().addr());
    let line_ends: String = list.matches('\n').collect();
    Some([before, "[]", &line_ends, &rest[list.len()..]].concat().into_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn without(json: &str) -> Option<String> {
        left_out(Piece { json: json.as_bytes(), line: 1 }).map(|it| String::from_utf8(it).unwrap())
    }

    #[test]
    fn only_a_bad_list_is_left_out_and_the_lines_stay() {
        let pod = |list| format!(r#"{{"spec": {{"tolerations": {list}, "priority": 1}}}}"#);
        let owner = |list| format!(r#"{{"spec": {{"template": {}}}}}"#, pod(list));
        let bad = "[\n{\"effect\": \"NoExec\"}\n]";
        assert_eq!(without(&pod(bad)), Some(pod("[]\n\n")));
        assert_eq!(without(&owner("7")), Some(owner("[]")));
        assert_eq!(without(&pod(r#"[{"effect": "NoExecute"}]"#)), None);
    }
}
