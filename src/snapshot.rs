//! `holdfast snapshot`.

use std::io::Write;

use holdfast_input::Gap;
use holdfast_model::Kind;
use tracing::warn;

use crate::flags::Cluster;
use crate::output::{self, Format};
use crate::progress;

/// The arguments of `snapshot`.
#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    cluster: Cluster,

    /// A snapshot is JSON either way
    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    output: Format,
}

pub(crate) fn execute(Arguments { cluster, output: _ }: Arguments) -> anyhow::Result<()> {
    progress::stage("Reading the cluster");
    let snapshot = holdfast_live::snapshot(&cluster.into())?;
    progress::finish();
    let forbidden: Vec<_> = snapshot.lacks(Gap::Forbidden).map(Kind::plural).collect();
    if !forbidden.is_empty() {
        warn!("this account may not list {}, so the snapshot has none", forbidden.join(", "));
    }
    output::print(|out| write!(out, "{snapshot}"))
}
