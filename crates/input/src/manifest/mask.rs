//! Hides from the reader the tolerations that it would refuse, since a check must report them.
//!
//! Only the key is respelt, so every line and every other error stays as it is.

use std::borrow::Cow;

use serde_json::Value;

use crate::Reader;
use crate::yaml::{Node, Shape};

const KEY: &str = "tolerations";
const MASK: &str = "tol3rations";

/// `None` if there is nothing to hide.
pub(super) fn mask<'a>(text: &str, documents: impl Iterator<Item = &'a Node>) -> Option<String> {
    let (mut masked, mut below): (_, Vec<&Node>) = (text.to_owned(), documents.collect());
    while let Some(node) = below.pop() {
        match &node.shape {
            Shape::List(items) => below.extend(items.iter().map(|item| &**item)),
            Shape::Mapping(entries) => {
                for entry in entries {
                    if entry.key == KEY && !is_readable(entry.value.to_json()) {
                        let key = text[entry.key_span.clone()].replace(KEY, MASK);
                        masked.replace_range(entry.key_span.clone(), &key);
                    }
                    below.push(&entry.value);
                }
            }
            Shape::Scalar(_) | Shape::Alias(_) => {}
        }
    }
    (masked != text).then_some(masked)
}

pub(super) fn unmask(json: &[u8]) -> Cow<'_, [u8]> {
    match memchr::memmem::find(json, MASK.as_bytes()) {
        Some(_) => String::from_utf8_lossy(json).replace(MASK, KEY).into_bytes().into(),
        None => json.into(),
    }
}

fn is_readable(tolerations: Value) -> bool {
    let pod =
        serde_json::json!({"kind": "Pod", "metadata": {"name": "a"}, "spec": {KEY: tolerations}});
    Reader::default().read_page("", pod.to_string().as_bytes()).is_ok()
}
