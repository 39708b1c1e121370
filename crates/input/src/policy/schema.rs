//! The parts of a policy's published schema that cannot be derived.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use super::values::{Allowance, LabelSelector, Times};

impl JsonSchema for LabelSelector {
    fn schema_name() -> Cow<'static, str> {
        "LabelSelector".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "minLength": 1})
    }
}

impl JsonSchema for Times {
    fn schema_name() -> Cow<'static, str> {
        "Times".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let time = json_schema!({
            "description": "Whole seconds, or a duration such as 2m.",
            "type": ["integer", "string"],
            "minimum": 0,
            "pattern": "^[0-9.]",
        });
        json_schema!({"anyOf": [time, {
            "type": "object",
            "properties": {"not-ready": time, "unreachable": time},
            "required": ["not-ready", "unreachable"],
            "additionalProperties": false,
        }]})
    }
}

impl JsonSchema for Allowance {
    fn schema_name() -> Cow<'static, str> {
        "Allowance".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({"anyOf": [generator.subschema_for::<Times>(), {"const": "keep"}]})
    }
}
