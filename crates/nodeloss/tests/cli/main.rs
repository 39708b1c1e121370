//! Tests that run the real binary.

mod build;
mod check;
mod controller;
mod drain;
mod drill;
mod fence;
mod incident;
mod input;
mod judge;
mod knock_on;
mod messy;
mod policy;
mod providers;
mod recordings;
mod rig;
mod rules;
mod run;
mod sandbox;
mod scheduler;
mod sweep;
mod text;
mod triage;
mod under_way;
mod workloads;
