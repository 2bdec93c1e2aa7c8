//! Removes images that nothing uses, when their disk is nearly full.

use std::cmp::Reverse;
use std::time::Duration;

use holdfast_model::{Amount, Map, Time};

use super::calls::{Context, Lane};
use super::protocol::{Images, Reply, RuntimeCall, Supply};
use super::status::NodeImage;

const INTERVAL: Duration = Duration::from_secs(60);
/// The kubelet's defaults: from this much of the disk in use, down to this much.
const HIGH_PERCENT: Amount = 85;
const LOW_PERCENT: Amount = 80;
/// One that has just been pulled has no container yet.
const LEAST_AGE: Duration = Duration::from_secs(2 * 60);
/// In the node's status.
const MOST_LISTED: usize = 50;
const MOST_NAMES: usize = 5;

#[derive(Default)]
pub(super) struct ImageStore {
    listing: Lane,
    removal: Lane,
    /// By id: when it was last in use, or else first seen.
    last_used: Map<String, Time>,
    /// The next comes last.
    doomed: Vec<String>,
    /// The largest, for schedulers to prefer this node by.
    pub(super) listed: Vec<NodeImage>,
}

impl ImageStore {
    pub(super) fn step(&mut self, context: &mut Context<'_>) {
        if let Some(Ok(Reply::Images(images))) = self.listing.repeat(context, INTERVAL, RuntimeCall::Images) {
            self.take_stock(context.now, images);
        }
        self.removal.receive(context);
        if !self.doomed.is_empty()
            && self.removal.is_free(context)
            && let Some(id) = self.doomed.pop()
        {
            self.removal.send(context, (), RuntimeCall::RemoveImage(id));
        }
    }

    fn take_stock(&mut self, now: Time, Images { mut all, in_use, disk }: Images) {
        let last_used = all.iter().map(|image| {
            let mut names = std::iter::once(&image.id).chain(&image.digests);
            let is_used = image.pinned || names.any(|own| in_use.contains(own));
            (image.id.clone(), self.last_used.get(&image.id).copied().filter(|_| !is_used).unwrap_or(now))
        });
        self.last_used = last_used.collect();
        let Supply { capacity, available } = disk;
        let used = capacity - available;
        let mut excess =
            if used * 100 >= capacity * HIGH_PERCENT { used - capacity * LOW_PERCENT / 100 } else { 0 };
        all.sort_by_key(|image| self.last_used.get(&image.id).copied());
        let idle = all
            .iter()
            .filter(|image| self.last_used.get(&image.id).is_some_and(|own| now >= *own + LEAST_AGE));
        let doomed = idle.take_while(|image| {
            let is_needed = excess > 0;
            excess -= Amount::from(image.size);
            is_needed
        });
        self.doomed = doomed.map(|image| image.id.clone()).collect();
        self.doomed.reverse();

        all.sort_by(|a, b| (Reverse(a.size), &a.id).cmp(&(Reverse(b.size), &b.id)));
        let listed = all.into_iter().take(MOST_LISTED).map(|image| {
            let mut names: Vec<String> =
                image.digests.into_iter().chain(image.tags).take(MOST_NAMES).collect();
            names.sort();
            NodeImage { names, size_bytes: image.size }
        });
        self.listed = listed.collect();
    }
}
