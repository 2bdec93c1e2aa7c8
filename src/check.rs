//! `holdfast check`.

use std::process::ExitCode;

use holdfast_analysis::check::{Options, check};
use holdfast_model::Name;
use holdfast_protocol::Severity;
use holdfast_report::check::{json, sarif, text};

use crate::flags::{Source, parse_namespace, parse_setting};
use crate::output::{self, CheckFormat};
use crate::progress;

/// The arguments of `check`.
#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    source: Source,

    /// Put objects that name no namespace in this one, and leave out the findings about others [default: all namespaces]
    #[arg(short, long, value_parser = parse_namespace)]
    namespace: Option<Name>,

    /// Tell a setting that the input does not show, such as node-monitor-grace-period=40s
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = parse_setting)]
    settings: Vec<(Name, Name)>,

    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    output: CheckFormat,
}

pub(crate) fn execute(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let Arguments { source, namespace, settings, output } = arguments;
    progress::stage("Reading the cluster");
    let input = source.read(namespace.clone())?;
    progress::stage("Checking");
    let mut verdict = check(input, &Options { settings, namespace })?;
    if source.is_live() {
        // The places would be lines of a snapshot that is in no file.
        verdict.findings.iter_mut().for_each(|finding| finding.place = None);
    }
    output::print(|out| match output {
        CheckFormat::Text => text::write(out, &verdict),
        CheckFormat::Json => json::write(out, &verdict),
        CheckFormat::Sarif => sarif::write(out, &verdict),
    })?;
    Ok(if verdict.count(Severity::Error) > 0 { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
