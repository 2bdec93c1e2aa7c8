//! The findings of `check` as text: the verdict, then each trouble once with the objects that have it.

use std::io::{self, Write};

use holdfast_analysis::check::{Finding, Place, Verdict};
use holdfast_model::Key;
use holdfast_model::text::counted;
use holdfast_protocol::Severity;
use holdfast_sim::whatif::Grade;

use crate::layout::{Entry, grouped, place, plain, section};

/// Leaves room in an entry for its message and remedy.
const MAX_OBJECTS: usize = 7;

pub fn write(out: &mut impl Write, verdict: &Verdict) -> io::Result<()> {
    let (errors, warnings) = (verdict.count(Severity::Error), verdict.count(Severity::Warning));
    let (grade, found) = match (errors, warnings) {
        (0, 0) => (Grade::Ok, "no hazard".to_owned()),
        (0, _) => (Grade::Warning, format!("no error, but {}", counted(warnings, "warning"))),
        _ => (Grade::Failed, format!("{} and {}", counted(errors, "error"), counted(warnings, "warning"))),
    };
    writeln!(out, "{}: {found} in {}", grade.word(), counted(verdict.workloads, "workload"))?;
    for findings in grouped(&verdict.findings, |finding| (finding.severity.name(), finding.rule.id)) {
        let Finding { severity, rule, .. } = findings[0];
        let heading = format!("{}: {} [{}]", severity.name(), rule.title, rule.id);
        let alike = grouped(findings, |finding| (&finding.message, &finding.remedy));
        section(out, &heading, alike.map(|alike| entry(&alike)))?;
    }
    section(out, "Assumptions", verdict.assumptions.iter().map(plain))
}

fn entry(alike: &[&Finding]) -> Entry {
    let first = alike[0];
    let mut lines = vec![format!("{}.", first.message), format!("Remedy: {}.", first.remedy)];
    if alike.len() == 1 {
        return Entry(subject(first), lines);
    }
    lines.extend(alike.iter().take(MAX_OBJECTS).map(|finding| format!("- {}", subject(finding))));
    if alike.len() > MAX_OBJECTS {
        lines.push(format!("- and {} more; -o json lists them all", alike.len() - MAX_OBJECTS));
    }
    Entry(format!("Each of {} objects", alike.len()), lines)
}

fn subject(finding: &Finding) -> String {
    let namespace = place(&Key::new(finding.namespace.as_deref().unwrap_or_default(), ""));
    let at = finding.place.as_ref().map(|Place { file, line }| format!(" ({file}:{line})"));
    format!("{}{namespace}{}", finding.object, at.unwrap_or_default())
}
