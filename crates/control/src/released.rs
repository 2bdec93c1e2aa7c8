//! The pods that a surge has taken out of their ReplicaSets.

use holdfast_model::{Change, Key, Map, Pod, Time, Uid};

/// The pods that are currently released from their ReplicaSets.
#[derive(Default)]
pub(crate) struct Released {
    /// Each pod's key, and the earliest time for the next attempt to hand it back.
    pub(crate) pods: Map<Uid, (Key, Time)>,
}

impl Released {
    pub(crate) fn on_change(&mut self, change: &Change) {
        match change.of::<Pod>() {
            (_, Some(pod)) if pod.release.is_some() && pod.is_active() => {
                self.pods.insert(pod.uid().clone(), (pod.meta.key.clone(), Time::default()));
            }
            (Some(pod), _) if pod.release.is_some() => drop(self.pods.swap_remove(pod.uid())),
            _ => {}
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.pods.is_empty()
    }
}
