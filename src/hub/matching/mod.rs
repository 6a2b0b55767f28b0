//! Finding the golden records that an entity matches, as they are when its turn comes.
//!
//! A rule is a few *clauses*, and a clause's exact parts give a *key*. All that share a key form a *block*. The
//! *members* of a block are the fetched records and the entities, because a record that an entity creates or changes
//! nearly always looks, to a clause, just like that entity.
//!
//! So every entity is compared with the earlier members of its block ahead of time, in parallel. When its turn comes,
//! a hit on a member counts if a live record *sits* there: has exactly that member's values. A record whose values
//! survivorship has mixed from several members *stands* in its block instead, and is compared then and there.

mod blocks;
mod expression;
mod groups;
mod lineup;
mod matcher;
mod roster;
mod rules;
mod speculate;
mod term;
mod way;

pub(super) use blocks::Blocks;
pub(super) use expression::evaluate;
pub(super) use matcher::{Finding, Matcher};
pub(super) use rules::{Clause, Rules};
