//! `triage` and `certs`. No test reads this machine: each has a host tree and servers of its own.
#![cfg(target_os = "linux")]

mod api;
mod certs;
pub mod host;
pub mod on_node;
mod saved;
mod servers;
mod ssh;

use std::process::Command;

use serde_json::Value;

use crate::run::{Ran, program, run};

/// `arguments` are split at spaces.
fn ask(mut command: Command, arguments: &str) -> Ran {
    run(command.args(arguments.split_whitespace()), b"")
}

/// A report as JSON, with its exit status.
pub struct Report(Value, i32);

impl Report {
    #[track_caller]
    fn of(ran: Ran) -> Self {
        let json = serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{}", ran.stderr));
        Self(json, ran.code.unwrap())
    }

    #[track_caller]
    fn blames(self, cause: &str) -> Self {
        let expected = (Some(cause), i32::from(cause != "healthy"));
        assert_eq!((self.0["cause"].as_str(), self.1), expected, "{:#}", self.0);
        self
    }

    #[track_caller]
    fn has(self, field: &str, text: &str) -> Self {
        assert!(self.0[field].to_string().contains(text), "no {text:?} in {field}: {:#}", self.0);
        self
    }

    /// The checks of a checklist that have this result.
    fn checks(&self, result: &str) -> Vec<&str> {
        let all = self.0["checks"].as_array().unwrap().iter();
        all.filter(|check| check["result"] == result)
            .map(|check| check["check"].as_str().unwrap())
            .collect()
    }
}
