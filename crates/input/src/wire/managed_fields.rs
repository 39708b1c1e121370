//! Who last wrote which of an object's fields, and when.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Or, Stamp, Word};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ManagedFieldsEntry {
    pub manager: Or<Word>,
    pub time: Stamp,
    fields_v1: Option<Box<RawValue>>,
}

impl ManagedFieldsEntry {
    /// `path` is a JSON pointer into `fieldsV1`, such as `/f:spec/f:taints`.
    pub fn owns(&self, path: &str) -> bool {
        let last_key = path.rsplit('/').next().unwrap_or(path);
        // Most entries lack the key altogether, and need not be decoded.
        let fields = self.fields_v1.as_ref().filter(|fields| fields.get().contains(last_key));
        let fields = fields.and_then(|it| serde_json::from_str::<serde_json::Value>(it.get()).ok());
        fields.is_some_and(|fields| fields.pointer(path).is_some())
    }
}
