//! `nodeloss drill`.

mod real;
mod sandboxed;
mod text;

use std::fs::{self, File};
use std::process::{Child, Command, Stdio};

use nodeloss_sandbox::signal;
use serde_json::Value;
use tempfile::NamedTempFile;

use crate::rig::pause;
use crate::run::{Ran, command, run};

/// A drill under way. Dropping it interrupts it, so that it stops what it started.
struct Drilling {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Drilling {
    fn start(command: &mut Command) -> Self {
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        let [out, err] = [&stdout, &stderr].map(|file| File::create(file).unwrap());
        Self {
            child: command.stdin(Stdio::piped()).stdout(out).stderr(err).spawn().unwrap(),
            stdout,
            stderr,
        }
    }

    fn log(&self) -> String {
        fs::read_to_string(&self.stderr).unwrap()
    }

    /// A drill ends by itself, so this does too.
    #[track_caller]
    fn wait_for(&mut self, text: &str) {
        while self.child.try_wait().unwrap().is_none() && !self.log().contains(text) {
            pause(0.05);
        }
        assert!(self.log().contains(text), "expected {text:?} in {}", self.log());
    }

    fn signal(&self, name: &str) {
        signal(self.child.id(), name).unwrap();
    }

    fn finish(mut self) -> Ran {
        let code = self.child.wait().unwrap().code();
        Ran { code, stdout: fs::read_to_string(&self.stdout).unwrap(), stderr: self.log() }
    }
}

impl Drop for Drilling {
    fn drop(&mut self) {
        if matches!(self.child.try_wait(), Ok(None)) {
            let _ = signal(self.child.id(), "TERM").map(|()| self.child.wait());
        }
    }
}

#[track_caller]
fn report(ran: &Ran, code: i32) -> Value {
    assert_eq!(ran.code, Some(code), "{}\n{}", ran.stderr, ran.stdout);
    serde_json::from_str(&ran.stdout).unwrap()
}

#[track_caller]
fn workload<'a>(run: &'a Value, name: &str) -> &'a Value {
    run["workloads"]
        .as_array()
        .unwrap()
        .iter()
        .find(|workload| workload["name"] == name)
        .expect(name)
}

/// Each step's kind and object.
fn steps(run: &Value) -> Vec<String> {
    let step = |step: &Value| {
        format!("{} {}", step["kind"].as_str().unwrap(), step["object"].as_str().unwrap())
    };
    run["steps"].as_array().unwrap().iter().map(step).collect()
}

#[track_caller]
fn assert_inside_forecast(run: &Value) {
    let outside = |row: &&Value| row["result"] != "inside" && row["insideForecast"] != true;
    let all = ["steps", "workloads"].into_iter().flat_map(|field| run[field].as_array().unwrap());
    assert_eq!(all.filter(outside).collect::<Vec<_>>(), [&Value::Null; 0]);
    assert_eq!((&run["ending"], &run["insideForecast"]), (&"completed".into(), &true.into()));
}

#[test]
fn what_cannot_be_drilled_is_refused_before_anything_starts() {
    let refusals = [
        ("a-1", "say where"),
        ("--stop x --start y", "name the node"),
        ("a-1 --stop x", "--start"),
        ("a-1 --stop x --start=", "it is empty"),
        ("a-1 --stop x --start y --demo", "cannot be used with"),
        ("a-1 --stop x --start y --sandbox", "cannot be used with"),
        ("a-1 --stop x --start y --node a-2", "takes one node"),
        ("a-1 --stop x --start y --failure terminated", "does not return"),
        ("a-1 --stop x --start y --probe ftp://localhost/", "http:// or https://"),
        ("a-1 --stop x --start y", "cannot read the live cluster"),
        ("--sandbox --demo a-9", "no node \"a-9\""),
        ("--sandbox --demo --speed 100", "the fastest that works is --speed 16"),
        ("--sandbox --demo --controllers=*,-nodelifecycle", "nothing would happen"),
        ("--sandbox --demo", "micromamba create"),
    ];
    for (arguments, cause) in refusals {
        run(command().arg("drill").args(arguments.split(' ')), b"").refuses(cause);
    }
}
