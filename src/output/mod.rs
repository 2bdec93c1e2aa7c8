//! Results as text, as JSON or as a page.

mod answer_json;
mod answer_text;
mod check_json;
mod check_sarif;
mod check_text;
#[cfg(target_os = "linux")]
mod checkup_json;
#[cfg(target_os = "linux")]
mod checkup_text;
mod html;
mod json;
mod layout;
mod report_json;
mod report_runs;
mod report_text;
mod report_whatif;

use std::io::{self, BufWriter, StdoutLock, Write};

use anyhow::Context;
use holdfast_check::Verdict;
use holdfast_manifest::rfc3339;
use holdfast_model::{Time, format_duration};
use holdfast_sim::{Report, Spread};

pub(crate) use self::html::{ReportFlags, story_of_answer, story_of_run};
use crate::why::Answer;

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub(crate) enum Format {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub(crate) enum CheckFormat {
    #[default]
    Text,
    Json,
    Sarif,
}

/// What times are told from.
#[derive(Clone, Copy, Default)]
pub(crate) enum Epoch {
    #[default]
    Calendar,
    /// Time 0 of a simulation.
    Simulated(Time),
}

impl Epoch {
    pub(crate) fn text(self, time: Time) -> String {
        match self {
            Self::Calendar => rfc3339(time.whole_seconds()),
            Self::Simulated(began) if time < began => format!("-{}", format_duration(began.since(time))),
            Self::Simulated(began) => format_duration(time.since(began)),
        }
    }
}

/// Writes to standard output. A reader that has seen enough, as `head` has, is no error.
pub(crate) fn print(
    write: impl FnOnce(&mut BufWriter<StdoutLock<'_>>) -> io::Result<()>,
) -> anyhow::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(error).context("cannot write the result")
        }
        _ => Ok(()),
    }
}

pub(crate) fn write_report(
    out: &mut impl Write,
    format: Format,
    report: &Report,
    spread: &Spread,
) -> io::Result<()> {
    match format {
        Format::Text => report_text::write(out, report, spread),
        Format::Json => report_json::write(out, report, spread),
    }
}

pub(crate) fn write_answer(out: &mut impl Write, format: Format, answer: &Answer) -> io::Result<()> {
    match format {
        Format::Text => answer_text::write(out, answer),
        Format::Json => answer_json::write(out, answer),
    }
}

#[cfg(target_os = "linux")]
pub(crate) fn write_checkup(
    out: &mut impl Write,
    format: Format,
    checkup: &crate::node::Checkup,
) -> io::Result<()> {
    match format {
        Format::Text => checkup_text::write(out, checkup),
        Format::Json => checkup_json::write(out, checkup),
    }
}

pub(crate) fn write_verdict(out: &mut impl Write, format: CheckFormat, verdict: &Verdict) -> io::Result<()> {
    match format {
        CheckFormat::Text => check_text::write(out, verdict),
        CheckFormat::Json => check_json::write(out, verdict),
        CheckFormat::Sarif => check_sarif::write(out, verdict),
    }
}
