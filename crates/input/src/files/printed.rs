//! Blanks what Helm and kubectl print around objects. Every line keeps its number.

use std::collections::BTreeSet;

use holdfast_model::Name;

/// How far into a file Helm's description of a release is looked for.
pub(super) const RELEASE_HEAD_BYTES: u64 = 8 << 10;
const RELEASE_FIELDS: [&[u8]; 4] = [b"NAME: ", NAMESPACE, b"STATUS: ", b"REVISION: "];
const NAMESPACE: &[u8] = b"NAMESPACE: ";
const LOGS_START: &[u8] = b"==== START logs for container ";
const LOGS_END: &[u8] = b"==== END logs for container ";

/// Whether it begins as the output of `helm install --dry-run`, `helm upgrade --dry-run` or `helm get all`.
pub(super) fn is_release(start: &[u8]) -> bool {
    let head = || lines(start).take_while(|line| line.trim_ascii_end() != b"---");
    RELEASE_FIELDS.iter().all(|field| head().any(|line| line.starts_with(field)))
}

/// The hooks and manifests of the releases, and the releases' namespaces.
pub(super) fn manifests_of_release(text: &[u8]) -> (Vec<u8>, BTreeSet<Name>) {
    let begins = |line: &[u8], starts: &[&str]| starts.iter().any(|start| line.starts_with(start.as_bytes()));
    let (mut namespaces, mut is_within, mut follows_marker) = (BTreeSet::new(), false, false);
    let kept = keeping(text, |line| {
        if let Some(namespace) = line.strip_prefix(NAMESPACE) {
            namespaces.insert(String::from_utf8_lossy(namespace.trim_ascii()).into());
        }
        let is_heading = matches!(line, b"HOOKS:" | b"MANIFEST:");
        // Another file may have been joined on after the notes.
        if is_heading || (follows_marker && begins(line, &["# Source: ", "apiVersion:", "kind:"])) {
            is_within = true;
        } else if line == b"NOTES:" || begins(line, &["NAME: ", "Release \""]) {
            is_within = false;
        }
        follows_marker = line == b"---";
        follows_marker || (is_within && !is_heading)
    });
    (kept, namespaces)
}

pub(super) fn has_logs(text: &[u8]) -> bool {
    lines(text).any(|line| line.starts_with(LOGS_START))
}

/// The output of `kubectl cluster-info dump` without its logs. `None` if the last log has no end.
pub(super) fn without_logs(text: &[u8]) -> Option<Vec<u8>> {
    let mut end: Option<Vec<u8>> = None;
    let kept = keeping(text, |line| {
        if end.is_some() {
            // A log need not end its last line.
            end.take_if(|end| line.ends_with(end));
            return false;
        }
        end = line.strip_prefix(LOGS_START).map(|container| [LOGS_END, container].concat());
        end.is_none()
    });
    end.is_none().then_some(kept)
}

fn keeping(text: &[u8], mut keeps: impl FnMut(&[u8]) -> bool) -> Vec<u8> {
    let mut kept = Vec::new();
    for line in lines(text) {
        kept.extend_from_slice(if keeps(line.trim_ascii_end()) { line } else { b"\n" });
    }
    kept
}

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split_inclusive(|byte| *byte == b'\n')
}
