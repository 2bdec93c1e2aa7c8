//! Counts what lies among the input and is no Kubernetes object.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use holdfast_model::Kind;
use holdfast_model::text::{counted, many_of, some_of};
use holdfast_protocol::{Assumption, Topic};

use super::bundle;

/// The files and documents that were passed over.
#[derive(Default)]
pub(crate) struct Ignored {
    /// Those that were not opened, because of their names.
    files: BTreeSet<String>,
    /// How many documents of each file are no objects.
    documents: BTreeMap<String, usize>,
    /// Those with no document, as a failed export leaves.
    empty: BTreeSet<String>,
    /// The kinds that a support bundle says that it could not list.
    unlisted: BTreeSet<Kind>,
}

impl Ignored {
    pub(super) fn file(&mut self, path: &Path) {
        self.files.insert(path.display().to_string());
    }

    pub(crate) fn empty_file(&mut self, file: &str) {
        self.empty.insert(file.to_owned());
    }

    pub(crate) fn document(&mut self, file: &str) {
        *self.documents.entry(file.to_owned()).or_default() += 1;
        self.unlisted.extend(bundle::failed_kind(file));
    }

    pub(crate) fn unlisted(&self) -> impl Iterator<Item = Kind> {
        self.unlisted.iter().copied()
    }

    /// Such as `2 documents without a Kubernetes object (values.yaml)`.
    pub(crate) fn counts(&self) -> impl Iterator<Item = String> {
        let count = |count: usize, noun: &str, what: &str, names: String| {
            (count > 0).then(|| format!("{} {what} ({names})", counted(count, noun)))
        };
        let (files, documents) = (&self.files, &self.documents);
        let counts = [
            count(
                documents.values().sum(),
                "document",
                "without a Kubernetes object",
                some_of(documents.keys()),
            ),
            count(files.len(), "file", "not named as YAML or JSON", some_of(files)),
        ];
        counts.into_iter().flatten()
    }

    pub(crate) fn assumptions(&self) -> impl Iterator<Item = Assumption> {
        let gap = (!self.unlisted.is_empty()).then(|| {
            let kinds = many_of(&self.unlisted);
            format!("The support bundle could not list all of these, which could change the outcome: {kinds}")
        });
        let empty = (!self.empty.is_empty())
            .then(|| format!("{} ({})", counted(self.empty.len(), "empty file"), some_of(&self.empty)));
        let skipped = self.counts().chain(empty).map(|count| Topic::Input.assume(format!("Skipped {count}")));
        gap.map(|gap| Topic::MissingObject.assume(gap)).into_iter().chain(skipped)
    }
}
