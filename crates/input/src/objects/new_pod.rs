//! A pod as admission sees it, which may have no name yet.

use nodeloss_model::{Name, Pod};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{Object, pod, pod_spec};
use crate::error::Flaw;
use crate::{Error, Piece};

pub struct NewPod {
    pub pod: Pod,
    /// Without the map, a JSON patch cannot add a key to it.
    pub has_annotations: bool,
}

#[derive(Deserialize)]
struct Outline {
    metadata: Metadata,
}

#[derive(Deserialize)]
struct Metadata {
    annotations: Option<IgnoredAny>,
}

impl NewPod {
    pub fn parse(namespace: &str, json: &[u8]) -> Result<Self, Error> {
        let read = || {
            let piece = Piece { json, line: 1 };
            let object: Object<pod_spec::Spec, pod::Status> = piece.parse()?;
            let (given, prefix) = (&object.metadata.name, &object.metadata.generate_name);
            let name = Name::new(namespace, if given.is_empty() { prefix } else { given });
            Ok(Self {
                pod: object.into_model(name).0,
                has_annotations: piece.parse::<Outline>()?.metadata.annotations.is_some(),
            })
        };
        read().map_err(|flaw: Flaw| flaw.in_file("Pod"))
    }
}
