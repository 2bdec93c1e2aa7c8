//! `holdfast pause`, `resume` and `crds`.

use std::io::Write;

use crate::flags::Cluster;
use crate::output;

pub(crate) fn set_paused(cluster: Cluster, paused: bool) -> anyhow::Result<()> {
    holdfast_live::set_paused(&cluster.into(), paused)?;
    let result = if paused {
        "Paused: holdfast preempts and evicts nothing, and an enforcing webhook refuses other programs' evictions.\n\
             Plain deletes, stock controllers, kubelets and the cloud are not stopped. `holdfast resume` ends the pause."
    } else {
        "Resumed: the terminations that the pause held go ahead now, if they are still due."
    };
    output::print(|out| writeln!(out, "{result}"))
}

/// The VPA CRDs come only on request, since applying them would replace a cluster's stock ones.
pub(crate) fn print_definitions(with_vpa: bool) -> anyhow::Result<()> {
    let mut definitions = vec![
        include_str!("../deploy/chart/crds/disruptionlimit.yaml"),
        include_str!("../deploy/chart/crds/instancecatalog.yaml"),
    ];
    if with_vpa {
        definitions.push(include_str!("../deploy/crds/verticalpodautoscaler.yaml"));
        definitions.push(include_str!("../deploy/crds/verticalpodautoscalercheckpoint.yaml"));
    }
    output::print(|out| out.write_all(definitions.join("---\n").as_bytes()))
}
