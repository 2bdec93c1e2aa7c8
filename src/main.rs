//! The `holdfast` command line. It reads arguments and writes results, and decides nothing.

mod output;
mod run;
mod simulate;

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
    /// Run control loops against a real cluster
    Run(run::Arguments),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Simulate(arguments) => simulate::execute(&arguments),
        Command::Run(arguments) => run::execute(arguments),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {}", printable(format_args!("{error:#}")));
        ExitCode::from(2)
    })
}
