//! Tells a person who waits at a terminal what a command is doing, once it has taken a while.

#![allow(clippy::disallowed_methods, reason = "a person waits in real time")]

use std::io::IsTerminal;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

const SHOWN_AFTER: Duration = Duration::from_secs(2);
const REDRAWN_EVERY: Duration = Duration::from_millis(200);

/// From the first stage until there is something to print.
static SPINNER: Mutex<Option<ProgressBar>> = Mutex::new(None);

fn with_spinner(change: impl FnOnce(&mut Option<ProgressBar>)) {
    change(&mut SPINNER.lock().unwrap_or_else(PoisonError::into_inner));
}

/// Says what the command does from now on.
pub(crate) fn stage(what: impl Into<String>) {
    if std::io::stderr().is_terminal() {
        with_spinner(|spinner| spinner.get_or_insert_with(start).set_message(what.into()));
    }
}

pub(crate) fn finish() {
    with_spinner(|spinner| spinner.take().iter().for_each(ProgressBar::finish_and_clear));
}

fn start() -> ProgressBar {
    std::thread::spawn(|| {
        std::thread::sleep(SHOWN_AFTER);
        with_spinner(|spinner| {
            for spinner in spinner.iter() {
                spinner.set_draw_target(ProgressDrawTarget::stderr());
                spinner.enable_steady_tick(REDRAWN_EVERY);
            }
        });
    });
    let style = ProgressStyle::with_template("{spinner} {wide_msg} {elapsed}");
    ProgressBar::hidden().with_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()))
}
