//! `holdfast watch`.

use std::path::PathBuf;
use std::process::ExitCode;

use holdfast_live::Options;

use crate::flags::{Cluster, DEFAULT_LEDGER, Records};
use crate::setting_flags::{OfWatch, SettingFlags};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The file to record in
    #[arg(long, value_name = "FILE", default_value = DEFAULT_LEDGER)]
    ledger: PathBuf,

    #[command(flatten)]
    cluster: Cluster,

    #[command(flatten)]
    records: Records,

    #[command(flatten)]
    settings: SettingFlags<OfWatch>,
}

pub(crate) fn execute(
    Arguments { ledger, cluster, records, settings }: Arguments,
) -> anyhow::Result<ExitCode> {
    let (access, recording) = (cluster.into(), Some(records.kept_in(ledger)));
    holdfast_live::run(Options { access, settings: settings.into_settings()?, work: None, recording })?;
    Ok(ExitCode::SUCCESS)
}
