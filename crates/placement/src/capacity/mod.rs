//! What more nodes would give: a group's next node, how many may be added, and which pods they would take.

mod domains;
mod first_fit;
mod fleet;
mod headroom;
mod offerings;
mod preferences;
mod taints;
mod template;

pub use self::domains::{domain_keys, domain_of, stand_in};
pub use self::first_fit::{EquivalenceGroup, FirstFit, equivalence_groups, next_fit, place_by};
pub use self::fleet::{Fleet, Limits, Machine};
pub use self::headroom::Headroom;
pub use self::offerings::{NodeRules, Offering, ZoneKeys};
pub use self::preferences::{has_preferences, relaxations};
pub use self::taints::{as_available, is_startup_taint, is_transient_taint, is_unavailable};
pub use self::template::{NodeTemplate, new_node_meta};
