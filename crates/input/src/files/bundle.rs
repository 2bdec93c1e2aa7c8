//! What the path of a file in one of Troubleshoot's support bundles tells, since its objects may have no `kind`.

use holdfast_model::Kind;

const FOLDER: &str = "cluster-resources";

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
    kind_of(resource_of(file)?.strip_suffix("-errors")?)
}
