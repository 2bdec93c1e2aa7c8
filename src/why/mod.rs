//! `holdfast why`.

mod sources;

use std::path::PathBuf;

use anyhow::{Context, ensure};
use holdfast_analysis::why::{AnswerBuilder, Moment, Period, Play};
use holdfast_ledger::Target;
use holdfast_ledger::logs::Logs;
use holdfast_model::Name;
use holdfast_protocol::Policy;
use holdfast_report::{outcome_of_answer, why};

use crate::flags::{Cluster, parse_namespace, parse_setting, policy_parser};
use crate::output::{self, Format};
use crate::page_file::ReportFlags;
use crate::progress;

/// The arguments of `why`.
#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Such as pod/web-1, deployment/web, node/n1, zone/a or namespace/shop [default: a summary by cause]
    target: Option<Target>,

    /// The target's namespace [default: the context's, or else wherever the target is]
    #[arg(short, long, value_name = "NAME", value_parser = parse_namespace)]
    namespace: Option<Name>,

    /// Ask this ledger, and not the cluster [default: holdfast.db or else the cluster's own, beside the cluster]
    #[arg(long, value_name = "FILE")]
    ledger: Option<PathBuf>,

    /// Ask about these dumps, Events, audit logs or manifests, and not the cluster; a scenario among them is played
    #[arg(short = 'f', long = "filename", value_name = "PATH")]
    files: Vec<PathBuf>,

    /// Only what died after this: a time such as 2027-01-01T03:00Z, or how long ago, such as 1h or 2d
    #[arg(long, value_name = "DURATION|TIME")]
    since: Option<Moment>,

    /// Only what died before this
    #[arg(long, value_name = "DURATION|TIME")]
    until: Option<Moment>,

    /// Also say when the pods would be evicted, if their healthy nodes went silent
    #[arg(long)]
    deadlines: bool,

    /// A setting that the cluster has, such as node-monitor-grace-period=40s
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = parse_setting)]
    settings: Vec<(Name, Name)>,

    /// Play the files, with these decisions [default: holdfast]
    #[arg(long, value_parser = policy_parser(), requires = "files", conflicts_with = "ledger")]
    policy: Option<Policy>,

    /// Play the files, with the delays and ties that this decides [default: 0]
    #[arg(long, value_name = "N", requires = "files", conflicts_with = "ledger")]
    seed: Option<u64>,

    #[command(flatten)]
    report: ReportFlags,

    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    output: Format,

    #[command(flatten)]
    cluster: Cluster,
}

pub(crate) fn execute(arguments: Arguments) -> anyhow::Result<()> {
    let Arguments { target, namespace, ledger, files, since, until, settings, policy, seed, report, .. } =
        arguments;
    let period = Period { since, until };
    ensure!(!period.is_reversed(), "--until is earlier than --since");
    let compared = report.other_policy(policy.unwrap_or_default());
    let is_played = policy.is_some() || seed.is_some() || compared.is_some();
    let play = is_played.then(|| Play { policy: policy.unwrap_or_default(), seed: seed.unwrap_or_default() });
    ensure!(
        compared.is_none() || (ledger.is_none() && !files.is_empty()),
        "--compare plays files under both policies, so it needs -f and no --ledger"
    );
    ensure!(
        compared.is_none() || report.has_page(),
        "why shows the other policy only in a page, so --compare needs --report"
    );
    let page = report.open()?;
    let new_builder = || {
        AnswerBuilder::new(target.clone(), namespace.clone(), period, settings.clone(), arguments.deadlines)
    };
    progress::stage("Reading the evidence");
    let (mut builder, mut other) = (new_builder(), None);
    match (ledger, files.as_slice()) {
        (None, []) => sources::read_cluster(&mut builder, &arguments.cluster.into())?,
        (Some(ledger), []) => sources::read_ledger(&mut builder, &ledger)?,
        (ledger, files) => {
            let mut logs = Logs::default();
            let input = holdfast_input::read_with_logs(files, &mut |entry| logs.add(entry))?;
            if let Some((policy, play)) = compared.zip(play) {
                other.insert(new_builder()).add_files(input.clone(), &logs, Some(Play { policy, ..play }))?;
            }
            if input.objects.is_empty() && input.node_groups.is_empty() {
                ensure!(play.is_none(), "the files hold only logs, so there is nothing to play");
                ledger.map_or(Ok(()), |path| sources::read_ledger(&mut builder, &path))?;
                builder.add_logs(input, &logs);
            } else {
                if let Some(path) = &ledger {
                    sources::with_ledger(path, |ledger| sources::read_deaths(&mut builder, ledger, path))?;
                }
                builder.add_files(input, &logs, play)?
            }
        }
    }
    let answer = builder.finish()?;
    if let Some(page) = page {
        let other = other.map(AnswerBuilder::finish).transpose().context("under the other policy")?;
        let outcomes: Vec<_> = [&answer].into_iter().chain(&other).map(outcome_of_answer).collect();
        page.write(&target.map_or("why".to_owned(), |target| format!("why {target}")), &outcomes)?;
    }
    output::print(|out| match arguments.output {
        Format::Text => why::text::write(out, &answer),
        Format::Json => why::json::write(out, &answer),
    })
}
