//! `holdfast simulate`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use holdfast_input::Input;
use holdfast_model::{Name, parse_duration};
use holdfast_protocol::Policy;
use holdfast_sim::{Options, Simulation};

use crate::flags::{parse_namespace, policy_parser};
use crate::play::{PlayFlags, Playable};

/// The arguments of `simulate`.
#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// YAML or JSON files, directories or archives of them, or - for standard input
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,

    /// The namespace of objects and targets that name none [default: default]
    #[arg(short, long, value_parser = parse_namespace)]
    namespace: Option<Name>,

    /// How long to simulate, such as 30m or 2d [default: the scenario's duration, or until the cluster settles]
    #[arg(long = "for", value_parser = parse_duration)]
    duration: Option<Duration>,

    /// Whose decisions to play
    #[arg(long, default_value = "holdfast", value_parser = policy_parser())]
    policy: Policy,

    #[command(flatten)]
    play: PlayFlags,
}

pub(crate) fn execute(
    Arguments { paths, namespace, duration, policy, play }: &Arguments,
) -> anyhow::Result<ExitCode> {
    let options = Options { policy: *policy, duration: *duration, ..Options::default() };
    play.play("simulate", options, || Ok(holdfast_input::read_in(paths, namespace.clone())?), prepare)
}

fn prepare(input: Input, options: &Options) -> anyhow::Result<Playable> {
    let simulation = Simulation::new(input, options)?;
    let settings = simulation.settings().clone();
    Ok(Playable { settings, run: Box::new(move |seed| Ok(simulation.run(seed)?)) })
}
