//! The one integration-test binary.

mod fill;
mod formats;
mod hub;
mod life_cycle;
mod mistakes;
mod once;
mod project;
mod reading;
mod retail;
mod stages;
