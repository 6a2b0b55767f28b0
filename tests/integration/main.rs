//! The one integration-test binary.

mod project;
mod retail;
mod stages;
