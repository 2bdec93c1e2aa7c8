//! `--report`: the file that the HTML page is written to.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use holdfast_protocol::Policy;
use holdfast_report::html::{self, Outcome};

/// The flags that ask for an HTML report.
#[derive(clap::Args)]
pub(crate) struct ReportFlags {
    /// Also write the result as one self-contained page, with a timeline and charts
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,

    /// Set the other policy beside this one, with the same seed: its bill and its evictions, and all of it in the report
    #[arg(long)]
    compare: bool,
}

impl ReportFlags {
    /// To be called before the work, which a path that cannot be written would waste.
    pub(crate) fn open(&self) -> anyhow::Result<Option<PageFile>> {
        let open = |path| PageFile::open(path).with_context(|| unwritable(path));
        self.report.as_deref().map(open).transpose()
    }

    pub(crate) fn has_page(&self) -> bool {
        self.report.is_some()
    }

    /// The policy to set beside this one, if that was asked for.
    pub(crate) fn other_policy(&self, policy: Policy) -> Option<Policy> {
        self.compare.then_some(if policy == Policy::Stock { Policy::Holdfast } else { Policy::Stock })
    }
}

/// The report's file. A command that fails leaves an earlier report as it was, and no empty file.
pub(crate) struct PageFile {
    path: PathBuf,
    is_placeholder: bool,
}

impl PageFile {
    fn open(path: &Path) -> anyhow::Result<Self> {
        // In `--report a.yaml b.yaml`, the name was forgotten.
        ensure!(!path.is_file() || is_replaceable(path)?, "it would replace a file that is not HTML");
        let is_placeholder = path.symlink_metadata().is_err();
        File::options().append(true).create(true).open(path)?;
        Ok(Self { path: path.to_owned(), is_placeholder })
    }

    /// `command` is such as `whatif drain node/n1`. The outcome that was asked for comes first.
    pub(crate) fn write(mut self, command: &str, outcomes: &[Outcome]) -> anyhow::Result<()> {
        let mut out = BufWriter::new(File::create(&self.path).with_context(|| unwritable(&self.path))?);
        let written = html::write(&mut out, command, outcomes).and_then(|()| out.flush());
        written.with_context(|| unwritable(&self.path))?;
        self.is_placeholder = false;
        Ok(())
    }
}

impl Drop for PageFile {
    fn drop(&mut self) {
        if self.is_placeholder {
            fs::remove_file(&self.path).ok();
        }
    }
}

fn is_replaceable(path: &Path) -> io::Result<bool> {
    let mut start = Vec::new();
    File::open(path)?.take(1).read_to_end(&mut start)?;
    Ok(matches!(start[..], [] | [b'<']) || path.extension().is_some_and(|extension| extension == "html"))
}

fn unwritable(path: &Path) -> String {
    format!("cannot write the report {}", path.display())
}
