//! The findings of `check` as SARIF 2.1.0, with what GitHub's code scanning asks for.

use std::io::{self, Write};
use std::path::{Component, Path};

use holdfast_analysis::check::{Finding, Place, RULES, Rule, Verdict};
use holdfast_model::{Map, digest};
use holdfast_protocol::Severity;
use itertools::Itertools;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::json;

const SCHEMA: &str =
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json";
/// All but the characters that RFC 3986 calls unreserved.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub fn write(out: &mut impl Write, verdict: &Verdict) -> io::Result<()> {
    let base = std::env::current_dir()?;
    // GitHub refuses a whole log for one result that is in no file.
    let first = verdict.findings.iter().find_map(|finding| finding.place.as_ref());
    let fallback = Place { file: first.map_or("cluster", |place| &place.file).to_owned(), line: 1 };
    let mut seen: Map<u64, usize> = Map::default();
    let result = |finding: &Finding| {
        let (place, identity) = (finding.place.as_ref().unwrap_or(&fallback), identity(finding));
        let occurrence = seen.entry(identity).and_modify(|count| *count += 1).or_insert(1);
        json!({
            "ruleId": finding.rule.id,
            "ruleIndex": RULES.iter().position(|rule| rule.id == finding.rule.id),
            "level": level(finding.severity),
            "message": {"text": message(finding)},
            "locations": [{
                "physicalLocation": {
                    "artifactLocation": {"uri": uri(Path::new(&place.file), &base)},
                    "region": {"startLine": place.line, "endLine": place.line},
                },
                "logicalLocations": [{"fullyQualifiedName": full_name(finding), "kind": "resource"}],
            }],
            "partialFingerprints": {"primaryLocationLineHash": format!("{identity:016x}:{occurrence}")},
        })
    };
    let results: Vec<Value> = verdict.findings.iter().map(result).collect();
    let rules: Vec<Value> = RULES.iter().map(descriptor).collect();
    let run = json!({
        "tool": {"driver": {"name": "holdfast", "semanticVersion": env!("CARGO_PKG_VERSION"), "rules": rules}},
        "results": results,
        "properties": {"assumptions": verdict.assumptions},
    });
    json::write(out, &json!({"$schema": SCHEMA, "version": "2.1.0", "runs": [run]}))
}

fn descriptor(rule: &Rule) -> Value {
    json!({
        "id": rule.id,
        "shortDescription": {"text": rule.title},
        "fullDescription": {"text": rule.help},
        "help": {"text": rule.help},
        "properties": {"tags": ["kubernetes", "reliability"]},
    })
}

fn level(severity: Severity) -> &'static str {
    match severity {
        Severity::Error => "error",
        Severity::Warning => "warning",
        Severity::Info => "note",
    }
}

/// Brackets would make a link of a name from the cluster.
fn message(finding: &Finding) -> String {
    let text = format!("{}: {}. {}.", full_name(finding), finding.message, finding.remedy);
    text.replace('\\', "\\\\").replace('[', "\\[").replace(']', "\\]")
}

fn full_name(Finding { object, namespace, .. }: &Finding) -> String {
    namespace.as_ref().map_or_else(|| object.clone(), |namespace| format!("{namespace}/{object}"))
}

/// The same while the rule and the object are, wherever its line moves and however its numbers change.
fn identity(finding: &Finding) -> u64 {
    digest(format!("{} {}", finding.rule.id, full_name(finding)).as_bytes())
}

/// Relative to `base`, unless the path is absolute and lies outside it.
fn uri(path: &Path, base: &Path) -> String {
    let path = path.strip_prefix(base).unwrap_or(path);
    let segment = |part| match part {
        Component::CurDir => None,
        Component::RootDir => Some("file://".to_owned()),
        part => Some(utf8_percent_encode(&part.as_os_str().to_string_lossy(), ESCAPED).to_string()),
    };
    path.components().filter_map(segment).join("/")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_uri_is_relative_and_encoded() {
        for (path, expected) in [
            ("./apps/web.yaml", "apps/web.yaml"),
            ("/repo/my apps/a#1:é%.yaml", "my%20apps/a%231%3A%C3%A9%25.yaml"),
            ("../other/web.yaml", "../other/web.yaml"),
            ("/elsewhere/web.yaml", "file:///elsewhere/web.yaml"),
        ] {
            assert_eq!(uri(Path::new(path), Path::new("/repo")), expected);
        }
    }
}
