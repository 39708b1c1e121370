//! Rescue: in forecasts, and by the controller.

#[cfg(target_os = "linux")]
mod controller;
mod forecast;
