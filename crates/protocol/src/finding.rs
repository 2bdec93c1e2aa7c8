//! Hazards that a loop or a check reports.

use holdfast_model::named;

use crate::Rule;

named! {
    /// How serious a finding is.
    Severity {
        Error = "error",
        Warning = "warning",
        /// It is worth knowing, and needs no fix.
        Info = "info",
    }
}

/// A hazard that a rule has found in one object.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Finding {
    pub severity: Severity,
    pub rule: Rule,
    /// `Kind/name`.
    pub object: String,
    pub message: String,
}

impl Finding {
    pub fn warning(rule: Rule, object: impl ToString, message: String) -> Self {
        Self { severity: Severity::Warning, rule, object: object.to_string(), message }
    }

    pub fn error(rule: Rule, object: impl ToString, message: String) -> Self {
        Self { severity: Severity::Error, ..Self::warning(rule, object, message) }
    }
}
