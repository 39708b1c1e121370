//! Tells what kind of object an item is, mostly from its first few bytes.

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::Piece;
use crate::error::Flaw;
use crate::json::Cursor;
use crate::wire::{Or, Word};

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct TypeMeta {
    pub api_version: Or<Word>,
    pub kind: Or<Word>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Shape {
    spec: Or<KindMarkers>,
    status: Or<KindMarkers>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct KindMarkers {
    containers: Option<IgnoredAny>,
    node_info: Option<IgnoredAny>,
}

impl TypeMeta {
    /// Its own, or else that of its list's items. `list` is `None` outside a list.
    pub fn of(item: Piece<'_>, list: Option<&Self>) -> Result<Self, Flaw> {
        let typed = list.filter(|list| !list.kind.is_empty());
        let stated = match (leading(item.json), typed) {
            (Some(stated), _) => stated,
            // As an API server writes the items of a list.
            (None, Some(list)) if item.json.starts_with(b"{\"metadata\":") => list.clone(),
            (None, _) => item.parse()?,
        };
        Ok(match (typed, list) {
            (Some(list), _) if stated.kind.is_empty() => list.clone(),
            (None, Some(_)) if stated.kind.is_empty() => Self::by_shape(item),
            _ => stated,
        })
    }

    /// `PodList` holds `Pod`. A plain `List` gives no kind.
    pub fn of_items(self) -> Self {
        Self { kind: Or(self.kind.strip_suffix("List").unwrap_or_default().into()), ..self }
    }

    /// For the two kinds that no forecast can do without, and that make up most of a dump.
    fn by_shape(item: Piece<'_>) -> Self {
        let Shape { spec, status } = item.parse().unwrap_or_default();
        let kind = spec.containers.map(|_| "Pod").or(status.node_info.map(|_| "Node"));
        Self { kind: Or(kind.unwrap_or_default().into()), ..Self::default() }
    }
}

/// Where the first two fields are the version and the kind, as kubectl and the API write them.
fn leading(json: &[u8]) -> Option<TypeMeta> {
    let mut cursor = Cursor(json);
    let mut field = |mark| Some((cursor.key_after(mark)?, str::from_utf8(cursor.string()?).ok()?));
    match [field(b'{')?, field(b',')?] {
        [(b"apiVersion", version), (b"kind", kind)]
        | [(b"kind", kind), (b"apiVersion", version)] => {
            Some(TypeMeta { api_version: Or(version.into()), kind: Or(kind.into()) })
        }
        _ => None,
    }
}
