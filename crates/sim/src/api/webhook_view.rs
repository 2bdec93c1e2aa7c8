//! The sizing webhook's view of the cluster, which catches up only when the webhook is called.

use holdfast_model::{Change, Key, Kind, Set, Store};
use holdfast_placement::Engine;

use super::{all_objects, kind_and_key};

/// It costs nothing until the first call.
#[derive(Default)]
pub(super) struct WebhookView {
    engine: Option<Engine>,
    outdated: Set<(Kind, Key)>,
}

/// A copy reads the store again at its first call.
impl Clone for WebhookView {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl WebhookView {
    pub(super) fn on_change(&mut self, change: &Change) {
        let object = if self.engine.is_some() { change.latest() } else { None };
        self.outdated.extend(object.map(kind_and_key));
    }

    pub(super) fn up_to_date(&mut self, store: &Store) -> &mut Engine {
        if self.engine.is_none() {
            self.outdated.extend(all_objects(store).map(kind_and_key));
        }
        let engine = self.engine.get_or_insert_default();
        for (kind, key) in self.outdated.drain(..) {
            match store.object(kind, &key) {
                Some(object) => drop(engine.put(object.clone())),
                None => drop(engine.remove(kind, &key)),
            }
        }
        engine
    }
}
