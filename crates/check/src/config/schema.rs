//! The published schema of `.nodeloss.yaml`.

use std::borrow::Cow;

use nodeloss_model::OwnerKind;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use super::{Config, FORMAT, FailOn};
use crate::{RULES, Severity};

impl JsonSchema for Config {
    fn schema_name() -> Cow<'static, str> {
        "Config".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let rule = json_schema!({"enum": Vec::from_iter(RULES.iter().map(|rule| rule.id))});
        let for_some = json_schema!({
            "type": "object",
            "properties": {
                "rule": rule,
                "objects": {"type": "array", "items": {"type": "string"}, "minItems": 1},
                "reason": {"type": "string"},
            },
            "required": ["rule"],
            "anyOf": [{"required": ["objects"]}, {"required": ["reason"]}],
            "additionalProperties": false,
        });
        json_schema!({
            "description": "A repository's settings for `nodeloss check`, and its own kinds of owner for every command.",
            "type": "object",
            "properties": {
                "version": {"const": FORMAT},
                "fail-on": {"description": "The least severity that fails a check.", "enum": FailOn::NAMES},
                "max-recovery": {"description": "A Go duration, such as 2m.", "type": "string"},
                "ignore": {"type": ["array", "null"], "items": {"anyOf": [rule, for_some]}},
                "severity": {
                    "description": "By rule, in place of its own.",
                    "type": ["object", "null"],
                    "propertyNames": rule,
                    "additionalProperties": {"enum": Severity::ALL.map(Severity::name)},
                },
                "owners": {"type": ["array", "null"], "items": generator.subschema_for::<OwnerKind>()},
            },
            "additionalProperties": false,
        })
    }
}
