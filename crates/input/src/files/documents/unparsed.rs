//! What can still be told of a text that does not parse.

use holdfast_codec::field::RENDER_TEMPLATE;

use super::SyntaxError;
use crate::files::kustomization;
use crate::files::lists::LACKS_KIND;
use crate::files::source::Source;

/// Puts the likely cause, where there is one, before the parser's words.
pub(super) fn explained(text: &str, (line, message): SyntaxError) -> SyntaxError {
    let lines = || (1..).zip(text.lines());
    let at_error = || lines().find(|(number, own)| *number == line && own.contains("{{"));
    if ends_within_list(text) {
        (line, format!("{LACKS_KIND}; it {message}"))
    } else if at_error().is_some() {
        (line, RENDER_TEMPLATE.to_owned())
    } else if let Some((number, _)) = lines().find(|(_, own)| has_bare_action(own)) {
        // A block of text may hold another program's template, so the parser has its say too.
        (line, format!("{message}; see line {number}: {RENDER_TEMPLATE}"))
    } else {
        (line, message)
    }
}

/// Whether a file that does not parse was meant to hold objects, and so must not be skipped.
pub(crate) fn may_hold_objects(source: &mut Source) -> bool {
    if kustomization::is_named_so(source.path()) {
        return true;
    }
    let is_in_chart = source.folder.iter().any(|folder| folder == "templates");
    let Ok(text) = source.load() else { return true };
    let is_key = |key: &str| {
        let mut rests = text.match_indices(key).map(|(at, _)| &text[at + key.len()..]);
        rests.any(|rest| rest.trim_start_matches(['"', '\'', ' ']).starts_with(':'))
    };
    // UTF-16 without a byte-order mark has a zero beside each letter.
    text.contains('\0')
        || ["apiVersion", "kind", "metadata"].into_iter().any(is_key)
        || (is_in_chart && text.contains("{{"))
}

fn ends_within_list(text: &str) -> bool {
    let is_key = |line: &&str| line.starts_with(|first: char| first.is_ascii_alphabetic()) || *line == "---";
    let mut last_keys = text.lines().rev().filter(is_key);
    last_keys.next() == Some("items:")
        && last_keys.next().is_some_and(|line| line.starts_with("apiVersion:"))
        && last_keys.next().is_none_or(|line| line == "---")
}

/// Whether `{{` stands where YAML expects a key or a value.
fn has_bare_action(line: &str) -> bool {
    let line = line.trim_start_matches([' ', '-']);
    line.starts_with("{{") || (line.contains(": {{") && !line.starts_with('#'))
}
