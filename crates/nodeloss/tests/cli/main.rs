//! Tests that run the real binary.

mod build;
mod controller;
mod input;
mod judge;
mod recordings;
mod rig;
mod rules;
mod run;
mod sandbox;
mod scheduler;
mod text;
mod under_way;
mod workloads;
