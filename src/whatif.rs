//! `holdfast whatif`.

use std::num::NonZero;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use holdfast_model::text::some_of;
use holdfast_model::{Name, parse_duration};
use holdfast_protocol::{Loop, Policy};
use holdfast_sim::Options;
use holdfast_sim::whatif::{Place, Question, Scalable, WhatIf};

use crate::flags::{Source, parse_namespace, policy_parser};
use crate::play::{PlayFlags, Playable};

/// The subcommands of `whatif`.
#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Does the drain finish, how long does it take, and what blocks it?
    ///
    /// As kubectl drain --ignore-daemonsets --delete-emptydir-data --force.
    Drain {
        #[command(flatten)]
        nodes: Nodes,

        /// How many nodes to drain at a time; all are cordoned first
        #[arg(long, value_name = "N", default_value = "1")]
        parallelism: NonZero<usize>,

        #[command(flatten)]
        common: Common,
    },
    /// What goes down, and for how long, if nodes or a zone go silent for good?
    Lose {
        #[command(flatten)]
        nodes: Nodes,

        #[command(flatten)]
        common: Common,
    },
    /// Does this change roll out, and whom does it preempt?
    Apply {
        /// What to apply: files, directories, or - for standard input. The cluster is given with -f
        #[arg(required = true, value_name = "PATH")]
        paths: Vec<PathBuf>,

        #[command(flatten)]
        common: Common,
    },
    /// Do that many replicas fit, and whom do they preempt?
    Scale {
        /// Such as deployment/web, statefulset/db or nodegroup/workers
        target: Scalable,

        #[arg(value_name = "N")]
        replicas: u32,

        #[command(flatten)]
        common: Common,
    },
    /// What does a control loop do after it is killed and starts again?
    Restart {
        #[arg(value_name = "LOOP", value_parser = loop_parser())]
        only: std::option::Option<Loop>,

        #[command(flatten)]
        common: Common,
    },
}

/// The nodes to drain or to lose.
#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub(crate) struct Nodes {
    /// NAME, node/NAME or zone/NAME
    #[arg(value_name = "TARGET")]
    targets: Vec<Place>,

    /// The nodes with these labels, such as pool=web,gpu!=true
    #[arg(short = 'l', long, value_name = "LABELS", value_parser = Place::labelled)]
    selector: Option<Place>,
}

/// The flags that all subcommands of `whatif` take.
#[derive(clap::Args)]
pub(crate) struct Common {
    #[command(flatten)]
    source: Source,

    /// The namespace of the target, and of objects in files that name none [default: the context's]
    #[arg(short, long, value_parser = parse_namespace)]
    namespace: Option<Name>,

    /// Show only this much of what follows the action, such as 10m [default: until the cluster settles]
    #[arg(long = "for", value_parser = parse_duration)]
    duration: Option<Duration>,

    /// Whose decisions to play
    #[arg(long, default_value = "stock", value_parser = policy_parser())]
    policy: Policy,

    #[command(flatten)]
    play: PlayFlags,
}

/// `None` stands for all the loops.
fn loop_parser() -> impl TypedValueParser<Value = Option<Loop>> {
    let names = PossibleValuesParser::new(Loop::ALL.map(Loop::name).into_iter().chain(["all"]));
    names.map(|name| Loop::ALL.into_iter().find(|known| known.name() == name))
}

impl Nodes {
    fn into_places(self) -> Vec<Place> {
        self.targets.into_iter().chain(self.selector).collect()
    }
}

impl Common {
    fn namespace(&self) -> anyhow::Result<Option<Name>> {
        self.namespace.clone().map_or_else(|| self.source.namespace(), |given| Ok(Some(given)))
    }
}

pub(crate) fn execute(command: Command) -> anyhow::Result<ExitCode> {
    let (title, question, common) = match command {
        Command::Drain { nodes, parallelism, common } => {
            let places = nodes.into_places();
            (format!("drain {}", some_of(&places)), Question::Drain { places, parallelism }, common)
        }
        Command::Lose { nodes, common } => {
            let places = nodes.into_places();
            (format!("lose {}", some_of(&places)), Question::Lose(places), common)
        }
        Command::Apply { paths, common } => {
            let change = holdfast_input::read_change(&paths, common.namespace()?)?;
            let title = format!("apply {}", some_of(paths.iter().map(|path| path.display())));
            (title, Question::Apply(change.into()), common)
        }
        Command::Scale { target, replicas, common } => {
            let title = format!("scale {target} {replicas}");
            (title, Question::Scale { target, namespace: common.namespace()?, replicas }, common)
        }
        Command::Restart { only, common } => {
            (format!("restart {}", only.map_or("all", Loop::name)), Question::Restart(only), common)
        }
    };
    let prepare = |input, options: &Options| {
        let what_if = WhatIf::new(input, &question, options)?;
        let settings = what_if.simulation().settings().clone();
        Ok(Playable { settings, run: Box::new(move |seed| Ok(what_if.run(seed)?)) })
    };
    let options = Options { policy: common.policy, duration: common.duration, ..Options::default() };
    common.play.play(
        &format!("whatif {title}"),
        options,
        || common.source.read(common.namespace.clone()),
        prepare,
    )
}
