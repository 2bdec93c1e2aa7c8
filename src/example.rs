//! `holdfast example`.

use std::io::Write;

use clap::builder::PossibleValuesParser;

use crate::output;

macro_rules! examples {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../examples/", $name, ".yaml")))),*] };
}

const EXAMPLES: [(&str, &str); 9] = examples![
    "consolidation",
    "drain",
    "preemption",
    "silent-node",
    "silent-node-30s",
    "slow-starts",
    "vpa-restart",
    "zone-groups",
    "zone-rebalance"
];

/// The arguments of `example`.
#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// [default: list them]
    #[arg(value_parser = PossibleValuesParser::new(EXAMPLES.map(|(name, _)| name)))]
    name: Option<String>,
}

pub(crate) fn execute(Arguments { name }: Arguments) -> anyhow::Result<()> {
    output::print(|out| match EXAMPLES.iter().find(|(example, _)| name.as_deref() == Some(example)) {
        Some((_, text)) => out.write_all(text.as_bytes()),
        None => EXAMPLES.iter().try_for_each(|(example, _)| writeln!(out, "{example}")),
    })
}
