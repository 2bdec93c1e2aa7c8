//! What `simulate` and `whatif` share: their flags, the runs, and writing the result.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::Context;
use holdfast_input::Input;
use holdfast_ledger::{Entry, InventoryEntry, Ledger, LedgerMetadata, Record};
use holdfast_model::{DisruptionLimit, Name, Set, format_duration};
use holdfast_protocol::{Cause, Settings};
use holdfast_report::{outcome_of_run, simulation};
use holdfast_sim::whatif::Grade;
use holdfast_sim::{Options, Report, RunStatistics};

use rayon::prelude::*;

use crate::flags::parse_setting;
use crate::output::{self, Format};
use crate::page_file::ReportFlags;
use crate::progress;

const MAX_RUNS: i64 = 1_000_000;

/// The flags that `simulate` and `whatif` share.
#[derive(clap::Args)]
pub(crate) struct PlayFlags {
    /// Decides every delay and every tie
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,

    /// Try this many seeds, counting up from --seed, and report their range and the worst run
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=MAX_RUNS))]
    runs: u32,

    /// Add that range to the JSON, which is otherwise just what the worst seed replays
    #[arg(long)]
    range: bool,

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

/// A simulation that can be run with any seed.
pub(crate) struct Playable {
    pub(crate) settings: Settings,
    pub(crate) run: Box<dyn Fn(u64) -> anyhow::Result<Report> + Sync>,
}

impl PlayFlags {
    /// `command` is the title of the page. `options` has the policy and the duration.
    pub(crate) fn play(
        &self,
        command: &str,
        options: Options,
        read: impl FnOnce() -> anyhow::Result<Input>,
        prepare: impl Fn(Input, &Options) -> anyhow::Result<Playable>,
    ) -> anyhow::Result<ExitCode> {
        let page = self.report.open()?;
        let tell: fn(_) =
            |played| progress::stage(format!("Playing: {} of cluster time", format_duration(played)));
        let (settings, on_progress) = (self.settings.clone(), (self.runs == 1).then_some(tell));
        let options = Options { settings, on_progress, records_metrics: page.is_some(), ..options };
        progress::stage("Reading the cluster");
        let input = read()?;
        let prepare_with = |policy| prepare(input.clone(), &Options { policy, ..options.clone() });
        let other = self.report.other_policy(options.policy).map(prepare_with).transpose()?;
        let playable = prepare(input, &options)?;
        let open = |path| Ledger::open_for_simulation(path).with_context(|| unwritable(path));
        let mut ledger = self.ledger.as_deref().map(open).transpose()?.zip(self.ledger.as_deref());
        let Worst { report, stats } = worst_run(&playable, self.seed, self.runs)?;

        if let Some((ledger, path)) = &mut ledger {
            ledger.replace_all(&entries(&playable.settings, &report)).with_context(|| unwritable(path))?;
        }
        let other =
            other.map(|other| (other.run)(report.seed)).transpose().context("under the other policy")?;
        if let Some(page) = page {
            let mut outcomes = vec![outcome_of_run(&report, &stats)];
            outcomes.extend(other.iter().map(|run| outcome_of_run(run, &RunStatistics::of(run))));
            page.write(command, &outcomes)?;
        }
        let omits_range = matches!(self.output, Format::Json) && !self.range;
        let stats = if omits_range { RunStatistics::of(&report) } else { stats };
        output::print(|out| match self.output {
            Format::Text => simulation::text::write(out, &report, &stats, other.as_ref()),
            Format::Json => simulation::json::write(out, &report, &stats, other.as_ref()),
        })?;
        let status = match report.grade() {
            Grade::Ok | Grade::Warning => ExitCode::SUCCESS,
            Grade::Failed => ExitCode::FAILURE,
            Grade::Unknown => ExitCode::from(3),
        };
        // The process ends here, and taking a large cluster apart first would only make the user wait.
        std::mem::forget((report, playable));
        Ok(status)
    }
}

fn unwritable(path: &Path) -> String {
    format!("cannot write the ledger {}", path.display())
}

fn entries(settings: &Settings, report: &Report) -> Vec<Entry> {
    let facts = LedgerMetadata {
        is_simulated: true,
        since: Some(report.began),
        seen_until: Some(report.began + report.elapsed),
        grace: Some(settings.node_monitor_grace_period),
        is_paused: DisruptionLimit::pausing(&report.cluster).is_some(),
        ..LedgerMetadata::default()
    };
    let in_place = report.resizes.iter().filter(|resize| resize.in_place);
    let in_place: Set<_> = in_place.map(|resize| (resize.at, &resize.pod)).collect();
    let deaths = report.disruptions.iter().enumerate().map(|(index, disruption)| {
        let lives_on = match disruption.attribution.cause {
            Cause::Resize => in_place.contains(&(disruption.at, &disruption.subject.key)),
            cause => cause == Cause::Oom,
        };
        let occurrence = if lives_on { index.to_string() } else { String::new() };
        Entry::Death(Record { occurrence, ..disruption.clone().into() })
    });
    let alive = InventoryEntry::all_in(&report.cluster).into_iter().map(Entry::Alive);
    deaths.chain(alive).chain([Entry::Facts(facts)]).collect()
}

/// The worst of some runs, and the range of them all.
struct Worst {
    report: Report,
    stats: RunStatistics,
}

/// Uses all cores. Of equally bad runs the one with the lowest seed counts, and of errors the first.
fn worst_run(playable: &Playable, first_seed: u64, runs: u32) -> anyhow::Result<Worst> {
    let done = AtomicU32::new(0);
    progress::stage("Playing");
    let run = |run: u32| {
        let report = (playable.run)(first_seed.wrapping_add(run.into()));
        progress::stage(format!(
            "Playing: {} of {runs} runs are done",
            done.fetch_add(1, Ordering::Relaxed) + 1
        ));
        report.map(|report| Worst { stats: RunStatistics::of(&report), report })
    };
    let worse = |a: Worst, b: Worst| Worst {
        report: std::cmp::max_by_key(a.report, b.report, |report| (report.badness(), Reverse(report.seed))),
        stats: a.stats.join(b.stats),
    };
    let worst = (0..runs).into_par_iter().map(run).reduce_with(|a, b| Ok(worse(a?, b?)));

    worst.context("no run was made")?
}
