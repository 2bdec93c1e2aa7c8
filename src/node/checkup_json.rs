//! A node's diagnosis as JSON. What could not be measured is null.

use std::io::{self, Write};

use holdfast_node::guard::{Repaired, Symptom};
use holdfast_node_io::guard::Examination;
use holdfast_report::json;
use serde_json::{Value, json};

pub(super) fn write(
    out: &mut impl Write,
    examination: &Examination,
    assumptions: &[String],
) -> io::Result<()> {
    let Examination { node, reading, diagnosis, repaired } = examination;
    let finding = |symptom: &Symptom| {
        json!({
            "rule": symptom.rule(),
            "severity": symptom.severity().name(),
            "object": format!("Node/{node}"),
            "message": symptom.message,
            "remedy": symptom.remedy,
        })
    };
    let repair = |Repaired { pod, mounts, slices, trouble }: &Repaired| json!({"uid": pod.as_str(), "mounts": mounts, "slices": slices, "trouble": trouble.as_deref()});
    let (load, leaks) = (reading.systemd.load(), reading.runtime.is_ok().then_some(diagnosis.leaks));
    let document = json!({
        "schema": json::SCHEMA,
        "findings": diagnosis.symptoms.iter().map(finding).collect::<Value>(),
        "assumptions": assumptions,
        "readings": {
            "systemdAnswerSeconds": reading.systemd.wait().map(|wait| wait.as_secs_f64()),
            "units": load.map(|load| load.units),
            "failedUnits": load.map(|load| load.failed_units),
            "jobs": load.map(|load| load.jobs),
            "mounts": reading.mounts.total,
            "repeatedMounts": reading.mounts.repeats,
            "strayMounts": diagnosis.leaks.stray_mounts,
            "leakedMounts": leaks.map(|leaks| leaks.mounts),
            "podSlices": reading.cgroups.pod_slices.as_ref().map(|all| all.len()),
            "leakedSlices": leaks.map(|leaks| leaks.slices),
            "leakedSlicesWithProcesses": leaks.map(|leaks| leaks.slices_with_processes),
            "cgroups": reading.cgroups.live,
            "dyingCgroups": reading.cgroups.dying,
        },
        "repairs": repaired.iter().flatten().map(repair).collect::<Value>(),
    });
    json::write(out, &document)
}
