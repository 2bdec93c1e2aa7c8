//! The findings that the loops report.

use holdfast_model::Kind;
use holdfast_protocol::{Finding, Rule, Severity};

/// A warning about the object of this kind and name.
pub(crate) fn warning(rule: Rule, kind: Kind, name: &str, message: String) -> Finding {
    Finding { severity: Severity::Warning, rule, object: format!("{kind}/{name}"), message }
}
