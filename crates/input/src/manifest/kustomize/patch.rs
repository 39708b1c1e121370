//! The fields that a kustomization's patches and replacements set or read, by their target.
//!
//! In doubt a patch is taken to apply: a target's labels and namespace are not compared, since other
//! overlays change them.

use std::collections::BTreeMap;

use regex::Regex;
use serde_json::Value;

use crate::manifest::Field;
use crate::manifest::field::Step;

/// A field, down to its first list. Most of a pod's lists are replaced whole, or indexed by position.
#[derive(Debug, Clone)]
pub struct PatchedField {
    keys: Vec<String>,
    /// The file that the patch is written in.
    pub source: String,
}

impl PatchedField {
    /// Whether either holds the other, or both are in one list.
    pub fn overlaps(&self, field: &Field) -> bool {
        let keys = field.0.iter().map_while(|step| match step {
            Step::Key(key) => Some(key),
            Step::Item(_) => None,
        });
        keys.zip(&self.keys).all(|(key, patched)| key == patched)
    }

    pub(super) fn is_name(&self) -> bool {
        self.keys == ["metadata", "name"]
    }
}

struct Patch {
    /// `None` for any kind.
    kind: Option<String>,
    fields: Vec<PatchedField>,
}

#[derive(Default)]
pub(super) struct Patches {
    by_name: BTreeMap<String, Vec<Patch>>,
    /// A target's name is a regular expression. `None` for any name.
    by_pattern: Vec<(Option<Regex>, Patch)>,
}

impl Patches {
    /// For an object that has had these names, or `None` if a patch has renamed it.
    pub fn fields_of<'a>(&'a self, kind: &str, names: Option<&[String]>) -> Vec<&'a PatchedField> {
        let named: Vec<&Vec<Patch>> = match names {
            Some(names) => names.iter().filter_map(|name| self.by_name.get(name)).collect(),
            None => self.by_name.values().collect(),
        };
        let matching = self.by_pattern.iter().filter(|(pattern, _)| {
            let both = pattern.as_ref().zip(names);
            both.is_none_or(|(pattern, names)| names.iter().any(|name| pattern.is_match(name)))
        });
        let patches = named.into_iter().flatten().chain(matching.map(|(_, patch)| patch));
        let patches =
            patches.filter(|patch| patch.kind.as_ref().is_none_or(|wanted| wanted == kind));
        patches.flat_map(|patch| &patch.fields).collect()
    }

    /// A JSON patch, a strategic merge patch, or a List of those. `target` may be null.
    pub fn add(&mut self, patch: &Value, target: &Value, source: &str) {
        items(patch, "items").for_each(|item| self.add(item, target, source));
        let mut fields = Vec::new();
        for operation in patch.as_array().into_iter().flatten() {
            let pointers = ["path", "from"].into_iter().filter_map(|key| text(operation, key));
            fields.extend(pointers.map(|pointer| keys_of(pointer, '/')));
        }
        // It names its target, and sets no name. An object that it deletes needs no care.
        if patch.is_object() && patch["$patch"] != "delete" {
            merged_fields(patch, &mut Vec::new(), &mut fields);
            fields.retain(|keys| keys.first().is_none_or(|key| key == "spec"));
        }
        match target.is_object() {
            true => self.insert(text(target, "kind"), text(target, "name"), fields, source),
            false => {
                self.insert(text(patch, "kind"), text(&patch["metadata"], "name"), fields, source)
            }
        }
    }

    pub fn add_replacement(&mut self, replacement: &Value, source: &str) {
        let from = get(replacement, "source");
        self.add_read(from, text(from, "fieldPath"), source);
        for target in items(replacement, "targets") {
            let paths = items(target, "fieldPaths").filter_map(Value::as_str);
            self.add_paths(get(target, "select"), paths, source);
        }
    }

    pub fn add_var(&mut self, var: &Value, source: &str) {
        self.add_read(get(var, "objref"), text(get(var, "fieldref"), "fieldPath"), source);
    }

    /// To read an object's name is not to rename it.
    fn add_read(&mut self, target: &Value, path: Option<&str>, source: &str) {
        self.add_paths(target, path.filter(|path| path.starts_with("spec")), source);
    }

    fn add_paths<'a>(
        &mut self,
        target: &Value,
        paths: impl IntoIterator<Item = &'a str>,
        source: &str,
    ) {
        let fields = paths.into_iter().map(|path| keys_of(path, '.'));
        self.insert(text(target, "kind"), text(target, "name"), fields.collect(), source);
    }

    fn insert(
        &mut self,
        kind: Option<&str>,
        name: Option<&str>,
        fields: Vec<Vec<String>>,
        source: &str,
    ) {
        let is_plain = |word: &&str| word.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        let fields =
            fields.into_iter().map(|keys| PatchedField { keys, source: source.to_owned() });
        let patch =
            Patch { kind: kind.filter(is_plain).map(str::to_owned), fields: fields.collect() };
        match name.filter(is_plain) {
            Some(name) => self.by_name.entry(name.to_owned()).or_default().push(patch),
            None => {
                let pattern = name.and_then(|name| Regex::new(&format!("^(?:{name})$")).ok());
                self.by_pattern.push((pattern, patch));
            }
        }
    }
}

/// Of `/spec/tolerations/0/key`, `spec.tolerations.[key=a]` or `spec.tolerations[0]`, the first two.
fn keys_of(path: &str, separator: char) -> Vec<String> {
    let keys =
        path.split('[').next().unwrap_or_default().split(separator).filter(|key| !key.is_empty());
    keys.take_while(|key| key.starts_with(char::is_alphabetic)).map(str::to_owned).collect()
}

/// A mapping is merged key by key, unless it has a directive such as `$patch: replace`.
fn merged_fields(patch: &Value, keys: &mut Vec<String>, found: &mut Vec<Vec<String>>) {
    let merged =
        patch.as_object().filter(|entries| !entries.keys().any(|key| key.starts_with('$')));
    let Some(entries) = merged else { return found.push(keys.clone()) };
    for (key, value) in entries {
        keys.push(key.clone());
        merged_fields(value, keys, found);
        keys.pop();
    }
}

/// Go's JSON decoder, and so kustomize, ignores the case of a key.
pub(super) fn get<'a>(mapping: &'a Value, key: &str) -> &'a Value {
    let mut entries = mapping.as_object().into_iter().flatten();
    entries
        .find(|(written, _)| written.eq_ignore_ascii_case(key))
        .map_or(&Value::Null, |(_, value)| value)
}

pub(super) fn text<'a>(mapping: &'a Value, key: &str) -> Option<&'a str> {
    get(mapping, key).as_str().filter(|text| !text.is_empty())
}

pub(super) fn items<'a>(mapping: &'a Value, key: &str) -> std::slice::Iter<'a, Value> {
    get(mapping, key).as_array().map_or(&[][..], Vec::as_slice).iter()
}
