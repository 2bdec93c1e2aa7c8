//! Tells a list that lacks some of its items.

use serde_json::Value;

use super::Origin;
use super::locate::Place;
use super::source::Outcome;

/// kubectl sorts the keys, so a list's `kind` follows its items. YAML that ends before it still parses.
pub(super) const LACKS_KIND: &str =
    "this list is cut short: it lacks the `kind: List` that follows the last item";

/// `head` is the list without its items.
pub(crate) fn check_end(head: &Value, origin: &Origin) -> Outcome {
    let lacks_end = head["apiVersion"].is_string() && head["kind"].is_null() && head["metadata"].is_null();
    let is_yaml = !matches!(origin.document, Place::Json(_));
    if lacks_end && is_yaml { Err(origin.error(LACKS_KIND)) } else { Ok(()) }
}

pub(crate) fn check_last_page(head: &Value, origin: &Origin) -> Outcome {
    // Rancher's support bundles have "null" for each empty text.
    if head["metadata"]["continue"].as_str().is_some_and(|token| !["", "null"].contains(&token)) {
        let message = "this list is cut short: it is one page of several; list again without a limit";
        return Err(origin.child("metadata").child("continue").error(message));
    }
    Ok(())
}
