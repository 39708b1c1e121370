//! Finds the Services or the budgets that select some pods, without trying each one in a namespace.

use std::collections::{BTreeSet, HashMap};

use nodeloss_model::{Labels, Name, Operator, Requirement, Selector};

/// A namespace, with a label's key and value unless the selector requires none.
type Key<'a> = (&'a str, Option<(&'a str, &'a str)>);

/// Each selector is filed under the rarest label that it requires.
pub(crate) struct SelectorIndex<'a>(HashMap<Key<'a>, Vec<(&'a Name, &'a Selector)>>);

impl<'a> SelectorIndex<'a> {
    pub fn new(all: impl Iterator<Item = (&'a Name, &'a Option<Selector>)>) -> Self {
        let all: Vec<_> =
            all.filter_map(|(name, selector)| Some((name, selector.as_ref()?))).collect();
        let choices = |name: &'a Name, selector: &'a Selector| {
            let required =
                selector.0.iter().filter(|requirement| requirement.operator == Operator::In);
            required.map(move |Requirement { key, values, .. }| -> Vec<Key<'a>> {
                values.iter().map(|value| (&*name.namespace, Some((&**key, &**value)))).collect()
            })
        };
        let mut uses: HashMap<Key<'a>, usize> = HashMap::new();
        for key in all.iter().flat_map(|&(name, selector)| choices(name, selector)).flatten() {
            *uses.entry(key).or_default() += 1;
        }
        let mut index: HashMap<_, Vec<_>> = HashMap::new();
        for (name, selector) in all {
            let rarest = choices(name, selector)
                .min_by_key(|keys| keys.iter().map(|key| uses[key]).sum::<usize>());
            for key in rarest.unwrap_or_else(|| vec![(&*name.namespace, None)]) {
                index.entry(key).or_default().push((name, selector));
            }
        }
        Self(index)
    }

    /// Those that select any of these sets of labels, in order.
    pub fn selecting(
        &self,
        namespace: &'a str,
        sets: impl Iterator<Item = &'a Labels>,
    ) -> Vec<&'a Name> {
        let mut found = BTreeSet::new();
        for labels in sets {
            let keys = labels.iter().map(|(key, value)| Some((&**key, &**value))).chain([None]);
            let filed = keys.filter_map(|label| self.0.get(&(namespace, label))).flatten();
            found.extend(
                filed.filter(|(_, selector)| selector.matches(labels)).map(|(name, _)| *name),
            );
        }
        found.into_iter().collect()
    }
}
