//! `holdfast node guard`.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use holdfast_model::{IntOrPercent, Name, format_duration, parse_duration, well_known};
use holdfast_node::guard::{Limits, Options};
use holdfast_node_io::guard::{self, Examination, Setup};
use holdfast_node_io::host::Machine;

use super::{NodeFlags, checkup_json, checkup_text};
use crate::flags::{Cluster, parse_namespace};
use crate::output::{self, Format};

const DEFAULTS: Options = Options::DEFAULT;

/// The arguments of `node guard`.
#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Print a diagnosis and exit. Without --repair this needs no kubeconfig
    #[arg(long)]
    once: bool,

    /// Remove the mounts and slices of pods that are provably gone
    #[arg(long)]
    repair: bool,

    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT", requires = "once")]
    output: Format,

    #[command(flatten)]
    cluster: Cluster,

    /// Where guards keep their Leases; the same for all of them
    #[arg(short, long, default_value = well_known::SYSTEM_NAMESPACE, value_parser = parse_namespace)]
    namespace: Name,

    #[command(flatten)]
    node: NodeFlags,

    /// The kubelet's --root-dir
    #[arg(long, value_name = "DIR", default_value = "/var/lib/kubelet")]
    kubelet_root: PathBuf,

    /// Where the node's / is seen; in a privileged pod with hostPID, /proc/1/root
    #[arg(long, value_name = "DIR", default_value = "/")]
    host_root: PathBuf,

    /// Where to serve /metrics
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:20258")]
    metrics_address: SocketAddr,

    /// Between looks
    #[arg(long, value_name = "DURATION", default_value = format_duration(DEFAULTS.interval), value_parser = parse_period)]
    interval: Duration,

    /// How long the node must be well before its condition and taint go
    #[arg(long, value_name = "DURATION", default_value = format_duration(DEFAULTS.recovery_time), value_parser = parse_duration)]
    recovery_time: Duration,

    /// The most nodes that all guards together may taint: a number, or a percentage that is rounded up
    #[arg(long, value_name = "SHARE", default_value_t = DEFAULTS.max_tainted)]
    max_tainted: IntOrPercent,

    #[command(flatten)]
    limits: LimitFlags,
}

/// The flags for the limits at which a node is sick.
#[derive(clap::Args)]
#[command(next_help_heading = "The node is sick at")]
struct LimitFlags {
    /// This many mounts in all
    #[arg(long, value_name = "N", default_value = DEFAULTS.limits.mounts.to_string())]
    max_mounts: NonZeroUsize,

    /// This many mounts that no pod accounts for
    #[arg(long, value_name = "N", default_value = DEFAULTS.limits.stray_mounts.to_string())]
    max_stray_mounts: NonZeroUsize,

    /// This many mounts that repeat an earlier one
    #[arg(long, value_name = "N", default_value = DEFAULTS.limits.repeated_mounts.to_string())]
    max_repeated_mounts: NonZeroUsize,

    /// This many slices of pods that are gone
    #[arg(long, value_name = "N", default_value = DEFAULTS.limits.leaked_slices.to_string())]
    max_leaked_slices: NonZeroUsize,

    /// This long a wait for systemd's answer
    #[arg(long, value_name = "DURATION", default_value = format_duration(DEFAULTS.limits.answer_time), value_parser = parse_period)]
    max_answer_time: Duration,
}

pub(crate) fn execute(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let Arguments { once, repair, output, interval, recovery_time, max_tainted, node, .. } = arguments;
    let limits = Limits {
        mounts: arguments.limits.max_mounts.get(),
        stray_mounts: arguments.limits.max_stray_mounts.get(),
        repeated_mounts: arguments.limits.max_repeated_mounts.get(),
        leaked_slices: arguments.limits.max_leaked_slices.get(),
        answer_time: arguments.limits.max_answer_time,
    };
    let options = Options { interval, recovery_time, max_tainted, repairs: repair, limits };
    let (access, namespace) = (arguments.cluster.into(), arguments.namespace);
    let endpoint = &node.container_runtime_endpoint;
    let machine = Machine::find(&arguments.host_root, &arguments.kubelet_root, endpoint)?;
    let setup = Setup { node: node.name(&machine)?, machine, options, access, namespace };
    if !once {
        guard::run(&setup, arguments.metrics_address)?;
        return Ok(ExitCode::SUCCESS);
    }
    let examination = if repair { guard::repair_once(&setup) } else { guard::examine(&setup) }?;
    let assumptions = assumptions(&setup, &examination);
    output::print(|out| match output {
        Format::Text => checkup_text::write(out, &examination, &assumptions),
        Format::Json => checkup_json::write(out, &examination, &assumptions),
    })?;
    Ok(match examination.is_sick() {
        Some(false) => ExitCode::SUCCESS,
        Some(true) => ExitCode::FAILURE,
        None => ExitCode::from(2),
    })
}

fn assumptions(setup: &Setup, examination: &Examination) -> Vec<String> {
    let Examination { reading, diagnosis, repaired, .. } = examination;
    let has_leaks = diagnosis.leaks.slices + diagnosis.leaks.mounts > 0;
    let unasked = "The API was not asked, so a pod that the runtime does not know was taken for gone. One that \
                   is just starting looks the same.";
    let no_slices = "There is no kubepods.slice, so no pod slices were counted: the kubelet has not run yet, or \
                     uses the cgroupfs driver or another cgroupRoot.";
    let no_directories = setup.machine.missing_pod_directories().map(|path| {
        format!("There is no {}, so no mount was taken for a pod's; see --kubelet-root.", path.display())
    });
    let unasked = (has_leaks && repaired.is_none()).then(|| unasked.to_owned());
    let no_slices = reading.cgroups.pod_slices.is_none().then(|| no_slices.to_owned());
    [unasked, no_slices, no_directories].into_iter().flatten().collect()
}

fn parse_period(text: &str) -> Result<Duration, String> {
    let period = parse_duration(text).map_err(|error| error.to_string())?;
    if period.is_zero() { Err("expected more than 0s".to_owned()) } else { Ok(period) }
}
