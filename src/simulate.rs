//! `holdfast simulate`.

use std::cmp::Reverse;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use holdfast_ledger::{Entry, Facts, Ledger, Living, Record};
use holdfast_manifest::InputError;
use holdfast_model::{Cause, DisruptionLimit, Name, Policy, parse_duration};
use holdfast_sim::{Options, Report, Simulation};

use crate::flags::{parse_setting, policy_parser};
use crate::output::{self, Format, ReportFlags, Runs};

const MOST_RUNS: i64 = 1_000_000;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// YAML or JSON files, directories of them, or - for standard input
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,

    /// How long to simulate, such as 30m or 2d [default: the scenario's duration, or until the cluster settles]
    #[arg(long = "for", value_parser = parse_duration)]
    duration: Option<Duration>,

    /// Decides every delay and every tie
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,

    /// Try this many seeds, counting up from --seed, and report the worst run
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=MOST_RUNS))]
    runs: u32,

    /// Whose decisions to play
    #[arg(long, default_value = "holdfast", value_parser = policy_parser())]
    policy: Policy,

    /// Change a setting, such as preemption-wait=2m; wins over the scenario
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = parse_setting)]
    settings: Vec<(Name, Name)>,

    #[command(flatten)]
    report: ReportFlags,

    /// Record the run in this file, for `why`; an earlier simulation in it is replaced
    #[arg(long, value_name = "FILE")]
    ledger: Option<PathBuf>,

    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    output: Format,
}

pub(crate) fn execute(arguments: &Arguments) -> anyhow::Result<ExitCode> {
    let Arguments { policy, duration, .. } = *arguments;
    let page = arguments.report.open()?;
    let (settings, records_vitals) = (arguments.settings.clone(), page.is_some());
    let options = Options { policy, duration, settings, records_vitals, ..Options::default() };
    let input = holdfast_manifest::read(&arguments.paths)?;
    let rival = arguments.report.rival_of(policy);
    let rival = rival
        .map(|policy| Simulation::new(input.clone(), &Options { policy, ..options.clone() }))
        .transpose()?;
    let simulation = Simulation::new(input, &options)?;
    let open = |path| {
        Ledger::open_for_simulation(path).map(|ledger| (ledger, path)).with_context(|| unwritable(path))
    };
    let mut ledger = arguments.ledger.as_deref().map(open).transpose()?;
    let (report, runs) =
        worst_run(&simulation, arguments.seed, arguments.runs)?.context("no run was made")?;

    if let Some((ledger, path)) = &mut ledger {
        ledger.replace_all(&entries(&simulation, &report)).with_context(|| unwritable(path))?;
    }
    if let Some(page) = page {
        let mut stories = vec![output::story_of_run(&report, runs)];
        if let Some(rival) = rival {
            let other = rival.run(report.seed).context("under the other policy")?;
            stories.push(output::story_of_run(&other, Runs { made: 1, failed: 0 }));
        }
        page.write("simulate", &stories)?;
    }
    output::print(|out| output::write_report(out, arguments.output, &report, runs))?;
    Ok(if report.failures() > 0 { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn unwritable(path: &Path) -> String {
    format!("cannot write the ledger {}", path.display())
}

fn entries(simulation: &Simulation, report: &Report) -> Vec<Entry> {
    let facts = Facts {
        is_simulated: true,
        since: Some(report.began),
        seen_until: Some(report.began + report.elapsed),
        grace: Some(simulation.settings().node_monitor_grace_period),
        is_paused: DisruptionLimit::pausing(&report.cluster).is_some(),
        ..Facts::default()
    };
    let deaths = report.disruptions.iter().enumerate().map(|(index, disruption)| {
        let is_kill = disruption.account.cause == Cause::Oom;
        let occurrence = if is_kill { index.to_string() } else { String::new() };
        Entry::Death(Record { occurrence, ..disruption.clone().into() })
    });
    deaths
        .chain(Living::all_in(&report.cluster).into_iter().map(Entry::Alive))
        .chain([Entry::Facts(facts)])
        .collect()
}

type Worst = Option<(Report, Runs)>;

/// Shares the seeds out among the cores. Of equally bad runs, the one with the lowest seed counts.
fn worst_run(simulation: &Simulation, first_seed: u64, runs: u32) -> Result<Worst, InputError> {
    let threads = std::thread::available_parallelism().map_or(1, NonZero::get);
    let share = |thread: usize| {
        (0..runs).skip(thread).step_by(threads).try_fold(None, |worst, run| {
            let report = simulation.run(first_seed.wrapping_add(run.into()))?;
            let runs = Runs { made: 1, failed: u32::from(report.failures() > 0) };
            Ok(worse(worst, Some((report, runs))))
        })
    };
    std::thread::scope(|scope| {
        let others: Vec<_> =
            (1..threads.min(runs as usize)).map(|thread| scope.spawn(move || share(thread))).collect();
        others.into_iter().try_fold(share(0)?, |worst, thread| {
            Ok(worse(worst, thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?))
        })
    })
}

fn worse(a: Worst, b: Worst) -> Worst {
    a.into_iter().chain(b).reduce(|(a, a_runs), (b, b_runs)| {
        let report = std::cmp::max_by_key(a, b, |report| (report.badness(), Reverse(report.seed)));
        (report, Runs { made: a_runs.made + b_runs.made, failed: a_runs.failed + b_runs.failed })
    })
}
