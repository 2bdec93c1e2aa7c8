//! Writes the witness's entries to the ledger on a separate thread, so that a slow disk cannot delay a loop.

use std::error::Error as _;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::JoinHandle;
use std::time::Duration;

use holdfast_kube::clock::now;
use holdfast_ledger::{
    BlindSpot, Entry, Excerpt, InventoryEntry, Ledger, LedgerMetadata, Query, Retention, Tally, Witness,
};
use holdfast_model::Time;
use holdfast_model::text::printable;
use tokio::sync::{Mutex, oneshot, watch};
use tracing::{error, info, warn};

use crate::error::Error;
use crate::metrics::MetricsRecorder;

/// How many batches can queue while the disk fails: at least a minute's worth. Later ones are lost.
const BACKLOG: usize = 256;
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// A failure that lasts is logged again after this many tries.
const LOG_FAILURE_EVERY: u32 = 60;
const PRUNE_EVERY: Duration = Duration::from_secs(10);

/// The options for recording a ledger.
pub struct Recording {
    pub ledger: PathBuf,
    pub retention: Retention,
    pub audit_log: Option<PathBuf>,
    /// Whether `why` can ask it through the API.
    pub answers_queries: bool,
}

/// A request to the ledger's thread.
enum Job {
    Write(Vec<Entry>),
    /// Reads use the writer's connection, because closing a second handle on the file would release its locks.
    Read(Query, oneshot::Sender<Result<Excerpt, String>>),
    Finish,
}

/// Reads the ledger while it is being written.
#[derive(Clone)]
pub(crate) struct LedgerReader {
    jobs: SyncSender<Job>,
    /// Allows one query at a time, so that queries cannot fill the queue that entries need.
    turn: Arc<Mutex<()>>,
}

impl LedgerReader {
    pub(crate) async fn excerpt(&self, query: Query) -> Result<Excerpt, String> {
        let (_turn, (reply, excerpt)) = (self.turn.lock().await, oneshot::channel());
        self.jobs.try_send(Job::Read(query, reply)).ok();
        excerpt.await.unwrap_or(Err("its file cannot be written, and so is not read".to_owned()))
    }
}

/// Owns the witness, and passes its entries to the ledger's thread.
pub(crate) struct Recorder {
    pub(crate) witness: Witness,
    pub(crate) reader: LedgerReader,
    tally: Tally,
    tally_at: Time,
    /// The `seen_until` that was last written to the file.
    seen_until: watch::Receiver<Option<Time>>,
    path: PathBuf,
    /// Since when entries have been dropped.
    lost_since: Option<Time>,
    is_stopping: Arc<AtomicBool>,
    thread: JoinHandle<()>,
}

/// Owns the ledger's file, on the ledger's thread.
struct LedgerWriter {
    path: PathBuf,
    retention: Retention,
    /// `None` while a disk error prevents opening it.
    ledger: Option<Ledger>,
    prune_at: Time,
    is_over_cap: bool,
    seen_until: watch::Sender<Option<Time>>,
    is_stopping: Arc<AtomicBool>,
}

fn unusable(path: &Path, cause: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::Ledger(path.to_owned(), Box::new(cause))
}

pub(crate) fn log_not_recording(error: &Error) {
    let cause = error.source().map(|cause| format!(": {cause}")).unwrap_or_default();
    error!("NOT RECORDING: {}; everything else goes on", printable(format_args!("{error}{cause}")));
}

/// What an earlier process left in the ledger for the witness.
type SavedState = (LedgerMetadata, Vec<InventoryEntry>);

/// There is no ledger to write to while the disk fails, and then the saved state is read if it can be.
fn open(path: &Path) -> Result<(SavedState, Option<Ledger>), holdfast_ledger::Error> {
    let saved_state = |ledger: &Ledger| Ok((ledger.facts()?, ledger.inventory()?));
    match Ledger::open_to_record(path) {
        Ok(ledger) => Ok((saved_state(&ledger)?, Some(ledger))),
        Err(cause) if cause.is_disk_failure() => {
            Ok((Ledger::open_to_read(path).and_then(|ledger| saved_state(&ledger)).unwrap_or_default(), None))
        }
        Err(cause) => Err(cause),
    }
}

impl Recorder {
    /// Fails on a file that is not a ledger it may write. It still starts if the disk is full.
    pub(crate) fn start(recording: Recording, grace: Option<Duration>) -> Result<Self, Error> {
        let Recording { ledger: path, retention, .. } = recording;
        let ((facts, inventory), ledger) = open(&path).map_err(|cause| unusable(&path, cause))?;
        info!("recording in {}", printable(path.display()));

        let (seen_until, reported) = watch::channel(facts.seen_until);
        let (is_stopping, (jobs, backlog)) = (Arc::new(AtomicBool::new(false)), sync_channel(BACKLOG));
        let writer = LedgerWriter {
            path: path.clone(),
            retention,
            ledger,
            prune_at: now(),
            is_over_cap: false,
            seen_until,
            is_stopping: is_stopping.clone(),
        };
        let thread = std::thread::Builder::new().name("ledger".to_owned());
        Ok(Self {
            thread: thread.spawn(move || writer.run(&backlog))?,
            witness: Witness::new(LedgerMetadata { grace, malformed_audit_lines: 0, ..facts }, inventory),
            reader: LedgerReader { jobs, turn: Arc::default() },
            tally: Tally::default(),
            tally_at: Time::default(),
            seen_until: reported,
            path,
            lost_since: None,
            is_stopping,
        })
    }

    pub(crate) fn update_metrics(&mut self, metrics_recorder: &MetricsRecorder) {
        self.tally.advance(now());
        metrics_recorder.update_ledger(&self.tally, *self.seen_until.borrow());
    }

    /// Returns whether the queue had room for them.
    fn enqueue(&mut self, now: Time, entries: Vec<Entry>) -> bool {
        self.tally.enter(now, &entries);
        self.reader.jobs.try_send(Job::Write(entries)).is_ok()
    }

    pub(crate) fn flush(&mut self) -> Result<(), Error> {
        let now = now();
        if let Some(from) = self.lost_since {
            let spot = BlindSpot { from, to: now, why: "the ledger could not be written".to_owned() };
            if self.enqueue(now, vec![Entry::BlindSpot(spot)]) {
                self.lost_since = None;
                self.witness.rewrite_inventory();
            }
        }
        let entries = self.witness.poll(now).map_err(|cause| unusable(&self.path, cause))?;
        if !entries.is_empty() && (self.lost_since.is_some() || !self.enqueue(now, entries)) {
            self.lost_since.get_or_insert(now - Witness::DELAY);
        }
        if self.tally_at <= now {
            self.tally.advance(now);
            self.tally_at = now + PRUNE_EVERY;
        }
        Ok(())
    }

    /// Writes what is left, unless the disk fails.
    pub(crate) fn finish(mut self) {
        self.is_stopping.store(true, Ordering::Relaxed);
        if let (None, Ok(entries)) = (self.lost_since, self.witness.finish(now())) {
            self.reader.jobs.send(Job::Write(entries)).ok();
        }
        self.reader.jobs.send(Job::Finish).ok();
        self.thread.join().ok();
    }
}

impl LedgerWriter {
    #[expect(clippy::disallowed_methods, reason = "this thread has nothing to do but wait for the disk")]
    fn run(mut self, backlog: &Receiver<Job>) {
        for job in backlog {
            let entries = match job {
                Job::Write(entries) => entries,
                Job::Read(query, reply) => {
                    if let Some(ledger) = &self.ledger {
                        reply.send(ledger.excerpt(&query, now()).map_err(|cause| cause.to_string())).ok();
                    }
                    continue;
                }
                Job::Finish => break,
            };
            let mut failures = 0;
            while let Err(cause) = self.write(&entries) {
                if failures % LOG_FAILURE_EVERY == 0 {
                    log_not_recording(&unusable(&self.path, cause));
                }
                if self.is_stopping.load(Ordering::Relaxed) {
                    return;
                }
                failures += 1;
                std::thread::sleep(RETRY_AFTER);
            }
            if failures > 0 {
                info!("recording again");
            }
        }
        self.ledger.into_iter().for_each(Ledger::close);
    }

    /// Writing a batch twice does no harm, so a failed write can be retried.
    fn write(&mut self, entries: &[Entry]) -> Result<(), holdfast_ledger::Error> {
        let ledger = match &mut self.ledger {
            Some(ledger) => ledger,
            closed => closed.insert(Ledger::open_to_record(&self.path)?),
        };
        ledger.write(entries)?;
        if let Some(Entry::Facts(facts)) = entries.last() {
            self.seen_until.send_replace(facts.seen_until);
        }
        let now = now();
        if self.prune_at <= now {
            let is_over_cap = !ledger.prune(now, self.retention)?;
            if is_over_cap && !self.is_over_cap {
                warn!(
                    "the list of living pods alone is larger than --ledger-max-size, so no death can be kept"
                );
            }
            (self.prune_at, self.is_over_cap) = (now + PRUNE_EVERY, is_over_cap);
        }
        Ok(())
    }
}
