//! The one integration-test binary.

mod calendars;
mod deliveries;
mod fill;
mod formats;
mod histories;
mod hub;
mod layers;
mod ledger;
mod life_cycle;
mod manual;
mod masks;
mod mistakes;
mod once;
mod outputs;
mod project;
mod quarantine;
mod reading;
mod references;
mod retail;
mod rollback;
mod rules;
mod rules_examples;
mod rules_random;
mod rules_spark;
mod stages;
mod steps;
