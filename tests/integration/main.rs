//! The one integration-test binary.

mod hub;
mod mistakes;
mod once;
mod project;
mod reading;
mod retail;
mod stages;
