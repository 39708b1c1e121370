//! What a page shows, whichever report it is of.

use std::collections::BTreeMap;

use askama::Template;
use nodeloss_forecast::Verdict;

use super::axis::{Axis, Chart, Mark};
use crate::document::Block;
use crate::review::BEFORE_AND_AFTER;

/// The rows of a table that show at first. The rest wait for a filter, a sort or a button.
const FIRST_ROWS: usize = 100;
/// Up to this many nodes are drawn with their names.
const NAMED_NODES: usize = 80;

#[derive(Default, Template)]
#[template(path = "page.html", whitespace = "minimize")]
pub(super) struct Page {
    pub title: &'static str,
    /// What it is of, and when.
    pub subtitle: String,
    pub headline: String,
    /// The sentences that follow the headline.
    pub lead: Vec<String>,
    pub warnings: Vec<String>,
    /// Text to read before the charts.
    pub blocks: Vec<Block>,
    pub chart: Option<Chart>,
    pub map: Map,
    pub tables: Vec<Table>,
    /// Each is folded under its title.
    pub folded: Vec<Table>,
    pub notes: Vec<String>,
}

impl Page {
    const STYLE: &str = include_str!("../../templates/page.css");
    const SCRIPT: &str = include_str!("../../templates/page.js");
}

/// A class in the style sheet, and what it stands for.
pub(super) type Key = (&'static str, &'static str);

/// The worst first.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Harm {
    Lasting,
    Unknown,
    Down,
    Degraded,
    Harmless,
    #[default]
    Untouched,
}

impl Harm {
    pub fn class(&self) -> &'static str {
        match self {
            Self::Lasting => "lasting",
            Self::Unknown => "unknown",
            Self::Down => "down",
            Self::Degraded => "degraded",
            Self::Harmless => "harmless",
            Self::Untouched => "untouched",
        }
    }

    /// And in words.
    pub fn of(verdict: Verdict) -> (Self, &'static str) {
        match verdict {
            Verdict::NeverRecovers => (Self::Lasting, "never recovers"),
            Verdict::MayNotRecover => (Self::Lasting, "may never recover"),
            Verdict::Unknown => (Self::Unknown, "cannot be judged"),
            Verdict::Down => (Self::Down, "down"),
            Verdict::Degraded => (Self::Degraded, "degraded"),
            Verdict::PerNode => (Self::Harmless, "goes with its node"),
            Verdict::Unharmed => (Self::Harmless, "unharmed"),
        }
    }

    pub const KEYS: [Key; 5] = [
        ("lasting", "something may never recover"),
        ("unknown", "cannot be judged"),
        ("down", "something is down for a time"),
        ("degraded", "degraded"),
        ("harmless", "no harm"),
    ];
}

#[derive(Default)]
pub(super) struct Map {
    pub title: String,
    pub zones: BTreeMap<String, Vec<Tile>>,
    pub keys: Vec<Key>,
}

pub(super) struct Tile {
    /// Empty for a node that the evidence only counts.
    pub name: String,
    pub harm: Harm,
    pub words: &'static str,
}

impl Map {
    /// The worst first in each zone, with only the keys that are used.
    pub fn new(title: &str, tiles: impl Iterator<Item = (String, Tile)>, keys: &[Key]) -> Self {
        let mut zones: BTreeMap<String, Vec<Tile>> = BTreeMap::new();
        tiles.for_each(|(zone, tile)| zones.entry(zone).or_default().push(tile));
        zones.values_mut().for_each(|tiles| tiles.sort_by_key(|tile| tile.harm));
        let is_used = |key: &&Key| zones.values().flatten().any(|tile| tile.harm.class() == key.0);
        Self {
            title: title.to_owned(),
            keys: keys.iter().filter(is_used).copied().collect(),
            zones,
        }
    }

    fn shows_names(&self) -> bool {
        self.zones.values().map(Vec::len).sum::<usize>() <= NAMED_NODES
    }
}

#[derive(Default)]
pub(super) struct Table {
    pub title: String,
    pub columns: Vec<&'static str>,
    pub rows: Vec<Row>,
    /// For a last column of lanes.
    pub axis: Option<Axis>,
    pub keys: Vec<Key>,
}

#[derive(Default)]
pub(super) struct Row {
    pub harm: Harm,
    pub cells: Vec<Cell>,
    pub lane: Vec<Mark>,
    /// Below the lane.
    pub remark: String,
    /// More that the filter looks in, such as its nodes.
    pub tags: String,
}

pub(super) struct Cell {
    pub text: String,
    /// What it is sorted by, in place of its text.
    pub rank: Option<i64>,
}

impl Cell {
    pub fn text(text: impl ToString) -> Self {
        Self { text: text.to_string(), rank: None }
    }

    pub fn ranked(text: impl ToString, rank: i64) -> Self {
        // A script's numbers are exact up to 2^53.
        Self { text: text.to_string(), rank: Some(rank.min(1 << 52)) }
    }

    pub fn count(number: usize) -> Self {
        Self::ranked(number, number as i64)
    }
}

impl Table {
    pub fn new(title: &str, columns: &[&'static str], rows: impl Iterator<Item = Row>) -> Self {
        Self {
            title: title.to_owned(),
            columns: columns.to_vec(),
            rows: rows.collect(),
            ..Self::default()
        }
    }

    /// A row that is `true` stands out.
    pub fn marked(title: &str, columns: &[&'static str], rows: Vec<(Vec<String>, bool)>) -> Self {
        let harm = |stands_out| if stands_out { Harm::Down } else { Harm::Untouched };
        let row = |(cells, stands_out)| Row { harm: harm(stands_out), ..Row::plain(cells) };
        Self::new(title, columns, rows.into_iter().map(row))
    }

    pub fn before_and_after(rows: Vec<(Vec<String>, bool)>) -> Self {
        Self::marked(BEFORE_AND_AFTER, &["Workload", "Before", "After"], rows)
    }

    /// With only the keys that are used.
    pub fn with_lanes(self, axis: Axis, keys: &[Key]) -> Self {
        let marks = || self.rows.iter().flat_map(|row| &row.lane);
        let is_used = |key: &&Key| marks().any(|mark| mark.class == key.0);
        Self { axis: Some(axis), keys: keys.iter().filter(is_used).copied().collect(), ..self }
    }

    const FIRST_ROWS: usize = FIRST_ROWS;
}

impl Row {
    pub fn plain(cells: impl IntoIterator<Item = String>) -> Self {
        Self { cells: cells.into_iter().map(Cell::text).collect(), ..Self::default() }
    }
}
