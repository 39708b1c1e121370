//! The head of `systemctl status`.

use super::lines::Row;
use super::stamp::{Stamp, full_date};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum State {
    Unknown,
    Stopped,
    /// It exited by itself, once or in a loop.
    Failing,
    /// It has a process, but systemd waits for that to come up or go down.
    Changing,
    Running,
}

#[derive(Debug, Clone)]
pub(crate) struct Unit {
    /// Without `.service`.
    pub name: Option<String>,
    pub state: State,
    pub since: Option<Stamp>,
    /// Whether it starts at boot.
    pub enabled: Option<bool>,
    pub masked: bool,
    pub loaded: Option<Row>,
    pub active: Row,
    /// The lines on how its processes ended.
    pub exits: Vec<Row>,
}

impl Unit {
    /// `None` if `systemctl` failed, or knows no such unit.
    pub fn parse(rows: &[Row]) -> Option<Self> {
        let field = |name: &str| rows.iter().find(|row| row.text.starts_with(name)).cloned();
        let (active, loaded) = (field("Active:")?, field("Loaded:"));
        let load = loaded.as_ref().map_or("", |row| &row.text);
        let mut words = active.text.split_whitespace().skip(1);
        let state = match words.next()?.trim_matches('*') {
            "active" if active.text.contains("(exited)") => State::Stopped,
            "active" | "reloading" => State::Running,
            "activating" if active.text.contains("auto-restart") => State::Failing,
            "activating" | "deactivating" => State::Changing,
            "failed" => State::Failing,
            "inactive" if load.contains("not-found") => return None,
            "inactive" => State::Stopped,
            _ => return None,
        };
        let masked = load.contains("masked");
        let boot = load.split(';').nth(1).and_then(|word| word.split(')').next()).map(str::trim);
        let enabled = match boot {
            _ if masked => Some(false),
            Some("enabled") => Some(true),
            Some("disabled" | "enabled-runtime") => Some(false),
            _ => None,
        };
        let head = rows.iter().take_while(|row| row.number <= active.number);
        let name =
            head.filter_map(|row| pattern!(r"([\w.@-]+)\.service").captures(&row.text)).next();
        let is_exit = |row: &&Row| {
            (row.text.starts_with("Process:") || row.text.starts_with("Main PID:"))
                && row.text.contains("(code=")
        };
        Some(Self {
            name: name.map(|found| found[1].to_owned()),
            state,
            since: active.text.split_once(" since ").and_then(|(_, date)| full_date(date)),
            enabled,
            masked,
            exits: rows.iter().filter(is_exit).cloned().collect(),
            loaded,
            active,
        })
    }
}
