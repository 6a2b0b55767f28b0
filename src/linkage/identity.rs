//! The pairs that a steward should see whatever was learned.
//!
//! Learning takes a pattern that is common and unlike the plain duplicates for one of strangers or relatives. So it
//! misses duplicates where most have moved, or hold only an email address. The shapes of the fields alone show those.

use serde::{Deserialize, Serialize};

use super::character::{is_address, is_date, is_identifier, is_unique_text};
use super::column::Profile;
use super::level::Level;
use super::outcome::{CONFLICT, outcome};

/// A value that more records hold identifies nothing.
const MOST_HOLDERS: f32 = 4.0;

/// What a field can say of which thing a record is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Role {
    UniqueText,
    Identifier,
    Date,
    Address,
    Other,
}

impl Role {
    pub(super) fn of(profile: &Profile) -> Self {
        match profile {
            _ if is_unique_text(profile) => Self::UniqueText,
            _ if is_identifier(profile) => Self::Identifier,
            _ if is_date(profile) => Self::Date,
            _ if is_address(profile) => Self::Address,
            _ => Self::Other,
        }
    }
}

/// Whether two records share a rare identifying value, and conflict in nothing that a move would not explain.
pub(super) fn is_shared(roles: &[Role], level: impl Fn(usize) -> Level) -> bool {
    let levels = |role: Role| (0..roles.len()).filter(move |field| roles[*field] == role).map(&level);
    let shares = |role| levels(role).any(|level| level.is_equal() && level.holders() <= MOST_HOLDERS);
    let is_conflict = |level: Level| outcome(level) == Some(CONFLICT);
    let conflicts = |role| levels(role).any(is_conflict);
    if !(0..roles.len()).map(&level).any(is_conflict) {
        return shares(Role::UniqueText) || shares(Role::Identifier);
    }
    // A town and a telephone number may change with an address. The branches of a chain share texts too, so it takes
    // a date or a code as well.
    shares(Role::UniqueText)
        && conflicts(Role::Address)
        && !conflicts(Role::UniqueText)
        && !conflicts(Role::Date)
        && (shares(Role::Identifier) || levels(Role::Date).any(Level::is_equal))
}
