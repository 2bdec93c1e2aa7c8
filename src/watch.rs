//! `holdfast watch`.

use std::path::PathBuf;

use holdfast_live::Options;

use crate::flags::{Cluster, DEFAULT_LEDGER, LedgerFlags};
use crate::setting_flags::WatchSettings;

/// The arguments of `watch`.
#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The file to record in
    #[arg(long, value_name = "FILE", default_value = DEFAULT_LEDGER)]
    ledger: PathBuf,

    #[command(flatten)]
    cluster: Cluster,

    #[command(flatten)]
    records: LedgerFlags,

    #[command(flatten)]
    settings: WatchSettings,
}

pub(crate) fn execute(Arguments { ledger, cluster, records, settings }: Arguments) -> anyhow::Result<()> {
    let (access, recording) = (cluster.into(), Some(records.kept_in(ledger)));
    Ok(holdfast_live::run(Options { access, settings: settings.into_settings()?, work: None, recording })?)
}
