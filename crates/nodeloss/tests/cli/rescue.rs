//! Rescue: in forecasts, and by the controller.

mod forecast;
