//! `holdfast node`.

mod checkup_json;
mod checkup_text;
mod guard;
mod run;

use std::process::ExitCode;

use holdfast_model::Name;
use holdfast_node_io::host::Machine;

/// The subcommands of `node`.
#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Beside the kubelet: say when this node's systemd is choking, and keep new pods away until it is well
    ///
    /// With --once the exit status is 0 for a node that is well, 1 for one that is sick, and 2 if that
    /// could not be told.
    Guard(guard::Arguments),
    /// In place of the kubelet: register this node, and run its pods
    ///
    /// The pods go on when it is stopped or killed, and it adopts them when it starts again.
    Run(run::Arguments),
}

/// The flags that both subcommands of `node` take.
#[derive(clap::Args)]
struct NodeFlags {
    /// [default: the host name]
    #[arg(long, value_name = "NAME", value_parser = parse_node_name)]
    node_name: Option<Name>,

    #[arg(long, value_name = "URL", default_value = "unix:///run/containerd/containerd.sock")]
    container_runtime_endpoint: String,
}

impl NodeFlags {
    fn name(&self, machine: &Machine) -> Result<Name, holdfast_node_io::Error> {
        self.node_name.clone().map_or_else(|| machine.host_name(), Ok)
    }
}

pub(crate) fn execute(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Guard(arguments) => guard::execute(arguments),
        Command::Run(arguments) => run::execute(arguments),
    }
}

/// It goes into paths and selectors.
fn parse_node_name(text: &str) -> Result<Name, &'static str> {
    let is_valid = text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte));
    let expected = "expected the name of a node: letters, digits, '-' and '.'";
    if is_valid { Ok(text.to_lowercase().into()) } else { Err(expected) }
}
