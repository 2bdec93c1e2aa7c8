//! A node's diagnosis, for someone who has just logged in to it.

use std::io::{self, Write};

use holdfast_model::Set;
use holdfast_model::text::{counted, printable};
use holdfast_node::guard::{Repaired, summary_of};
use holdfast_node::{Reading, Systemd};
use holdfast_node_io::guard::Examination;
use holdfast_report::layout::{Entry, plain, section};

pub(super) fn write(
    out: &mut impl Write,
    examination: &Examination,
    assumptions: &[String],
) -> io::Result<()> {
    let (Examination { diagnosis, repaired, .. }, node) = (examination, printable(&examination.node));
    match examination.is_sick() {
        Some(true) => writeln!(out, "SICK: pods on {node} are likely to start slowly, or not at all"),
        None => writeln!(out, "UNKNOWN: part of {node} could not be examined"),
        Some(false) if diagnosis.symptoms.is_empty() => writeln!(out, "OK: {node} is within its limits"),
        Some(false) => writeln!(out, "WARNING: {node} is within its limits, but see below"),
    }?;
    let symptoms = diagnosis.symptoms.iter().map(|symptom| {
        let lines = vec![format!("{}.", symptom.message), format!("Remedy: {}.", symptom.remedy)];
        Entry(format!("{}: {}", symptom.severity().name(), symptom.rule()), lines)
    });
    section(out, "Findings", symptoms)?;
    if let Some(repaired) = repaired {
        let summary = summary_of(repaired).unwrap_or("Nothing was removed.".to_owned());
        let warnings: Set<String> = repaired.iter().filter_map(Repaired::warning).collect();
        section(out, "Repair", [summary].into_iter().chain(warnings).map(plain))?;
    }
    section(out, "Readings", readings(examination).into_iter().map(plain))?;
    section(out, "Assumptions", assumptions.iter().map(plain))
}

fn readings(Examination { reading, diagnosis, .. }: &Examination) -> [String; 4] {
    let (Reading { systemd, mounts, cgroups, runtime, .. }, leaks) = (reading, diagnosis.leaks);
    let systemd = match systemd {
        Systemd::Answered { after, load } => {
            let (units, jobs) = (counted(load.units, "unit"), counted(load.jobs, "job"));
            format!("answers in {} ms; {units}, {} failed, {jobs}", after.as_millis(), load.failed_units)
        }
        Systemd::Silent(_) => "does not answer".to_owned(),
        Systemd::Unreachable(_) => "out of reach".to_owned(),
    };
    let pods = runtime.as_ref().map_or("out of reach".to_owned(), |pods| counted(pods.len(), "pod"));
    let of_gone =
        |count| if runtime.is_ok() { format!(", {count} of pods that are gone") } else { String::new() };
    let slices = counted(cgroups.slices().count(), "pod slice");
    [
        format!("systemd  {systemd}"),
        format!("mounts   {}; {}{}", mounts.total, counted(mounts.repeats, "repeat"), of_gone(leaks.mounts)),
        format!("cgroups  {}, and {} dying; {slices}{}", cgroups.live, cgroups.dying, of_gone(leaks.slices)),
        format!("runtime  {pods}"),
    ]
}
