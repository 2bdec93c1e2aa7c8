//! `holdfast run`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{anyhow, bail};
use clap::{Arg, ArgAction, ArgMatches, ValueEnum};
use holdfast_model::settings::{Home, SETTINGS, Setting, boolean};
use holdfast_model::{Settings, well_known};
use tracing::warn;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The loops to run, separated by commas
    #[arg(long, required = true, value_delimiter = ',', value_name = "LOOPS")]
    controllers: Vec<Controller>,

    /// Schedule the pods that have this schedulerName
    #[arg(long, value_name = "NAME", default_value = well_known::HOLDFAST_SCHEDULER, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    scheduler_name: String,

    /// [default: $KUBECONFIG, then ~/.kube/config, then the pod's service account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// The kubeconfig context to use
    #[arg(long, value_name = "NAME")]
    context: Option<String>,

    /// Accepted, but this version keeps no ledger
    #[arg(long, value_name = "FILE")]
    ledger: Option<PathBuf>,

    /// Accepted, but this version elects no leader: run one replica
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1, default_value = "true", default_missing_value = "true", value_parser = boolean)]
    leader_elect: bool,

    #[command(flatten)]
    settings: SettingFlags,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Controller {
    Scheduler,
    #[value(hide = true)]
    NodeLifecycle,
    #[value(hide = true)]
    Vpa,
    #[value(hide = true)]
    Autoscaler,
}

/// One flag for each setting, with the values that were given.
struct SettingFlags(Vec<(&'static Setting, String)>);

impl clap::Args for SettingFlags {
    fn augment_args(command: clap::Command) -> clap::Command {
        command.args(SETTINGS.iter().map(|setting| {
            let flag = Arg::new(setting.name)
                .long(setting.name)
                .value_name("VALUE")
                .num_args(0..=1)
                .default_missing_value("true");
            flag.help(setting.help).help_heading("Settings").hide(!matches!(setting.home, Home::Holdfast(_)))
        }))
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for SettingFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given =
            |setting: &'static Setting| Some((setting, matches.get_one::<String>(setting.name)?.clone()));
        Ok(Self(SETTINGS.iter().filter_map(given).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}

pub(crate) fn execute(arguments: Arguments) -> anyhow::Result<ExitCode> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).init();
    if let Some(other) = arguments
        .controllers
        .iter()
        .filter(|own| **own != Controller::Scheduler)
        .find_map(ValueEnum::to_possible_value)
    {
        bail!("this version has no {} loop; it can run only --controllers scheduler", other.get_name());
    }
    let mut settings = Settings::default();
    for (setting, value) in &arguments.settings.0 {
        if matches!(setting.home, Home::ApiServer(_)) {
            bail!(
                "--{} is a flag of kube-apiserver, which holdfast does not replace; set it there",
                setting.name
            );
        }
        if let Some(warning) = settings.set(setting.name, value).map_err(|problem| anyhow!(problem))? {
            warn!("{warning}");
        }
    }
    if arguments.ledger.is_some() {
        warn!(
            "--ledger has no effect: this version keeps no ledger, and records reasons on the pods and in events"
        );
    }
    if arguments.leader_elect {
        warn!(
            "this version elects no leader, so run one replica only; --leader-elect=false says that you do"
        );
    }
    let Arguments { kubeconfig, context, scheduler_name, .. } = arguments;
    holdfast_live::run(holdfast_live::Options {
        kubeconfig,
        context,
        scheduler_name: scheduler_name.into(),
        settings,
    })?;
    Ok(ExitCode::SUCCESS)
}
