//! Karpenter's objects, and the names that it gives a meaning.

mod budget;
mod claim;
mod pool;

pub use self::budget::{DisruptionReason, NodeBudget};
pub use self::claim::{ClaimSpec, ClaimStage, DoNotDisrupt, NodeClaim, NodeClassReference};
pub use self::pool::{Consolidation, ConsolidationPolicy, LeftAlone, NodePool};

/// The name under which Karpenter acts and reports.
pub const KARPENTER: &str = "karpenter";
pub const NODE_POOL: &str = "karpenter.sh/nodepool";
pub const CAPACITY_TYPE: &str = "karpenter.sh/capacity-type";
pub const ON_DEMAND: &str = "on-demand";
pub const SPOT: &str = "spot";
pub const RESERVED: &str = "reserved";
pub const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
/// The taint of a node that Karpenter is about to drain, or is draining.
pub const DISRUPTED: &str = "karpenter.sh/disrupted";
/// The annotations by which Karpenter tells that a NodeClaim is from an earlier template.
pub const TEMPLATE_HASH: [&str; 2] = ["karpenter.sh/nodepool-hash", "karpenter.sh/nodepool-hash-version"];

/// The annotation by which a NodePool asks holdfast to plan its nodes. Its value is a `consolidationPolicy`.
pub const OPT_IN: &str = "holdfast.dev/consolidation-policy";
/// The annotation that stands for such a pool's `consolidateAfter`.
pub const OPT_IN_AFTER: &str = "holdfast.dev/consolidate-after";
/// The taint of a node that holdfast is consolidating. It is `PreferNoSchedule` until the node's turn has come.
pub const CONSOLIDATING: &str = "holdfast.dev/consolidating";
