//! `holdfast pause`, `resume` and `crds`.

use std::io::Write;
use std::process::ExitCode;

use crate::flags::Cluster;
use crate::output;

pub(crate) fn set_paused(cluster: Cluster, paused: bool) -> anyhow::Result<ExitCode> {
    holdfast_live::set_paused(&cluster.into(), paused)?;
    let result = match paused {
        true => {
            "Paused: holdfast preempts and evicts nothing, and an enforcing webhook refuses other programs' evictions.\n\
             Plain deletes, stock controllers, kubelets and the cloud are not stopped. `holdfast resume` ends the pause."
        }
        false => "Resumed: the terminations that the pause held go ahead now, if they are still due.",
    };
    output::print(|out| writeln!(out, "{result}"))?;
    Ok(ExitCode::SUCCESS)
}

pub(crate) fn print_definitions() -> anyhow::Result<ExitCode> {
    output::print(|out| out.write_all(include_bytes!("../deploy/crds/disruptionlimit.yaml")))?;
    Ok(ExitCode::SUCCESS)
}
