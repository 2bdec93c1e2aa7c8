//! How a request to a cloud went wrong, by what it can have done.

use std::time::Duration;

use holdfast_model::text::{clipped, printable};
use holdfast_model::{Name, format_duration};
use holdfast_protocol::cloud::CloudReply;

/// How much of the cloud's own words is repeated.
const MAX_TEXT: usize = 1200;

/// A failed request. The variants mean what those of `CloudReply` do.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub(crate) enum Failure {
    #[error("{}", clipped(.0, MAX_TEXT))]
    Busy(String),
    #[error("{}", clipped(.0, MAX_TEXT))]
    Refused(String),
    #[error("{}", clipped(.0, MAX_TEXT))]
    Unknown(String),
}

impl Failure {
    pub(crate) fn timed_out(time: Duration) -> Self {
        Self::Unknown(format!("the cloud did not answer within {}", format_duration(time)))
    }

    pub(crate) fn shrinking() -> Self {
        Self::Refused("lowering a target would let the cloud choose which instance to terminate".to_owned())
    }

    /// What prepares a change can be repeated, however it ended.
    pub(crate) fn of_a_read(self) -> Self {
        if let Self::Unknown(text) = self { Self::Busy(text) } else { self }
    }

    pub(crate) fn is_refusal(&self) -> bool {
        matches!(self, Self::Refused(_))
    }

    /// Many of AWS's refusals share the code `ValidationError`, and differ only in their messages.
    pub(crate) fn says(&self, words: &str) -> bool {
        matches!(self, Self::Refused(text) if text.contains(words))
    }

    pub(crate) fn words(&self) -> Name {
        printable(self).into()
    }
}

impl From<Failure> for CloudReply {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Busy(_) => Self::Busy(failure.words()),
            Failure::Refused(_) => Self::Refused(failure.words()),
            Failure::Unknown(_) => Self::Unknown(failure.words()),
        }
    }
}
