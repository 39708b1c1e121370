//! Writes a generated cluster as `kubectl get -o json` or `-o yaml` lays it out.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::Value;

use crate::objects::{Mix, THEN};

pub fn write_json(mix: Mix, nodes: usize, out: &mut impl Write) -> io::Result<()> {
    out.write_all(b"{\n    \"apiVersion\": \"v1\",\n    \"items\": [")?;
    let mut separator = "\n";
    mix(nodes, &mut |object| {
        let (mut text, style) =
            (Vec::new(), serde_json::ser::PrettyFormatter::with_indent(b"    "));
        object.serialize(&mut serde_json::Serializer::with_formatter(&mut text, style))?;
        let text = String::from_utf8_lossy(&text).replace('\n', "\n        ");
        write!(out, "{}        {text}", std::mem::replace(&mut separator, ",\n"))
    })?;
    out.write_all(b"\n    ],\n    \"kind\": \"List\"\n}\n")
}

pub fn write_yaml(mix: Mix, nodes: usize, out: &mut impl Write) -> io::Result<()> {
    out.write_all(b"apiVersion: v1\nitems:\n")?;
    mix(nodes, &mut |object| out.write_all(b"- ").and_then(|()| yaml(object, 2, out)))?;
    out.write_all(b"kind: List\n")
}

/// The value's first line is already indented.
fn yaml(value: &Value, column: usize, out: &mut impl Write) -> io::Result<()> {
    let margin = |place: usize| if place == 0 { 0 } else { column };
    match value {
        Value::Object(fields) if !fields.is_empty() => {
            fields.iter().enumerate().try_for_each(|(place, (key, value))| {
                let inner = if value.is_object() { column + 2 } else { column };
                write!(out, "{:1$}{key}:", "", margin(place))?;
                match value.is_array() || value.as_object().is_some_and(|map| !map.is_empty()) {
                    true => write!(out, "\n{:inner$}", ""),
                    false => write!(out, " "),
                }?;
                yaml(value, inner, out)
            })
        }
        Value::Array(items) => items.iter().enumerate().try_for_each(|(place, item)| {
            write!(out, "{:1$}- ", "", margin(place))?;
            yaml(item, column + 2, out)
        }),
        Value::String(text)
            if ![THEN, "True"].contains(&&**text) && text.parse::<f64>().is_err() =>
        {
            writeln!(out, "{text}")
        }
        other => writeln!(out, "{other}"),
    }
}
