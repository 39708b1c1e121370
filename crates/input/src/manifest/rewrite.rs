//! Makes the edits to one document's objects, and proves that its text then says what was meant.
//!
//! The text is parsed again after each round of edits. A round makes one edit to every object, so
//! a List of thousands needs no more rounds than one object does.

use std::collections::BTreeMap;
use std::rc::Rc;

use serde_json::Value;

use super::splice::splice;
use super::{Edit, Field, Unreadable};
use crate::yaml::{self, Node, Shape};

/// Each failed attempt leaves out the objects that it finds at fault, and most find them all.
const MOST_ATTEMPTS: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Unedited {
    #[error("its text was not found in the file")]
    NotFound,
    #[error("its YAML is laid out in a way that cannot be edited safely")]
    Layout,
    #[error("the edit would also change something else that shares its YAML anchor")]
    Shared,
}

/// The edits to one object. All of them are made, or none.
#[derive(Clone, Copy)]
pub(super) struct Change<'a> {
    /// Its position in the caller's list of results.
    pub id: usize,
    pub way: &'a Field,
    pub edits: &'a [Edit],
    pub may_have_anchors: bool,
}

/// By [`Change::id`].
type Failures = BTreeMap<usize, Unedited>;

/// `changes` are in the order of the text. `ending` ends each new line.
pub(super) fn rewrite(
    document: &str,
    ending: &str,
    changes: &[Change<'_>],
    results: &mut [Result<(), Unedited>],
) -> String {
    let mut text = document.to_owned();
    changes.iter().for_each(|change| results[change.id] = Err(Unedited::Layout));
    // An edit below an alias writes the value out, which frees its anchor to be edited next.
    let (with_anchors, without): (Vec<Change<'_>>, Vec<Change<'_>>) =
        changes.iter().partition(|change| change.may_have_anchors);
    for mut batch in [without, with_anchors] {
        for _ in 0..MOST_ATTEMPTS {
            if batch.is_empty() {
                break;
            }
            match attempt(&text, ending, &batch) {
                Ok(edited) => {
                    text = edited;
                    batch.drain(..).for_each(|change| results[change.id] = Ok(()));
                }
                Err(failures) => {
                    batch.retain(|change| !failures.contains_key(&change.id));
                    failures.into_iter().for_each(|(id, why)| results[id] = Err(why));
                }
            }
        }
    }
    text
}

fn attempt(document: &str, ending: &str, changes: &[Change<'_>]) -> Result<String, Failures> {
    let all = |_| changes.iter().map(|change| (change.id, Unedited::Layout)).collect::<Failures>();
    let (mut text, mut root) = (document.to_owned(), parse(document).map_err(all)?);
    let (mut expected, mut failures) = (root.to_json(), Failures::new());
    for round in 0..changes.iter().map(|change| change.edits.len()).max().unwrap_or(0) {
        let (mut next, mut copied, mut starts) = (String::new(), 0, Vec::new());
        for change in changes.iter().filter(|change| round < change.edits.len()) {
            let mut spliced = || {
                let edit = &change.edits[round];
                edit.apply(change.way.reach(&mut expected)?)?;
                let (span, new) = splice(&text, root.descend(change.way)?, edit)?;
                text.get(span.clone()).and(text.get(copied..span.start))?;
                Some((span, new))
            };
            let Some((span, new)) = spliced() else {
                failures.insert(change.id, Unedited::Layout);
                continue;
            };
            next += &text[copied..span.start];
            starts.push((next.len(), change.id));
            next += &new.replace("\r\n", "\n").replace('\n', ending);
            copied = span.end;
        }
        if !failures.is_empty() {
            return Err(failures);
        }
        text = next + &text[copied..];
        root = parse(&text)
            .map_err(|at| Failures::from([(last_by(&starts, at), Unedited::Layout)]))?;
    }
    // Whatever the layout, the text must now say exactly what was meant.
    let mut wrong = Vec::new();
    find_differences(&root, &expected, false, &mut wrong);
    let start_of = |way| root.descend(way).map_or(0, |object| object.span.start);
    let starts: Vec<_> = changes.iter().map(|change| (start_of(change.way), change.id)).collect();
    failures.extend(wrong.into_iter().map(|(at, is_shared)| {
        (last_by(&starts, at), if is_shared { Unedited::Shared } else { Unedited::Layout })
    }));
    if failures.is_empty() { Ok(text) } else { Err(failures) }
}

/// Fails with the end of the line that is wrong.
fn parse(text: &str) -> Result<Rc<Node>, usize> {
    let end_of = |line| text.split_inclusive('\n').take(line).map(str::len).sum::<usize>();
    yaml::documents(text)
        .map_err(|flaw| end_of(Unreadable::from(flaw).line))?
        .into_iter()
        .next()
        .ok_or(0)
}

/// The id of the last change that starts by this offset, or else of the first.
fn last_by(starts: &[(usize, usize)], at: usize) -> usize {
    starts[starts.partition_point(|(start, _)| *start <= at).saturating_sub(1)].1
}

/// Lists where each wrong value is written, and whether an alias leads to it.
fn find_differences(
    node: &Node,
    expected: &Value,
    is_shared: bool,
    found: &mut Vec<(usize, bool)>,
) {
    let (is_shared, node) = (is_shared || matches!(node.shape, Shape::Alias(_)), node.resolved());
    match (&node.shape, expected) {
        (Shape::Scalar(value), _) if value == expected => {}
        (Shape::List(items), Value::Array(values)) if items.len() == values.len() => {
            for (item, value) in items.iter().zip(values) {
                find_differences(item, value, is_shared, found);
            }
        }
        (Shape::Mapping(_), Value::Object(values)) => {
            let entries: BTreeMap<_, _> =
                node.entries().into_iter().map(|entry| (&entry.key, entry)).collect();
            if values.keys().any(|key| !entries.contains_key(key)) {
                found.push((node.span.start, is_shared));
            }
            for (key, entry) in entries {
                let is_shared = is_shared || !node.span.contains(&entry.key_span.start);
                match values.get(key) {
                    Some(value) => find_differences(&entry.value, value, is_shared, found),
                    None => found.push((entry.key_span.start, is_shared)),
                }
            }
        }
        _ => found.push((node.span.start, is_shared)),
    }
}
