//! What a fix does to a file, as `patch -p1` and `git apply` take it.

use nodeloss_input::manifest::SourceFile;
use similar::udiff::UnifiedHunkHeader;
use similar::{Algorithm, DiffOp, capture_diff, group_diff_ops};

const CONTEXT_LINES: usize = 3;

pub fn diff(name: &str, old: &SourceFile, new: &SourceFile) -> String {
    let [before, after] =
        [old, new].map(|file| file.text().split_inclusive('\n').collect::<Vec<_>>());
    // The search for a shortest diff is quadratic in the changes, so it is made object by object.
    let starts = old.object_lines().into_iter().zip(new.object_lines());
    let ends = starts.map(|(old, new)| (old - 1, new - 1)).chain([(before.len(), after.len())]);
    let (mut operations, mut from) = (Vec::new(), (0, 0));
    for to in ends {
        for next in capture_diff(Algorithm::Myers, &before, from.0..to.0, &after, from.1..to.1) {
            match (operations.last_mut(), next) {
                (Some(DiffOp::Equal { len, .. }), DiffOp::Equal { len: more, .. }) => *len += more,
                _ => operations.push(next),
            }
        }
        from = to;
    }
    let name = name.trim_start_matches("./").trim_start_matches('/');
    let mut text = format!("--- a/{name}\n+++ b/{name}\n");
    for hunk in group_diff_ops(operations, CONTEXT_LINES) {
        text += &format!("{}\n", UnifiedHunkHeader::new(&hunk));
        for change in hunk.iter().flat_map(|operation| operation.iter_changes(&before, &after)) {
            let line: &str = change.value();
            let end = if line.ends_with('\n') { "" } else { "\n\\ No newline at end of file\n" };
            text += &format!("{}{line}{end}", change.tag());
        }
    }
    text
}
