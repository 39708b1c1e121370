//! Seconds as people read them.

use nodeloss_forecast::{Lasting, Range};

/// `40s`, `5m55`, `1h38m20`.
pub(crate) fn time(seconds: i64) -> String {
    let (hours, minutes, rest) = (seconds / 3600, seconds / 60 % 60, seconds % 60);
    match (hours, minutes) {
        (0, 0) => format!("{rest}s"),
        (0, _) => format!("{minutes}m{rest:02}"),
        _ => format!("{hours}h{minutes:02}m{rest:02}"),
    }
}

pub(crate) fn window(Range(earliest, latest): Range<i64>) -> String {
    if earliest == latest { time(earliest) } else { format!("{}-{}", time(earliest), time(latest)) }
}

/// `endless` is the word for what never ends.
pub(crate) fn lasting(lasting: Lasting, endless: &str) -> String {
    match lasting {
        Lasting(Some(least), Some(most)) => window(Range(least, most)),
        Lasting(Some(0), None) => format!("perhaps {endless}"),
        Lasting(Some(least), None) => format!("{} or {endless}", time(least)),
        Lasting(None, _) => endless.to_owned(),
    }
}

/// `for about 6m`, or `for up to 40m` where the range is wide.
pub(crate) fn roughly(Range(least, most): Range<i64>) -> String {
    let minutes = (most + 30) / 60;
    let length = match minutes {
        _ if most < 90 => format!("{most}s"),
        ..90 => format!("{minutes}m"),
        _ => format!("{}h{:02}m", minutes / 60, minutes % 60),
    };
    format!("for {} {length}", if least * 5 >= most * 4 { "about" } else { "up to" })
}

pub(crate) fn amount(Range(least, most): Range<usize>) -> String {
    if least == most { least.to_string() } else { format!("{least}-{most}") }
}
