//! The findings that the loops report.

use holdfast_model::Kind;
use holdfast_protocol::{Finding, Rule};

/// A warning about the object of this kind and name.
pub(crate) fn warning(rule: Rule, kind: Kind, name: &str, message: String) -> Finding {
    Finding::warning(rule, format!("{kind}/{name}"), message)
}
