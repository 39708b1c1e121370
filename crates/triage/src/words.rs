//! Amounts as people read them.

pub(crate) const MINUTE: i64 = 60;
pub(crate) const HOUR: i64 = 60 * MINUTE;
pub(crate) const DAY: i64 = 24 * HOUR;
pub(crate) const YEAR: i64 = 365 * DAY;
pub(crate) const MIB: f64 = 1024.0 * 1024.0;

/// The length of some seconds, in one unit and rounded down: `40s`, `5m`, `23d`.
pub fn roughly(seconds: i64) -> String {
    let seconds = seconds.saturating_abs();
    let units = [(YEAR, "y"), (DAY, "d"), (HOUR, "h"), (MINUTE, "m")];
    let (size, unit) = units.into_iter().find(|(size, _)| seconds >= 2 * size).unwrap_or((1, "s"));
    format!("{}{unit}", seconds / size)
}

/// As `df -h` would print it.
pub(crate) fn size(bytes: f64) -> String {
    let units = [(4, "T"), (3, "G"), (2, "M"), (1, "K")].map(|(n, unit)| (1024_f64.powi(n), unit));
    match units.into_iter().find(|(size, _)| bytes >= *size) {
        Some((size, unit)) => format!("{:.1}{unit}", bytes / size),
        None => format!("{bytes:.0}"),
    }
}

/// `a, b, c and 4 more`.
pub(crate) fn some_of(names: &[impl AsRef<str>]) -> String {
    const SHOWN: usize = 4;
    let shown = names.iter().take(SHOWN).map(AsRef::as_ref).collect::<Vec<_>>().join(", ");
    match names.len().saturating_sub(SHOWN) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
