//! The `holdfast` command line. It reads arguments and writes results, and decides nothing.

mod check;
mod example;
mod flags;
mod limit;
mod logging;
#[cfg(target_os = "linux")]
mod node;
mod output;
mod page_file;
mod play;
mod progress;
mod run;
mod setting_flags;
mod simulate;
mod snapshot;
mod watch;
mod whatif;
mod why;

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};
use holdfast_model::text::printable;
#[cfg(target_os = "linux")]
use nix::sys::prctl;

/// The control loops that decide where Kubernetes pods run and when they die.
///
/// Exit status: 0 if all is well, 1 for a failed expectation or a broken promise, and 2 if the input
/// could not be evaluated.
#[derive(Parser)]
#[command(name = "holdfast", version)]
struct CommandLine {
    #[command(subcommand)]
    command: Command,

    /// The form of the log on standard error
    #[arg(long, global = true, value_enum, default_value_t, value_name = "FORMAT", help_heading = "Log")]
    log_format: output::Format,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Play manifests, cluster dumps and a scenario in a simulated cluster
    Simulate(simulate::Arguments),
    /// Rehearse a drain, a loss, a change or a restart, on files or on the current context
    #[command(subcommand)]
    Whatif(Box<whatif::Command>),
    /// Print what the simulator needs of a cluster, with read access only and without secrets
    Snapshot(snapshot::Arguments),
    /// Find hazards in manifests or a cluster before they bite
    Check(check::Arguments),
    /// Record who ends each pod and node, with read access only
    Watch(watch::Arguments),
    /// Say why something died, why it is Pending, or when it would be evicted
    Why(why::Arguments),
    /// Run control loops against a real cluster
    Run(Box<run::Arguments>),
    /// Work on the node that this runs on
    #[cfg(target_os = "linux")]
    #[command(subcommand)]
    Node(Box<node::Command>),
    /// Hold every termination that holdfast chooses
    Pause(flags::Cluster),
    /// End a pause
    Resume(flags::Cluster),
    /// Print the definitions of holdfast's custom resources, for `kubectl apply -f -`
    Crds {
        /// Add those of VerticalPodAutoscaler and its checkpoint, for a cluster that does not have them
        #[arg(long)]
        vpa: bool,
    },
    /// Print a scenario that comes with holdfast, for `holdfast simulate -`
    Example(example::Arguments),
    /// Print the script with which a shell completes holdfast's commands and flags
    Completion { shell: clap_complete::Shell },
}

/// Reading a large dump is mostly small allocations.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// kubectl runs a program of this name for `kubectl holdfast`.
const PLUGIN: &str = "kubectl-holdfast";

fn read_command_line() -> CommandLine {
    let is_plugin = std::env::args_os().next().is_some_and(|program| Path::new(&program).ends_with(PLUGIN));
    let syntax = CommandLine::command().bin_name(if is_plugin { "kubectl holdfast" } else { "holdfast" });
    CommandLine::from_arg_matches(&syntax.get_matches()).unwrap_or_else(|error| error.exit())
}

fn print_completion(shell: clap_complete::Shell) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut CommandLine::command(), "holdfast", &mut script);
    output::print(|out| out.write_all(&script))
}

/// The commands that judge something choose their exit status. The others succeed or fail.
fn execute(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Simulate(arguments) => return simulate::execute(&arguments),
        Command::Whatif(command) => return whatif::execute(*command),
        Command::Check(arguments) => return check::execute(arguments),
        #[cfg(target_os = "linux")]
        Command::Node(command) => return node::execute(*command),
        Command::Snapshot(arguments) => snapshot::execute(arguments)?,
        Command::Watch(arguments) => watch::execute(arguments)?,
        Command::Why(arguments) => why::execute(arguments)?,
        Command::Run(arguments) => run::execute(*arguments)?,
        Command::Pause(cluster) => limit::set_paused(cluster, true)?,
        Command::Resume(cluster) => limit::set_paused(cluster, false)?,
        Command::Crds { vpa } => limit::print_definitions(vpa)?,
        Command::Example(arguments) => example::execute(arguments)?,
        Command::Completion { shell } => print_completion(shell)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn main() -> ExitCode {
    // Huge pages speed up a large simulation, but would double the memory of a small process that keeps running.
    // Reading the command line already allocates, so they are off until the command is known. The allocator still
    // takes two before `main`, unless MIMALLOC_ALLOW_THP=0 is set.
    #[cfg(target_os = "linux")]
    let is_turned_off = prctl::get_thp_disable() == Ok(false) && prctl::set_thp_disable(true).is_ok();
    let CommandLine { command, log_format } = read_command_line();
    #[cfg(target_os = "linux")]
    if is_turned_off && !matches!(command, Command::Run(_) | Command::Watch(_) | Command::Node(_)) {
        prctl::set_thp_disable(false).ok();
    }
    logging::start(log_format);
    let outcome = execute(command);
    progress::finish();
    outcome.unwrap_or_else(|error| {
        let message = printable(format_args!("{error:#}"));
        match log_format {
            output::Format::Text => eprintln!("error: {message}"),
            output::Format::Json => tracing::error!("{message}"),
        }
        ExitCode::from(2)
    })
}
