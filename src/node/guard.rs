//! `holdfast node guard`.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use holdfast_model::{IntOrPercent, Name, format_duration, parse_duration, well_known};
use holdfast_node::guard::{Level, Limits, Options};
use holdfast_node_io::guard::{self, Examination, Setup};
use holdfast_node_io::host::Machine;

use super::{NodeFlags, checkup_json, checkup_text};
use crate::flags::{Cluster, parse_namespace};
use crate::output::{self, Format};

const DEFAULTS: Options = Options::DEFAULT;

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

impl From<LimitFlags> for Limits {
    fn from(flags: LimitFlags) -> Self {
        Self {
            mounts: flags.max_mounts.get(),
            stray_mounts: flags.max_stray_mounts.get(),
            repeated_mounts: flags.max_repeated_mounts.get(),
            leaked_slices: flags.max_leaked_slices.get(),
            answer_time: flags.max_answer_time,
        }
    }
}

pub(crate) fn execute(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let Arguments { once, repair, output, interval, recovery_time, max_tainted, .. } = arguments;
    let machine = Machine::find(
        &arguments.host_root,
        &arguments.kubelet_root,
        &arguments.node.container_runtime_endpoint,
    )?;
    let setup = Setup {
        node: arguments.node.name(&machine)?,
        machine,
        options: Options {
            interval,
            recovery_time,
            max_tainted,
            repairs: repair,
            limits: arguments.limits.into(),
        },
        access: arguments.cluster.into(),
        namespace: arguments.namespace,
    };
    if !once {
        guard::run(&setup, arguments.metrics_address)?;
        return Ok(ExitCode::SUCCESS);
    }
    let examination = if repair { guard::repair_once(&setup) } else { guard::examine(&setup) }?;
    let checkup = Checkup { assumptions: assumptions(&setup, &examination), node: setup.node, examination };
    output::print(|out| match output {
        Format::Text => checkup_text::write(out, &checkup),
        Format::Json => checkup_json::write(out, &checkup),
    })?;
    Ok(match checkup.health() {
        Health::Well => ExitCode::SUCCESS,
        Health::Sick => ExitCode::FAILURE,
        Health::Unknown => ExitCode::from(2),
    })
}

pub(crate) struct Checkup {
    pub(crate) node: Name,
    pub(crate) examination: Examination,
    pub(crate) assumptions: Vec<String>,
}

#[derive(Clone, Copy)]
pub(crate) enum Health {
    Well,
    Sick,
    /// Nothing that could be measured is past its limit.
    Unknown,
}

impl Checkup {
    pub(crate) fn health(&self) -> Health {
        let Examination { reading, diagnosis, .. } = &self.examination;
        match diagnosis.level() {
            Some(Level::Over) => Health::Sick,
            _ if reading.runtime.is_err() || reading.systemd.load().is_none() => Health::Unknown,
            _ => Health::Well,
        }
    }
}

fn assumptions(setup: &Setup, Examination { reading, diagnosis, repaired }: &Examination) -> Vec<String> {
    let has_leaks = diagnosis.leaks.slices + diagnosis.leaks.mounts > 0;
    let unasked = "The API was not asked, so a pod that the runtime does not know was taken for gone. One that \
                   is just starting looks the same.";
    let no_slices = "There is no kubepods.slice, so no pod slices were counted: the kubelet has not run yet, or \
                     uses the cgroupfs driver or another cgroupRoot.";
    let no_directories = setup.machine.missing_pod_directories().map(|path| {
        format!("There is no {}, so no mount was taken for a pod's; see --kubelet-root.", path.display())
    });
    [(has_leaks && repaired.is_none(), unasked), (reading.cgroups.pod_slices.is_none(), no_slices)]
        .into_iter()
        .filter_map(|(applies, text)| applies.then_some(text))
        .map(str::to_owned)
        .chain(no_directories)
        .collect()
}

fn parse_period(text: &str) -> Result<Duration, String> {
    let period = parse_duration(text).map_err(|error| error.to_string())?;
    Some(period).filter(|own| !own.is_zero()).ok_or("expected more than 0s".to_owned())
}
