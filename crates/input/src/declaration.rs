//! What a leading controller publishes on its Lease, so that forecasts can count on it.

use std::collections::BTreeMap;

use nodeloss_model::{FenceRules, FencedNodes, NamePattern, Selector, Span};
use serde::{Deserialize, Serialize};

use crate::fence_config::FenceConfig;

const FORMAT: u32 = 1;
/// In bytes. Larger rules are left out, and forecasts then count a fence only as possible.
const LARGEST_RULES: usize = 64 << 10;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Declaration {
    version: u32,
    /// `replace`, `yielded` while it stands aside for the built-in controllers, `fencing` or `rescue`.
    mode: String,
    settings: BTreeMap<String, String>,
    /// It holds nothing of the methods, which name machines and credentials.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    fencing: Option<Fencing>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Fencing {
    after: String,
    max_down_percent: u32,
    max_fenced: usize,
    /// The names and the selector of each entry, as the configuration has them.
    nodes: Vec<Entry>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Entry {
    names: Vec<String>,
    selector: Option<String>,
}

impl Declaration {
    pub const ANNOTATION: &str = "nodeloss.io/controller";

    pub fn new(acting: bool, settings: BTreeMap<String, String>) -> Self {
        let mode = if acting { "replace" } else { "yielded" }.to_owned();
        Self { version: FORMAT, mode, settings, fencing: None }
    }

    pub fn rescue() -> Self {
        Self { mode: "rescue".to_owned(), ..Self::new(true, BTreeMap::new()) }
    }

    pub fn fencing(
        config: &FenceConfig,
        after: Span,
        max_down_percent: u32,
        max_fenced: usize,
    ) -> Self {
        // Entries with one selector are joined, since most configurations have an entry for each node.
        let mut by_selector: BTreeMap<(Option<&str>, bool), Vec<String>> = BTreeMap::new();
        for (names, selector) in config.selections() {
            by_selector.entry((selector, names.is_empty())).or_default().extend_from_slice(names);
        }
        let entry = |((selector, _), names): ((Option<&str>, bool), _)| Entry {
            names,
            selector: selector.map(str::to_owned),
        };
        let nodes = by_selector.into_iter().map(entry).collect();
        let fencing = Fencing { after: after.to_string(), max_down_percent, max_fenced, nodes };
        // The Lease is written again every few seconds.
        let fits = serde_json::to_vec(&fencing).is_ok_and(|json| json.len() <= LARGEST_RULES);
        Self {
            version: FORMAT,
            mode: "fencing".to_owned(),
            settings: BTreeMap::new(),
            fencing: fits.then_some(fencing),
        }
    }

    pub(crate) fn parse(json: &str) -> Option<Self> {
        serde_json::from_str(json).ok().filter(|declaration: &Self| declaration.version == FORMAT)
    }

    pub(crate) fn settings_in_force(&self) -> Option<Vec<(String, String)>> {
        (self.mode == "replace" && self.settings.contains_key("rules"))
            .then(|| self.settings.clone().into_iter().collect())
    }

    pub(crate) fn fence_rules(&self) -> Option<FenceRules> {
        let fencing = self.fencing.as_ref()?;
        let entry = |Entry { names, selector }: &Entry| {
            let selector =
                selector.as_deref().map_or(Some(Selector::default()), |text| text.parse().ok())?;
            Some(FencedNodes {
                names: names.iter().map(|name| NamePattern::new(name)).collect(),
                selector,
            })
        };
        Some(FenceRules {
            after: fencing.after.parse().ok()?,
            most_down_percent: fencing.max_down_percent,
            most_fenced: fencing.max_fenced,
            nodes: fencing.nodes.iter().map(entry).collect::<Option<_>>()?,
        })
    }
}
