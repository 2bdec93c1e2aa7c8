//! A node's diagnosis as JSON. What could not be measured is null.

use std::io::{self, Write};

use holdfast_node::guard::{Repaired, Symptom};
use holdfast_node_io::guard::Examination;
use holdfast_report::json;
use serde_json::{Value, json};

use crate::node::Checkup;

pub(super) fn write(
    out: &mut impl Write,
    Checkup { node, examination, assumptions }: &Checkup,
) -> io::Result<()> {
    let Examination { reading, diagnosis, repaired } = examination;
    let finding = |own: &Symptom| {
        json!({
            "rule": own.rule(),
            "severity": own.severity().name(),
            "object": format!("Node/{node}"),
            "message": own.message,
            "remedy": own.remedy,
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
            "units": load.map(|own| own.units),
            "failedUnits": load.map(|own| own.failed_units),
            "jobs": load.map(|own| own.jobs),
            "mounts": reading.mounts.total,
            "repeatedMounts": reading.mounts.repeats,
            "strayMounts": diagnosis.leaks.stray_mounts,
            "leakedMounts": leaks.map(|own| own.mounts),
            "podSlices": reading.cgroups.pod_slices.as_ref().map(|all| all.len()),
            "leakedSlices": leaks.map(|own| own.slices),
            "leakedSlicesWithProcesses": leaks.map(|own| own.slices_with_processes),
            "cgroups": reading.cgroups.live,
            "dyingCgroups": reading.cgroups.dying,
        },
        "repairs": repaired.iter().flatten().map(repair).collect::<Value>(),
    });
    json::write(out, &document)
}
