//! Plans which nodes to launch, and which to remove or replace, at the least price.
//!
//! The search is arithmetic (`packing`), on a `Problem` that restates what the placement engine says of some pods and
//! nodes. The engine then confirms each answer. All work is bounded, and nothing here knows who carries a plan out.

mod launches;
mod market;
mod moves;
mod packing;
mod placements;
mod problem;
mod rounds;
mod sources;
mod vector;

pub(crate) use self::launches::plan_launches;
pub(crate) use self::market::Market;
pub(crate) use self::moves::{Move, Neighbourhood, rehearse};
pub(crate) use self::placements::Placements;
pub(crate) use self::rounds::Rounds;
pub(crate) use self::sources::{Blocker, Source, SourceFinder};

use holdfast_model::{Name, Resources};

/// A node that a plan adds.
#[derive(Clone)]
pub(crate) struct NewNode {
    /// Its name in the plan.
    pub(crate) name: Name,
    /// An index into the market's offerings.
    pub(crate) offering: usize,
    /// Of the pods that it is for.
    pub(crate) requests: Resources,
}
