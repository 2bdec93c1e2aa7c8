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
