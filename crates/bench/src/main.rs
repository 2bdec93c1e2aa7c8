//! The benchmarks. `scripts/bench` runs them, and docs/performance.md has the method.
//!
//! Internal to holdfast, with no stable interface.

#![allow(clippy::expect_used, clippy::panic, reason = "a benchmark that breaks should give no figure")]
#![allow(clippy::disallowed_methods, reason = "it measures real time")]

mod autoscaler;
mod consolidation;
mod cost;
mod dump;
mod fleet;
mod live;
mod node;
mod simulator;
mod table;
mod workload;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use clap::builder::PossibleValuesParser;

use crate::table::Table;

type Row = fn(&mut Bench);

/// In the order in which they run: a later one may compare itself with an earlier one.
const ROWS: &[(&str, Row)] = &[
    ("binds-500", live::binds::small),
    ("binds-5000", live::binds::large),
    ("preemption", live::preemption::run),
    ("simulate-5000", simulator::placing::large),
    ("simulate-runs", simulator::placing::many_runs),
    ("simulate-day", simulator::day::run),
    ("autoscaler", autoscaler::run),
    ("consolidation", consolidation::workloads),
    ("consolidation-plans", consolidation::plans),
    ("whatif", dump::whatif),
    ("dump", dump::large),
    ("fleet", fleet::run),
    ("fleet-live", live::fleet::questions),
    ("zone-live", live::fleet::lost_zone),
    ("autoscaler-live", live::autoscaler::run),
    ("watch", live::watch::run),
];

/// They need the guest and take an hour or more, so they run only if they are named.
const NODE_ROWS: &[(&str, Row)] = &[("node-churn", node::churn::run), ("node-provoked", node::provoked::run)];

/// Exit status: 0 if every goal is met, and 1 if not.
#[derive(Parser)]
struct Arguments {
    /// [default: all but node-*]
    #[arg(value_parser = PossibleValuesParser::new(ROWS.iter().chain(NODE_ROWS).map(|(name, _)| name)))]
    rows: Vec<String>,

    /// The binary to measure [default: the one beside this program]
    #[arg(long, value_name = "FILE")]
    holdfast: Option<PathBuf>,

    /// An earlier release's binary, for the rows `fleet`, `fleet-live` and `autoscaler-live`
    #[arg(long, value_name = "FILE")]
    release: Option<PathBuf>,

    /// Decides the clusters of the rows `fleet`, `fleet-live` and `zone-live` [default: a new one each time]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,

    /// The folder of workloads for the row `consolidation`
    #[arg(long, value_name = "FOLDER")]
    workloads: Option<PathBuf>,

    /// Leave out kube-scheduler, the kubelet and the client that decides nothing, as while profiling
    #[arg(long)]
    alone: bool,
}

struct Bench {
    holdfast: PathBuf,
    release: Option<PathBuf>,
    workloads: Option<PathBuf>,
    seed: u64,
    is_alone: bool,
    table: Table,
    /// kube-scheduler's, live at 5,000 nodes, if that row has run.
    stock_pods_per_cpu_second: Option<f64>,
}

fn main() -> ExitCode {
    let Arguments { rows, holdfast, release, seed, workloads, alone } = Arguments::parse();
    let beside = || std::env::current_exe().expect("this program's path").with_file_name("holdfast");
    let mut bench = Bench {
        holdfast: holdfast.unwrap_or_else(beside).canonicalize().expect("the holdfast binary"),
        release: release.map(|path| path.canonicalize().expect("the release's binary")),
        seed: seed.unwrap_or(std::process::id().into()),
        workloads,
        is_alone: alone,
        table: Table::begin(),
        stock_pods_per_cpu_second: None,
    };
    let is_named = |(name, _): &&(&str, Row)| rows.iter().any(|own| own == name);
    let usual = ROWS.iter().filter(|row| rows.is_empty() || is_named(row));
    for (name, run) in usual.chain(NODE_ROWS.iter().filter(is_named)) {
        bench.table.begin_row(name);
        run(&mut bench);
    }
    if bench.table.has_misses() { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}
