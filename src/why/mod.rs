//! `holdfast why`.

mod answer;
mod outlook;
mod sources;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use holdfast_ledger::Target;
use holdfast_model::{Name, parse_duration};

pub(crate) use self::answer::{Alive, Answer};
pub(crate) use self::outlook::Outlook;
use self::sources::Inquiry;
use crate::flags::{Cluster, parse_namespace, parse_setting};
use crate::output::{self, Format};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Such as pod/web-1, deployment/web, node/n1, zone/a or namespace/shop [default: a summary by cause]
    target: Option<Target>,

    /// The target's namespace [default: the context's, or else wherever the target is]
    #[arg(short, long, value_name = "NAME", value_parser = parse_namespace)]
    namespace: Option<Name>,

    /// Ask this ledger, and not the cluster [default: holdfast.db, if it is there, beside the cluster]
    #[arg(long, value_name = "FILE")]
    ledger: Option<PathBuf>,

    /// Ask about these manifests or dumps, and not the cluster; a scenario among them is played
    #[arg(short = 'f', long = "filename", value_name = "PATH")]
    files: Vec<PathBuf>,

    /// Only what died this lately, such as 1h or 2d
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    since: Option<Duration>,

    /// A setting that the cluster has, such as node-monitor-grace-period=40s
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = parse_setting)]
    settings: Vec<(Name, Name)>,

    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    output: Format,

    #[command(flatten)]
    cluster: Cluster,
}

pub(crate) fn execute(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let Arguments { target, namespace, ledger, files, since, settings, output, cluster } = arguments;
    let mut inquiry = Inquiry::new(target, namespace, since, settings);
    match (ledger, files.as_slice()) {
        (None, []) => inquiry.ask_cluster(&cluster.into())?,
        (Some(ledger), []) => inquiry.ask_ledger_alone(&ledger)?,
        (ledger, files) => inquiry.ask_files(files, ledger.as_deref())?,
    }
    let answer = inquiry.finish()?;
    output::print(|out| output::write_answer(out, output, &answer))?;
    Ok(ExitCode::SUCCESS)
}
