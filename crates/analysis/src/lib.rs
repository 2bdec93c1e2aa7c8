//! Questions about a cluster, and their typed answers.
//!
//! Internal to holdfast, with no stable interface. It reads no file and prints nothing.

pub mod check;
mod unmet_label;
pub mod why;
