//! Refuses a kustomization whose objects are not simply those of the files around it.

use std::path::{Component, Path, PathBuf};

use holdfast_codec::convert::config_map::from_yaml;
use holdfast_model::text::clipped;
use serde_json::Value;

use super::documents::may_hold_objects;
use super::listing::is_manifest;
use super::source::{InputError, Outcome, Source};

pub(super) const GROUP: &str = "kustomize.config.k8s.io";
pub(super) const ADVICE: &str = "render it first with `kustomize build` or `kubectl kustomize`";
const FILE_NAMES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];
/// The fields that name other files.
const INCLUDING: [&str; 2] = ["resources", "bases"];
/// The fields that change nothing that is simulated.
const HARMLESS: [&str; 8] = [
    "apiVersion",
    "kind",
    "metadata",
    "buildMetadata",
    "sortOptions",
    "configMapGenerator",
    "secretGenerator",
    "generatorOptions",
];

pub(super) fn is_named_so(file: &Path) -> bool {
    file.file_name().is_some_and(|name| FILE_NAMES.iter().any(|known| name == *known))
}

/// Whether the file is a kustomization that only lists files under `root`, which are read anyway.
pub(crate) fn is_only_a_list(source: &mut Source, root: Option<&Path>) -> Outcome<bool> {
    if !is_named_so(source.path()) {
        return Ok(false);
    }
    // What does not parse is reported as any other file is.
    let Ok(Value::Object(fields)) = from_yaml(source.load()?) else { return Ok(false) };
    // Flux has a kind of this name, which is an ordinary object.
    if fields.get("apiVersion").and_then(Value::as_str).is_some_and(|version| !version.starts_with(GROUP)) {
        return Ok(false);
    }
    let refuse =
        |why: &str| Err(InputError::in_file(&source.name, format!("this kustomization {why}; {ADVICE}")));
    let Some(folder) = root.and_then(|root| source.folder.strip_prefix(root).ok()) else {
        return refuse("holds no objects itself");
    };
    let mut listed = Vec::new();
    for (key, value) in &fields {
        if INCLUDING.contains(&key.as_str()) {
            let mut paths = value.as_array().into_iter().flatten().filter_map(Value::as_str);
            if let Some(path) = paths.find(|path| !stays_within(folder, path)) {
                return refuse(&format!("takes objects from {}", clipped(path, 200)));
            }
            listed.extend(
                value
                    .as_array()
                    .into_iter()
                    .flatten()
                    .filter_map(Value::as_str)
                    .map(|path| source.folder.join(path)),
            );
        } else if !HARMLESS.contains(&key.as_str()) && !is_empty(value) {
            return refuse(&format!("changes its objects with `{}`", clipped(key, 80)));
        }
    }
    // The members of an archive are not on the disk.
    let Ok(siblings) = source.folder.read_dir() else { return Ok(true) };
    if let Some(missing) = listed.iter().find(|path| !path.exists()) {
        return refuse(&format!("takes objects from {}, which is not there", missing.display()));
    }
    let is_left_out = |file: &PathBuf| {
        let has_objects = |mut other: Source| may_hold_objects(&mut other);
        file.is_file()
            && is_manifest(file)
            && !is_named_so(file)
            && !listed.contains(file)
            && Source::of_file(file).is_ok_and(has_objects)
    };
    match siblings.filter_map(|entry| Some(entry.ok()?.path())).filter(is_left_out).min() {
        Some(file) => refuse(&format!("leaves out {}", file.display())),
        None => Ok(true),
    }
}

fn is_empty(value: &Value) -> bool {
    value.is_null() || value.as_array().is_some_and(Vec::is_empty)
}

/// `folder` is relative to the directory that is read.
fn stays_within(folder: &Path, path: &str) -> bool {
    let is_remote = path.contains(':') || path.starts_with("github.com/");
    let step = |depth: usize, part| match part {
        Component::Normal(_) => Some(depth + 1),
        Component::CurDir => Some(depth),
        Component::ParentDir => depth.checked_sub(1),
        Component::RootDir | Component::Prefix(_) => None,
    };
    !is_remote && folder.join(path).components().try_fold(0, step).is_some()
}
