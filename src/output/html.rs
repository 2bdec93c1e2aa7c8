//! `--report`: the result as a page. It has the words of the text, so that the two never disagree.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use holdfast_model::Policy;
use holdfast_report::{Listing, Note, Story, Tone, Verdict};
use holdfast_sim::{Report, Spread};

use super::layout::Entry;
use super::{Epoch, answer_text, report_runs, report_text, report_whatif};
use crate::why::Answer;

#[derive(clap::Args)]
pub(crate) struct ReportFlags {
    /// Also write the result as one self-contained page, with a timeline and charts
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,

    /// In the report, set the other policy beside this one, with the same seed
    #[arg(long, requires = "report")]
    compare: bool,
}

impl ReportFlags {
    /// To be called before the work, which a path that cannot be written would waste.
    pub(crate) fn open(&self) -> anyhow::Result<Option<PageFile>> {
        let open = |path| PageFile::open(path).with_context(|| unwritable(path));
        self.report.as_deref().map(open).transpose()
    }

    /// The policy to set beside this one, if that was asked for.
    pub(crate) fn rival_of(&self, policy: Policy) -> Option<Policy> {
        self.compare.then_some(if policy == Policy::Stock { Policy::Holdfast } else { Policy::Stock })
    }
}

/// A command that fails leaves an earlier report as it was, and no empty file.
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

    /// `command` is such as `whatif drain node/n1`. The story that was asked for comes first.
    pub(crate) fn write(mut self, command: &str, stories: &[Story]) -> anyhow::Result<()> {
        let write = |mut out: BufWriter<File>| {
            holdfast_report::write(&mut out, command, stories).and_then(|()| out.flush())
        };
        File::create(&self.path)
            .map(BufWriter::new)
            .and_then(write)
            .with_context(|| unwritable(&self.path))?;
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
    Ok(matches!(start[..], [] | [b'<']) || path.extension().is_some_and(|own| own == "html"))
}

fn unwritable(path: &Path) -> String {
    format!("cannot write the report {}", path.display())
}

/// `line` is the first line of the text, such as `OK: no pod died.`
fn verdict_of(line: &str) -> Verdict {
    let (word, sentence) = line.split_once(": ").unwrap_or(("", line));
    let tone = match word {
        "FAILED" => Tone::Bad,
        "WARNING" => Tone::Doubtful,
        "OK" => Tone::Good,
        _ => Tone::Plain,
    };
    Verdict { tone, word: word.to_owned(), sentence: sentence.to_owned() }
}

fn listing(heading: &'static str, entries: impl Iterator<Item = Entry>) -> Listing {
    Listing {
        heading,
        notes: entries.map(|Entry(title, lines)| Note { title, lines, ..Note::default() }).collect(),
    }
}

/// The run must have been made with `Options::records_vitals`.
pub(crate) fn story_of_run(report: &Report, spread: &Spread) -> Story {
    let drains = report.judgement.iter().flat_map(|own| report_whatif::drains(report.began, own));
    let details = vec![
        listing("All runs", report_runs::entries(spread)),
        listing("Nodes drained", drains),
        listing("Resized", report_text::resizes(report)),
        listing("Scaled up", report_text::scale_ups(report)),
        listing("Node groups", report_text::node_groups(report)),
    ];
    let verdict = verdict_of(&report_text::verdict(report));
    Story { details, ..Story::of_run(report, verdict, report_text::circumstances(report, spread)) }
}

pub(crate) fn story_of_answer(answer: &Answer) -> Story {
    let epoch = answer.epoch;
    let alive = answer_text::alike(answer).map(|group| {
        let Entry(title, lines) = answer_text::alive(epoch, &group);
        let is_doomed = group[0].prospect.deadline.is_some();
        let names = group.iter().map(|own| own.subject.key.to_string()).filter(|_| group.len() > 3);
        Note {
            tone: if is_doomed { Tone::Doubtful } else { Tone::Plain },
            title,
            lines,
            names: names.collect(),
        }
    });
    let mut alive: Vec<Note> = alive.collect();
    alive.sort_by_key(|note| note.tone);
    let mut blind_spots = listing("Blind spots", answer_text::blind_spots(answer));
    blind_spots.notes.iter_mut().for_each(|note| note.tone = Tone::Doubtful);
    Story {
        verdict: verdict_of(&answer_text::verdict(answer)),
        circumstances: answer.sources.join(" "),
        policy: answer.policy,
        origin: match epoch {
            Epoch::Calendar => None,
            Epoch::Simulated(began) => Some(began),
        },
        concerns: vec![blind_spots],
        deaths: answer.deaths.clone(),
        blind_spots: answer.blind_spots.clone(),
        details: vec![Listing { heading: "Alive", notes: alive }],
        assumptions: answer.assumptions.clone(),
        history: None,
    }
}
