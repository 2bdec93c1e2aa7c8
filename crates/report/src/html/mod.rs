//! A run, or the answer of `why`, as one HTML page that has no script and loads nothing.
//!
//! An [`Outcome`] holds the data. The other modules turn it into a bounded number of things to draw, and the
//! templates only lay those out.

mod axis;
mod charts;
mod collapse;
mod deaths;
mod figures;
mod legend;
mod notes;
mod outcome;
mod page;
mod plot;
mod run;
mod text;
mod timeline;

pub use outcome::{Headline, Listing, Note, Outcome, Tone};
pub use page::write;
pub use run::History;
