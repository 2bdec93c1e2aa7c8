//! A report as text or as JSON.

mod json;
mod text;

use std::io::{self, Write};

use holdfast_sim::Report;

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub(crate) enum Format {
    #[default]
    Text,
    Json,
}

/// The runs that a report is the worst of.
#[derive(Clone, Copy)]
pub(crate) struct Runs {
    pub(crate) made: u32,
    pub(crate) failed: u32,
}

pub(crate) fn write(out: &mut impl Write, format: Format, report: &Report, runs: Runs) -> io::Result<()> {
    match format {
        Format::Text => text::write(out, report, runs),
        Format::Json => json::write(out, report),
    }
}
