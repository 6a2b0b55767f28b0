//! What the row stages decide about a row.

/// The outcome of the row stages: the first one that did not let the row through, or `Accepted`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u8)]
pub(crate) enum Verdict {
    Accepted,
    /// Accepted, as a change feed's request to remove its key.
    Delete,
    Filtered,
    /// The record would not split into the header's fields.
    Unparsed,
    /// A value is not of its attribute's type.
    Unconverted,
    /// A rule could not be evaluated.
    RuleError,
    /// A required value is null.
    Missing,
    /// A value breaks `length`, `min_length`, `pattern` or `values`.
    Malformed,
    /// A `validate` rule is false.
    Invalid,
    /// A parent does not exist.
    Orphan,
    /// In a hub: a long text or a collection is past its limit, and the entity goes no further.
    Oversized,
    /// Two items of a collection have one key.
    RepeatedKey,
    /// A BI column cannot be made from the row as it would be stored.
    Unshown,
}

impl Verdict {
    const ALL: [Self; 13] = [
        Self::Accepted,
        Self::Delete,
        Self::Filtered,
        Self::Unparsed,
        Self::Unconverted,
        Self::RuleError,
        Self::Missing,
        Self::Malformed,
        Self::Invalid,
        Self::Orphan,
        Self::Oversized,
        Self::RepeatedKey,
        Self::Unshown,
    ];

    pub(crate) fn from_code(code: u8) -> Self {
        Self::ALL[usize::from(code)]
    }

    /// Why the row is quarantined, if it is.
    pub(crate) fn cause(self) -> Option<Cause> {
        match self {
            Self::Accepted | Self::Delete | Self::Filtered => None,
            Self::Unparsed => Some(Cause::ParseFailure),
            Self::RepeatedKey => Some(Cause::DuplicateKey),
            Self::Unconverted | Self::Malformed | Self::Oversized => Some(Cause::FieldFormatError),
            Self::RuleError | Self::Unshown => Some(Cause::RuleError),
            Self::Missing => Some(Cause::RequiredField),
            Self::Invalid => Some(Cause::ValidationRule),
            Self::Orphan => Some(Cause::ReferenceUnknown),
        }
    }
}

/// Why a row is in quarantine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Cause {
    ParseFailure,
    FieldFormatError,
    RuleError,
    RequiredField,
    ValidationRule,
    ReferenceUnknown,
    DuplicateKey,
    EnrichError,
    MatchReferenceUnknown,
    IncorporateError,
    AmbiguousMatch,
    PossibleDuplicate,
    MultipleMatches,
    RecordAlreadyEnddated,
    RequiresApproval,
    RequiresUpdateApproval,
    RequiresEndDateApproval,
    RequiresUpdateWithBaseValueApproval,
}

impl Cause {
    /// The causes that a steward's approval lifts.
    pub(crate) const APPROVALS: [Self; 4] = [
        Self::RequiresApproval,
        Self::RequiresUpdateApproval,
        Self::RequiresEndDateApproval,
        Self::RequiresUpdateWithBaseValueApproval,
    ];

    /// The value of `_cause`.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::ParseFailure => "PARSE_FAILURE",
            Self::FieldFormatError => "FIELD_FORMAT_ERROR",
            Self::RuleError => "RULE_ERROR",
            Self::RequiredField => "REQUIRED_FIELD",
            Self::ValidationRule => "VALIDATION_RULE",
            Self::ReferenceUnknown => "REFERENCE_UNKNOWN",
            Self::DuplicateKey => "DUPLICATE_KEY",
            Self::EnrichError => "ENRICH_ERROR",
            Self::MatchReferenceUnknown => "MATCH_REFERENCE_UNKNOWN",
            Self::IncorporateError => "INCORPORATE_ERROR",
            Self::AmbiguousMatch => "AMBIGUOUS_MATCH",
            Self::PossibleDuplicate => "POSSIBLE_DUPLICATE",
            Self::MultipleMatches => "MULTIPLE_MATCHES",
            Self::RecordAlreadyEnddated => "RECORD_ALREADY_ENDDATED",
            Self::RequiresApproval => "REQUIRES_APPROVAL",
            Self::RequiresUpdateApproval => "REQUIRES_UPDATE_APPROVAL",
            Self::RequiresEndDateApproval => "REQUIRES_END_DATE_APPROVAL",
            Self::RequiresUpdateWithBaseValueApproval => "REQUIRES_UPDATE_WITH_BASE_VALUE_APPROVAL",
        }
    }

    /// The value of `_category`.
    pub(crate) fn category(self) -> &'static str {
        match self {
            Self::ParseFailure => "Data Integration Error",
            Self::FieldFormatError
            | Self::RuleError
            | Self::RequiredField
            | Self::ValidationRule
            | Self::DuplicateKey => "Data Validation Error",
            Self::EnrichError => "Data Quality Error",
            Self::MatchReferenceUnknown => "Matching Error",
            Self::IncorporateError => "Other Incorporation Error",
            Self::ReferenceUnknown => "Unknown Reference Value",
            Self::AmbiguousMatch | Self::PossibleDuplicate | Self::MultipleMatches => "Matching Error",
            Self::RecordAlreadyEnddated => "Record Already End-dated",
            Self::RequiresApproval | Self::RequiresUpdateApproval | Self::RequiresEndDateApproval => {
                "Requires Approval"
            }
            Self::RequiresUpdateWithBaseValueApproval => "Update With Base Value Approval Required",
        }
    }

    /// Whether the cause is a hub's ordinary work rather than bad input, and so outside `max_quarantined`.
    pub(crate) fn awaits_steward(self) -> bool {
        matches!(
            self,
            Self::AmbiguousMatch | Self::PossibleDuplicate | Self::MultipleMatches | Self::MatchReferenceUnknown
        ) || Self::APPROVALS.contains(&self)
    }
}
