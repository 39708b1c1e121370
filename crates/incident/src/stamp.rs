//! Instants, as JSON and as people read them.

use jiff::Timestamp;
use nodeloss_model::{Span, Time};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// An instant that is stored as RFC 3339, and shown as a time of day in UTC.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct Stamp(#[cfg_attr(feature = "schemas", schemars(with = "Timestamp"))] pub Time);

/// The earliest and the latest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct Window(pub Stamp, pub Stamp);

impl Stamp {
    /// Cut to the second, as the API keeps most times.
    pub fn whole(time: Time) -> Self {
        Self(Time::secs(time.0.div_euclid(1000)))
    }

    fn timestamp(self) -> Timestamp {
        let edge = if self.0 < Time::ZERO { Timestamp::UNIX_EPOCH } else { Timestamp::MAX };
        Timestamp::from_millisecond(self.0.0).unwrap_or(edge)
    }

    pub fn dated(self) -> String {
        self.timestamp().strftime("%F %T UTC").to_string()
    }

    /// `20260105T100000123Z`, to the millisecond.
    pub(crate) fn compact(self) -> String {
        self.timestamp().strftime("%Y%m%dT%H%M%S%3fZ").to_string()
    }

    /// With its date only if that is far from `now`.
    pub fn near(self, now: Time) -> String {
        let is_far = (self.0 - now).max(now - self.0) > Span::secs(12 * 3600);
        self.timestamp().strftime(if is_far { "%F %T" } else { "%T" }).to_string()
    }
}

impl std::fmt::Display for Stamp {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.timestamp().strftime("%T"))
    }
}

impl Window {
    pub fn new(earliest: Time, latest: Time) -> Self {
        Self(Stamp::whole(earliest), Stamp::whole(latest.max(earliest)))
    }

    pub fn after(time: Time, (least, most): (Span, Span)) -> Self {
        Self::new(time + least, time + most)
    }
}

impl std::fmt::Display for Window {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.0 == self.1 { self.0.fmt(f) } else { write!(f, "{}-{}", self.0, self.1) }
    }
}

impl Serialize for Stamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.timestamp().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Stamp {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Timestamp::deserialize(deserializer).map(|stamp| Self(Time(stamp.as_millisecond())))
    }
}

/// To the second, or to the minute from an hour on, or to the day from three days on.
pub fn about(span: Span) -> String {
    match span.0.max(0) / 1000 {
        seconds @ ..3600 => Span::secs(seconds).to_string(),
        seconds @ ..259_200 => Span::secs(seconds / 60 * 60).to_string(),
        seconds => format!("{}d", seconds / 86_400),
    }
}
