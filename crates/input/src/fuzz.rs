//! What must hold for any bytes. The fuzz targets call these, and so do the tests.

use nodeloss_model::{Quantity, Selector, Span};

use crate::Reader;

/// The reader gives a cluster or an error, and never panics.
pub fn read(bytes: &[u8]) {
    let mut reader = Reader::default();
    if let Err(error) = reader.read("input", bytes) {
        assert!(error.to_string().starts_with("input"));
    }
    assert!(reader.finish().pods.is_sorted_by(|a, b| a.name < b.name));
}

/// A duration reads back as it prints. Quantities and selectors never panic.
pub fn values(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    if let Ok(span) = text.parse::<Span>() {
        assert_eq!(span.to_string().parse(), Ok(span));
    }
    if let Ok(quantity) = text.parse::<Quantity>() {
        assert!(quantity.amount_of("cpu") >= quantity.amount_of("memory"));
    }
    if let Ok(selector) = text.parse::<Selector>() {
        assert!(selector.0.iter().all(|requirement| !requirement.key.is_empty()));
    }
}

#[cfg(test)]
mod tests {
    const OBJECT: &str = "\
apiVersion: v1
kind: Pod
metadata:
  annotations:
    a/b: |
      {\"c\": 1}

    long: two
      lines
    q: 'it''s'
  labels: {}
  name: web:1
spec:
  containers:
  - args:
    - --flag
    - \"8080\"
    - - nested
    name: app
    resources:
      requests:
        cpu: 0.5
  nodeName: null
  tolerations:
    - operator: Exists # all
";
    const WORDS: [&str; 24] = [
        " ", "  ", "\n", "\r\n", "\r", "\t", "- ", ": ", ":", "#", " #", "\"", "'", "\\", "|", ">",
        "{", "]", "&a ", "*a", "<<: ", "y", "é", "---",
    ];

    fn mutants(count: u64, of: &str) -> impl Iterator<Item = Vec<u8>> {
        (0..count).map(move |seed| {
            let (mut rng, mut bytes) = (fastrand::Rng::with_seed(seed), of.as_bytes().to_vec());
            for _ in 0..rng.usize(1..4) {
                let at = rng.usize(..=bytes.len());
                let word = if rng.u8(..4) == 0 { "" } else { WORDS[rng.usize(..WORDS.len())] };
                bytes.splice(at..(at + rng.usize(..3)).min(bytes.len()), word.bytes());
            }
            bytes
        })
    }

    #[test]
    fn damaged_input_is_read_or_refused() {
        let list =
            format!("apiVersion: v1\nitems:\n- {}\nkind: List\n", OBJECT.replace('\n', "\n  "));
        let json = r#"{"items": [{"kind": "Pod", "metadata": {"name": "a\"}"}, "spec": {"priority": 1}}, [], 7]}"#;
        mutants(1000, &list).chain(mutants(1000, json)).for_each(|bytes| super::read(&bytes));
        for value in ["1h30m0.5s", "1.5e3Ki", "a in (b, c),!d"] {
            mutants(500, value).for_each(|bytes| super::values(&bytes));
        }
    }
}
