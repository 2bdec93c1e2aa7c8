//! What the scheduler remembers of a pod until it is seen bound.

use std::sync::Arc;

use holdfast_model::{ConditionDetail, LostRooms, Pod, Time, Uid};
use holdfast_protocol::Setback;

use super::preemption::batch::Assignment;
use super::queue::QueueOrder;
use crate::retry::Retry;

/// One of our pods that is not yet seen bound, with the history of its scheduling.
#[derive(Default)]
pub(super) struct PendingPod {
    pub(super) pod: Arc<Pod>,
    pub(super) since: Time,
    pub(super) order: QueueOrder,
    /// What its `PodScheduled` condition should say.
    pub(super) condition: Option<ConditionDetail>,
    pub(super) lost_rooms: Option<LostRooms>,
    /// Every victim chosen for it, also under nominations that it has lost.
    pub(super) victims: Vec<Uid>,
    pub(super) setback: Option<Setback>,
    /// When it was last nominated, and how many times at that instant.
    pub(super) nominations: (Time, u32),
    /// The end of its latest wait for other pods to shrink.
    pub(super) awaits_resizes_until: Option<Time>,
    /// It has been in a batch, and joins no other before this time.
    pub(super) planned_until: Time,
    pub(super) assignment: Option<Assignment>,
    /// Nothing is written for it while it backs off.
    pub(super) retry: Retry,
}

impl PendingPod {
    pub(super) fn lost_rooms_after(&self, setback: Option<&Setback>) -> Option<LostRooms> {
        let Some(Setback::TakenBy { scheduler, .. }) = setback else { return self.lost_rooms.clone() };
        let count = self.lost_rooms.as_ref().map_or(0, |lost| lost.count).saturating_add(1);
        Some(LostRooms { count, to: scheduler.clone() })
    }
}
