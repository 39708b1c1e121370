//! Fencing, against a real control plane and real agents.

mod automatic;
mod by_hand;
mod config;
mod fixtures;
mod forecast;
mod ipmi;
mod site;
mod volumes;
