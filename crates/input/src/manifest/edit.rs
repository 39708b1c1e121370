//! Changes to an object, by what they mean. `splice` makes the same changes to text.

use serde_json::Value;

use super::Field;
use super::field::Step;

#[derive(Debug, Clone, PartialEq)]
pub enum Edit {
    /// Adds or replaces a key, and makes the mappings above it.
    Set(Field, Value),
    /// Gives a key another name.
    Rename(Field, String),
    /// Takes out a key or an item.
    Remove(Field),
    /// Makes the list if there is none.
    Insert { list: Field, at: usize, value: Value },
    /// Moves an item towards the front.
    Raise { list: Field, from: usize, to: usize },
}

impl Edit {
    /// `None` if the object has another shape than the edit expects.
    pub fn apply(&self, root: &mut Value) -> Option<()> {
        match self {
            Self::Set(field, value) => *field.reach(root)? = value.clone(),
            Self::Rename(field, name) => {
                let value = take(field, root)?;
                *field.parent().key(name).reach(root)? = value;
            }
            Self::Remove(field) => drop(take(field, root)?),
            Self::Insert { list, at, value } => {
                let list = list.reach(root)?;
                if list.is_null() {
                    *list = Value::Array(Vec::new());
                }
                list.as_array_mut().filter(|items| *at <= items.len())?.insert(*at, value.clone());
            }
            Self::Raise { list, from, to } => {
                list.reach(root)?.as_array_mut()?.get_mut(*to..=*from)?.rotate_right(1);
            }
        }
        Some(())
    }

    /// The value that changes.
    pub fn field(&self) -> &Field {
        match self {
            Self::Set(field, _) | Self::Rename(field, _) | Self::Remove(field) => field,
            Self::Insert { list, .. } | Self::Raise { list, .. } => list,
        }
    }

    /// The mapping or list that changes.
    pub(super) fn container(&self) -> Field {
        match self {
            Self::Set(field, _) | Self::Rename(field, _) | Self::Remove(field) => field.parent(),
            Self::Insert { list, .. } | Self::Raise { list, .. } => list.clone(),
        }
    }
}

fn take(field: &Field, root: &mut Value) -> Option<Value> {
    match (field.parent().reach(root)?, field.0.last()?) {
        (Value::Object(entries), Step::Key(key)) => entries.remove(key),
        (Value::Array(items), Step::Item(at)) if *at < items.len() => Some(items.remove(*at)),
        _ => None,
    }
}
