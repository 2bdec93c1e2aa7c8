//! Converts objects on all cores, while the file is still being read.

use std::collections::VecDeque;
use std::sync::mpsc::{self, Receiver};

use holdfast_codec::Interner;

use crate::files::entry::Entry;

const JOBS_PER_BATCH: usize = 32;
const BATCHES_PER_THREAD: usize = 4;

/// Gives `None` if its text does not parse.
type Job = Box<dyn FnOnce() -> Option<Entry> + Send>;

/// Runs jobs in batches, and keeps their entries in order. Only a few batches are unconverted at any time.
#[derive(Default)]
pub(super) struct Workers {
    batch: Vec<Job>,
    /// Oldest first.
    under_way: VecDeque<Receiver<Vec<Option<Entry>>>>,
    entries: Vec<Option<Entry>>,
    interner: Interner,
}

impl Workers {
    pub(super) fn add(&mut self, job: impl FnOnce() -> Option<Entry> + Send + 'static) {
        self.batch.push(Box::new(job));
        // A thread of the pool must not wait for the pool.
        if self.batch.len() == JOBS_PER_BATCH && rayon::current_thread_index().is_none() {
            let (batch, (sender, receiver)) = (std::mem::take(&mut self.batch), mpsc::channel());
            rayon::spawn(move || drop(sender.send(batch.into_iter().map(|job| job()).collect())));
            self.under_way.push_back(receiver);
            self.wait_until_at_most(BATCHES_PER_THREAD * rayon::current_num_threads());
        }
    }

    /// `None` if any job failed.
    pub(super) fn finish(mut self) -> Option<Vec<Entry>> {
        self.wait_until_at_most(0);
        self.entries.into_iter().chain(self.batch.into_iter().map(|job| job())).collect()
    }

    fn wait_until_at_most(&mut self, batches: usize) {
        for oldest in self.under_way.drain(..self.under_way.len().saturating_sub(batches)) {
            let mut entries = oldest.recv().unwrap_or_else(|_| vec![None]);
            entries.iter_mut().flatten().for_each(|entry| entry.intern(&mut self.interner));
            self.entries.extend(entries);
        }
    }
}
