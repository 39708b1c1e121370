//! How a call to the runtime ended, be it `crictl`'s or the collector's own.

use super::lines::Row;
use super::signs::{Sign, signs};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reply {
    Answered,
    Refused,
    /// Something answers, but not the CRI.
    LacksCri,
    TimedOut,
}

#[derive(Debug, Clone)]
pub(crate) struct Call {
    pub reply: Reply,
    pub row: Row,
    /// The runtime's own word that the pod network is not ready.
    pub network_not_ready: Option<Row>,
}

/// What `timeout` exits with.
const TIMED_OUT: [&str; 3] = ["exit=124", "exit=137", "exit=143"];

impl Call {
    /// `None` if the call says nothing about the runtime, as without root or without `crictl`.
    pub fn parse(rows: &[Row]) -> Option<Self> {
        let network = rows.iter().find(|row| row.text.starts_with("NetworkReady=false"));
        let call = |reply, row: &Row| Self {
            reply,
            row: row.clone(),
            network_not_ready: network.cloned(),
        };
        let exit = rows.iter().rfind(|row| row.text.starts_with("exit="));
        let table = rows.iter().find(|row| row.text.starts_with("CONTAINER "));
        if let Some(row) = exit.map_or(table, |exit| (exit.text == "exit=0").then_some(exit)) {
            return Some(call(Reply::Answered, row));
        }
        if rows.iter().any(|row| row.text.to_lowercase().contains("permission denied")) {
            return None;
        }
        // crictl may try several sockets, and complain of each that it does not need.
        let complaints = rows.iter().rev().filter(|row| !row.text.contains("level=warn"));
        let failure = |row: &Row| {
            let signs = signs(&format!("RuntimeService: {}", row.text));
            let replies = [
                (Sign::RuntimeLacksCri, Reply::LacksCri),
                (Sign::RuntimeRefuses, Reply::Refused),
                (Sign::RuntimeTimesOut, Reply::TimedOut),
            ];
            let (_, reply) = replies.into_iter().find(|(sign, _)| signs.contains(sign))?;
            Some(call(reply, row))
        };
        let is_missing_tool =
            exit.is_some_and(|exit| ["exit=126", "exit=127"].contains(&&*exit.text));
        let killed = exit.filter(|exit| TIMED_OUT.contains(&&*exit.text));
        let failures: Vec<Self> = complaints.filter_map(failure).collect();
        let lacks_cri = failures.iter().find(|call| call.reply == Reply::LacksCri);
        match killed {
            _ if is_missing_tool => None,
            Some(row) if lacks_cri.is_none() => {
                let told = failures.into_iter().find(|call| call.reply == Reply::TimedOut);
                told.or(Some(call(Reply::TimedOut, row)))
            }
            _ => lacks_cri.or(failures.first()).cloned(),
        }
    }
}
