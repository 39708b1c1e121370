//! Tests that run the real binary.

mod build;
mod check;
mod controller;
mod incident;
mod input;
mod judge;
mod recordings;
mod rig;
mod rules;
mod run;
mod sandbox;
mod scheduler;
mod text;
mod triage;
mod under_way;
mod workloads;
