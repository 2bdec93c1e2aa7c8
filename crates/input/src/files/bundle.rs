//! Troubleshoot's support bundles, where an object may have no `kind` and redaction may break YAML.

use holdfast_model::Kind;
use memchr::memmem;

const FOLDER: &str = "cluster-resources";
const REDACTED: &[u8] = b" ***HIDDEN***";

/// Keys that differed can be the same once they are redacted.
pub(super) fn is_redacted(key: &str) -> bool {
    key.contains("HIDDEN")
}

/// YAML takes a leading star for an alias, so each mark loses its stars. `None` if there is no mark.
pub(super) fn with_plain_redactions(text: &[u8]) -> Option<Vec<u8>> {
    let (mut plain, mut from) = (Vec::new(), 0);
    for at in memmem::find_iter(text, REDACTED) {
        plain.extend_from_slice(&text[from..at]);
        plain.extend_from_slice(b" HIDDEN");
        from = at + REDACTED.len();
    }
    (from > 0).then(|| [&plain, &text[from..]].concat())
}

/// `pods` for `cluster-resources/pods/shop.json`, and `nodes` for `cluster-resources/nodes.json`.
pub(crate) fn resource_of(file: &str) -> Option<String> {
    let path = std::path::absolute(file).ok()?;
    let (_, within) = path.to_str()?.rsplit_once(&format!("{0}{FOLDER}{0}", std::path::MAIN_SEPARATOR))?;
    within.split(['.', std::path::MAIN_SEPARATOR]).next().map(str::to_owned)
}

/// Resources are spelt as `pod-disruption-budgets`, `resource-quota` or `pvcs`.
pub(crate) fn kind_of(resource: &str) -> Option<Kind> {
    let word = resource.replace('-', "");
    Kind::spelled(&word).or_else(|| Kind::spelled(word.strip_suffix('s')?))
}

/// The kind whose errors a file such as `cluster-resources/pods-errors.json` holds.
pub(super) fn failed_kind(file: &str) -> Option<Kind> {
    let resource = resource_of(file)?;
    // Some versions have this name for the errors of budgets.
    kind_of(resource.strip_suffix("-errors").or(resource.strip_suffix("-budgets-info").and(Some("pdb")))?)
}
