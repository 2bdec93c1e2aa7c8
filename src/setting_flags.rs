//! Settings as command-line flags, which are read as the stock components read theirs.

use anyhow::{anyhow, bail};
use clap::{Arg, ArgAction, ArgMatches};
use holdfast_protocol::Settings;
use holdfast_protocol::settings::{self, Component, Setting};
use tracing::warn;

/// The settings of `watch`: the cloud, its groups and the address of the metrics.
const FOR_WATCH: [&str; 6] = [
    "cloud-provider",
    "cloud-config",
    "nodes",
    "node-group-auto-discovery",
    "scan-interval",
    "metrics-address",
];

pub(crate) type AllSettings = SettingFlags<true>;
pub(crate) type WatchSettings = SettingFlags<false>;

/// One flag for each setting, with every value that was given. A setting that has one value keeps the last.
pub(crate) struct SettingFlags<const ALL: bool>(Vec<(&'static Setting, String)>);

impl<const ALL: bool> SettingFlags<ALL> {
    fn selected() -> impl Iterator<Item = &'static Setting> {
        settings::all().filter(|setting| ALL || FOR_WATCH.contains(&setting.name))
    }

    pub(crate) fn into_settings(self) -> anyhow::Result<Settings> {
        let mut settings = Settings::default();
        for (Setting { name, home, .. }, value) in self.0 {
            if let Component::Elsewhere(program, _) = home {
                bail!("--{name} is a flag of {program}, which holdfast does not replace; set it there");
            }
            if let Some(warning) = settings.set(name, &value).map_err(|problem| anyhow!(problem))? {
                warn!("{warning}");
            }
        }
        Ok(settings)
    }
}

impl<const ALL: bool> clap::Args for SettingFlags<ALL> {
    fn augment_args(command: clap::Command) -> clap::Command {
        command.args(Self::selected().map(|setting| {
            Arg::new(setting.name)
                .long(setting.name)
                .short(setting.name.parse::<char>().ok())
                .action(ArgAction::Append)
                .value_name("VALUE")
                .num_args(0..=1)
                .default_missing_value("true")
                .allow_negative_numbers(true)
                .help(setting.help)
                .help_heading("Settings")
                .hide(!matches!(setting.home, Component::Holdfast(_)))
        }))
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}

impl<const ALL: bool> clap::FromArgMatches for SettingFlags<ALL> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = |setting: &'static Setting| {
            let values = matches.get_many::<String>(setting.name).into_iter().flatten();
            values.map(move |value| (setting, value.clone()))
        };
        Ok(Self(Self::selected().flat_map(given).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}
