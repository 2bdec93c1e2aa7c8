//! Results as text, as JSON or as a page.

use std::io::{self, BufWriter, StdoutLock, Write};

use anyhow::Context;

type Stdout = BufWriter<StdoutLock<'static>>;

/// The values of `--output` and `--log-format`.
#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub(crate) enum Format {
    #[default]
    Text,
    Json,
}

/// The values of `--output` for `check`.
#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub(crate) enum CheckFormat {
    #[default]
    Text,
    Json,
    Sarif,
}

/// Writes to standard output. A reader that has seen enough, as `head` has, is no error.
pub(crate) fn print(write: impl FnOnce(&mut Stdout) -> io::Result<()>) -> anyhow::Result<()> {
    crate::progress::finish();
    let mut out = BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.context("cannot write the result"),
    }
}
