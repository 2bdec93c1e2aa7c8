//! All that passed through the API server in a run. The traces that a real cluster would keep follow from it.

use holdfast_model::{Change, Name, Object, Reference, Time};
use holdfast_protocol::evidence::Verb;
use holdfast_protocol::{Cause, Event};

/// In the order in which it happened.
pub type Transcript = Vec<(Time, Traffic)>;

/// One thing that the API server saw.
#[derive(Clone, Debug)]
pub enum Traffic {
    Change(Change),
    /// An Event from the loops.
    Event(Box<Event>),
    KarpenterEvent {
        regarding: Reference,
        reason: &'static str,
        message: String,
    },
    Removal(RemovalRequest),
}

/// A request to delete or evict, whether or not it ended anything.
#[derive(Clone, Debug)]
pub struct RemovalRequest {
    /// As it was before the request.
    pub object: Object,
    pub verb: Verb,
    pub actor: Name,
    pub cause: Cause,
    pub is_accepted: bool,
}
