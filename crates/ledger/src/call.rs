//! A request to delete or evict, as the audit log or the webhook saw it.

use std::fmt;

use holdfast_model::{Key, Kind, Time, named};

/// A delete or eviction request for a pod or a node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    pub kind: Kind,
    /// The name is empty for a delete of a whole collection.
    pub key: Key,
    pub verb: Verb,
    /// When the API server received it, and when it answered.
    pub from: Time,
    pub to: Time,
    pub caller: Caller,
}

named! {
    /// Whether a request was a delete or an eviction.
    Verb {
        Delete = "delete",
        Evict = "evict",
    }
}

/// Who sent a request: the user, whom it impersonated, its user agent and its source address.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Caller {
    pub user: String,
    pub acting_as: Option<String>,
    pub agent: Option<String>,
    pub address: Option<String>,
}

impl fmt::Display for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.user)?;
        let details = [("as", &self.acting_as), ("with", &self.agent), ("from", &self.address)];
        details.iter().try_for_each(|(word, detail)| {
            detail.as_ref().map_or(Ok(()), |detail| write!(f, ", {word} {detail}"))
        })
    }
}
