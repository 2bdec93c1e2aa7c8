//! The findings of `check` as JSON.

use std::io::{self, Write};

use holdfast_analysis::check::{Finding, Verdict};
use holdfast_protocol::Assumption;
use serde::Serialize;

use crate::json;

/// The output of `check -o json`.
#[derive(Serialize)]
struct Document<'a> {
    schema: u32,
    findings: Vec<Entry<'a>>,
    assumptions: &'a [Assumption],
}

/// One finding.
#[derive(Serialize)]
struct Entry<'a> {
    rule: &'a str,
    severity: &'a str,
    object: &'a str,
    namespace: Option<&'a str>,
    file: Option<&'a str>,
    line: Option<usize>,
    message: &'a str,
    remedy: &'a str,
}

pub fn write(out: &mut impl Write, verdict: &Verdict) -> io::Result<()> {
    let findings = verdict.findings.iter().map(entry).collect();
    json::write(out, &Document { schema: json::SCHEMA, findings, assumptions: &verdict.assumptions })
}

fn entry(finding: &Finding) -> Entry<'_> {
    Entry {
        rule: finding.rule.id,
        severity: finding.severity.name(),
        object: &finding.object,
        namespace: finding.namespace.as_deref(),
        file: finding.place.as_ref().map(|place| place.file.as_str()),
        line: finding.place.as_ref().map(|place| place.line),
        message: &finding.message,
        remedy: &finding.remedy,
    }
}
