//! Plain scalars as kubectl's YAML 1.1 library resolves them.

/// The JSON for a null, a boolean or a number. `None` for a string.
pub(crate) fn json_literal(plain: &str) -> Option<String> {
    let literal = match plain {
        "" | "~" | "null" | "Null" | "NULL" => "null",
        "y" | "Y" | "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => "true",
        "n" | "N" | "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => {
            "false"
        }
        _ if plain.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) => {
            return number(&plain.replace('_', ""));
        }
        _ => return None,
    };
    Some(literal.to_owned())
}

fn number(text: &str) -> Option<String> {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let sign = if text.starts_with('-') { "-" } else { "" };
    let (radix, digits) = [("0x", 16), ("0X", 16), ("0b", 2), ("0o", 8), ("0", 8), ("", 10)]
        .into_iter()
        .find_map(|(prefix, radix)| Some((radix, unsigned.strip_prefix(prefix)?)))?;
    match u64::from_str_radix(digits, radix) {
        Ok(whole) if !digits.starts_with('+') => Some(format!("{sign}{whole}")),
        _ => text
            .parse::<f64>()
            .ok()
            .filter(|float| float.is_finite())
            .map(|float| float.to_string()),
    }
}
