//! A node's diagnosis, for someone who has just logged in to it.

use std::io::{self, Write};

use holdfast_model::Set;
use holdfast_model::text::{counted, printable};
use holdfast_node::guard::{Diagnosis, Repaired, summary_of};
use holdfast_node::{Reading, Systemd};
use holdfast_node_io::guard::Examination;
use holdfast_report::layout::{Entry, plain, section};

use crate::node::{Checkup, Health};

pub(super) fn write(out: &mut impl Write, checkup: &Checkup) -> io::Result<()> {
    let Examination { reading, diagnosis, repaired } = &checkup.examination;
    let node = printable(&checkup.node);
    match checkup.health() {
        Health::Sick => writeln!(out, "SICK: pods on {node} are likely to start slowly, or not at all"),
        Health::Unknown => writeln!(out, "UNKNOWN: part of {node} could not be examined"),
        Health::Well if diagnosis.symptoms.is_empty() => writeln!(out, "OK: {node} is within its limits"),
        Health::Well => writeln!(out, "WARNING: {node} is within its limits, but see below"),
    }?;
    let symptoms = diagnosis.symptoms.iter().map(|own| {
        let lines = vec![format!("{}.", own.message), format!("Remedy: {}.", own.remedy)];
        Entry(format!("{}: {}", own.severity().name(), own.rule()), lines)
    });
    section(out, "Findings", symptoms)?;
    if let Some(repaired) = repaired {
        let summary = summary_of(repaired).unwrap_or("Nothing was removed.".to_owned());
        let complaints: Set<String> = repaired.iter().filter_map(Repaired::complaint).collect();
        section(out, "Repair", [summary].into_iter().chain(complaints).map(plain))?;
    }
    section(out, "Readings", readings(reading, diagnosis).into_iter().map(plain))?;
    section(out, "Assumptions", checkup.assumptions.iter().map(plain))
}

fn readings(
    Reading { systemd, mounts, cgroups, runtime, .. }: &Reading,
    Diagnosis { leaks, .. }: &Diagnosis,
) -> [String; 4] {
    let systemd = match systemd {
        Systemd::Answered { after, load } => format!(
            "answers in {} ms; {}, {} failed, {}",
            after.as_millis(),
            counted(load.units, "unit"),
            load.failed_units,
            counted(load.jobs, "job")
        ),
        Systemd::Silent(_) => "does not answer".to_owned(),
        Systemd::Unreachable(_) => "out of reach".to_owned(),
    };
    let of_gone =
        |count| if runtime.is_ok() { format!(", {count} of pods that are gone") } else { String::new() };
    let slices = counted(cgroups.slices().count(), "pod slice");
    [
        format!("systemd  {systemd}"),
        format!("mounts   {}; {}{}", mounts.total, counted(mounts.repeats, "repeat"), of_gone(leaks.mounts)),
        format!("cgroups  {}, and {} dying; {slices}{}", cgroups.live, cgroups.dying, of_gone(leaks.slices)),
        format!(
            "runtime  {}",
            runtime.as_ref().map_or("out of reach".to_owned(), |pods| counted(pods.len(), "pod"))
        ),
    ]
}
