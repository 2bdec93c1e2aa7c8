//! The text, JSON, SARIF and HTML of each answer.
//!
//! Internal to holdfast, with no stable interface. It opens no file and decides nothing.

mod chain;
pub mod check;
pub mod html;
pub mod json;
pub mod layout;
mod outcomes;
pub mod simulation;
pub mod why;

pub use self::outcomes::{outcome_of_answer, outcome_of_run};
