//! Resource quantities, and the amounts that pods request and nodes offer.

use std::str::FromStr;

use crate::{ParseError, Text};

const NANO: i128 = 1_000_000_000;

/// A Kubernetes quantity, in billionths, rounded up.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Quantity(i128);

impl Quantity {
    /// As the scheduler counts it: CPU in thousandths, all else in units, rounded up.
    pub fn amount_of(self, resource: &str) -> i64 {
        let is_cpu = matches!(resource, "cpu" | "requests.cpu" | "limits.cpu");
        let unit = if is_cpu { NANO / 1000 } else { NANO };
        let amount = self.0.max(0).unsigned_abs().div_ceil(unit.unsigned_abs());
        i64::try_from(amount).unwrap_or(i64::MAX)
    }
}

impl FromStr for Quantity {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        billionths(text.trim())
            .map(Self)
            .ok_or_else(|| ParseError::new(text, "a quantity such as 500m, 2 or 1.5Gi"))
    }
}

fn billionths(text: &str) -> Option<i128> {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let end = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len());
    let (number, suffix) = unsigned.split_at(end);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = [whole, fraction].concat().parse().ok()?;
    let position = |suffixes: &[&str]| suffixes.iter().position(|s| *s == suffix);
    let (twos, tens) = if let Some(step) = position(&["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]) {
        (10 * (step + 1), 0)
    } else if let Some(step) = position(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]) {
        (0, 3 * step as i64 - 9)
    } else {
        (0, i64::from(suffix.strip_prefix(['e', 'E'])?.parse::<i32>().ok()?))
    };
    let tens = tens + 9 - fraction.len() as i64;
    let power = 10_u128.saturating_pow(u32::try_from(tens.unsigned_abs()).ok()?);
    let scaled = digits.saturating_mul(1 << twos);
    let size = if tens < 0 { scaled.div_ceil(power) } else { scaled.saturating_mul(power) };
    let size = i128::try_from(size).unwrap_or(i128::MAX);
    Some(if text.starts_with('-') { -size } else { size })
}

/// Amounts by resource name, in the units of [`Quantity::amount_of`].
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Resources(Vec<(Text, i64)>);

impl Resources {
    pub fn get(&self, name: &str) -> i64 {
        self.iter().find(|(resource, _)| &***resource == name).map_or(0, |(_, amount)| amount)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Text, i64)> {
        self.0.iter().map(|(name, amount)| (name, *amount))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn set(&mut self, name: &Text, amount: i64) {
        match self.0.binary_search_by(|(resource, _)| resource.cmp(name)) {
            Ok(at) => self.0[at].1 = amount,
            Err(at) => self.0.insert(at, (name.clone(), amount)),
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.combine(other, i64::saturating_add);
    }

    /// Only the resources that it has change, and they may end up negative.
    pub fn subtract(&mut self, other: &Self) {
        for (name, amount) in &mut self.0 {
            *amount = amount.saturating_sub(other.get(name));
        }
    }

    /// Takes each amount that `other` states.
    pub fn override_with(&mut self, other: &Self) {
        other.iter().for_each(|(name, amount)| self.set(name, amount));
    }

    /// Takes the larger amount of each resource.
    pub fn raise_to(&mut self, other: &Self) {
        self.combine(other, i64::max);
    }

    fn combine(&mut self, other: &Self, combined: fn(i64, i64) -> i64) {
        for (name, amount) in other.iter() {
            match self.0.iter_mut().find(|(own, _)| own == name) {
                Some((_, own)) => *own = combined(*own, amount),
                None => self.set(name, combined(0, amount)),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn amount(text: &str, resource: &str) -> i64 {
        text.parse::<Quantity>().unwrap().amount_of(resource)
    }

    #[test]
    fn every_spelling_gives_the_schedulers_amount() {
        for (text, millis) in [("2", 2000), ("250m", 250), (".5", 500), ("1e-3", 1), ("1n", 1)] {
            assert_eq!(amount(text, "cpu"), millis, "{text}");
        }
        let memory = [
            ("1.5Gi", 3 << 29),
            ("129M", 129_000_000),
            ("129E6", 129_000_000),
            ("1E", 1_000_000_000_000_000_000),
            ("+1k", 1000),
            ("1500m", 2),
            ("1e999", i64::MAX),
            ("1e-999", 1),
        ];
        for (text, bytes) in memory {
            assert_eq!(amount(text, "memory"), bytes, "{text}");
        }
    }

    #[test]
    fn refuses_what_the_api_server_refuses() {
        for text in ["", "Gi", "1GB", "1K", "1.2.3", "1 Gi", "1e", "0x10", "--1"] {
            assert!(text.parse::<Quantity>().is_err(), "{text}");
        }
    }
}
