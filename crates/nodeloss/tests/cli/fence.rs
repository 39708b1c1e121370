//! Fencing, against a real control plane and real agents.

mod automatic;
mod by_hand;
mod check;
mod config;
mod fixtures;
mod forecast;
mod interruptions;
mod ipmi;
mod redfish;
mod restarts;
mod site;
mod virsh;
mod volumes;
