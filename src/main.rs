//! The `holdfast` command line. It reads arguments and writes results, and decides nothing.

mod allocator;
mod check;
mod flags;
mod limit;
#[cfg(target_os = "linux")]
mod node;
mod output;
mod play;
mod run;
mod setting_flags;
mod simulate;
mod snapshot;
mod watch;
mod whatif;
mod why;

use std::process::ExitCode;

use clap::Parser;
use holdfast_model::text::printable;

/// The control loops that decide where Kubernetes pods run and when they die.
///
/// Exit status: 0 if all is well, 1 for a failed expectation or a broken promise, and 2 if the input
/// could not be evaluated.
#[derive(Parser)]
#[command(name = "holdfast", version)]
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
}

fn main() -> ExitCode {
    let command = Command::parse();
    #[cfg(target_os = "linux")]
    if matches!(command, Command::Run(_) | Command::Watch(_) | Command::Node(_)) {
        allocator::restart_without_huge_pages();
    }
    // A log that cannot be written, as on a full disk, must stop nothing.
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false)
        .init();
    let outcome = match command {
        Command::Simulate(arguments) => simulate::execute(&arguments),
        Command::Whatif(command) => whatif::execute(*command),
        Command::Snapshot(arguments) => snapshot::execute(arguments),
        Command::Check(arguments) => check::execute(arguments),
        Command::Watch(arguments) => watch::execute(arguments),
        Command::Why(arguments) => why::execute(arguments),
        Command::Run(arguments) => run::execute(*arguments),
        #[cfg(target_os = "linux")]
        Command::Node(command) => node::execute(*command),
        Command::Pause(cluster) => limit::set_paused(cluster, true),
        Command::Resume(cluster) => limit::set_paused(cluster, false),
        Command::Crds { vpa } => limit::print_definitions(vpa),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {}", printable(format_args!("{error:#}")));
        ExitCode::from(2)
    })
}
