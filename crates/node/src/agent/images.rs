//! Removes images that nothing uses, when their disk is nearly full.

use std::cmp::Reverse;
use std::time::Duration;

use holdfast_model::{Amount, Map, Time};

use super::context::{CallSlot, Context};
use super::protocol::{Images, Reply, RuntimeCall};
use super::status::NodeImage;

const INTERVAL: Duration = Duration::from_secs(60);
/// The kubelet's defaults: from this much of the disk in use, down to this much.
const HIGH_PERCENT: Amount = 85;
const LOW_PERCENT: Amount = 80;
/// A younger image is kept, since an image that has just been pulled has no container yet.
const MIN_AGE: Duration = Duration::from_secs(2 * 60);
/// The node's status lists this many images, with this many names for each.
const MAX_LISTED: usize = 50;
const MAX_NAMES: usize = 5;

/// Lists the images, and removes the least recently used when their disk is nearly full.
#[derive(Default)]
pub(super) struct ImageManager {
    listing: CallSlot,
    removal: CallSlot,
    /// By id: when it was last in use, or else first seen.
    last_used: Map<String, Time>,
    /// The ids of the images to remove. The last is removed first.
    to_remove: Vec<String>,
    /// The largest images, which make schedulers prefer this node.
    pub(super) listed: Vec<NodeImage>,
}

impl ImageManager {
    pub(super) fn step(&mut self, context: &mut Context<'_>) {
        if let Some(Ok(Reply::Images(images))) = self.listing.repeat(context, INTERVAL, RuntimeCall::Images) {
            self.plan_removals(context.now, images);
        }
        self.removal.receive(context);
        if let Some(id) = self.to_remove.pop_if(|_| self.removal.is_free(context)) {
            self.removal.send(context, (), RuntimeCall::RemoveImage(id));
        }
    }

    fn plan_removals(&mut self, now: Time, Images { mut all, in_use, disk }: Images) {
        let last_used = all.iter().map(|image| {
            let mut names = std::iter::once(&image.id).chain(&image.digests);
            let is_used = image.pinned || names.any(|name| in_use.contains(name));
            (image.id.clone(), if is_used { now } else { *self.last_used.get(&image.id).unwrap_or(&now) })
        });
        self.last_used = last_used.collect();
        let (capacity, used) = (disk.capacity, disk.capacity - disk.available);
        let is_full = used * 100 >= capacity * HIGH_PERCENT;
        let mut excess = if is_full { used - capacity * LOW_PERCENT / 100 } else { 0 };
        all.sort_by_key(|image| self.last_used.get(&image.id).copied());
        let idle = all.iter().filter(|image| now >= self.last_used[&image.id] + MIN_AGE);
        let to_remove = idle.take_while(|image| {
            let is_needed = excess > 0;
            excess -= Amount::from(image.size);
            is_needed
        });
        self.to_remove = to_remove.map(|image| image.id.clone()).collect();
        self.to_remove.reverse();

        all.sort_by(|a, b| (Reverse(a.size), &a.id).cmp(&(Reverse(b.size), &b.id)));
        let listed = all.into_iter().take(MAX_LISTED).map(|image| {
            let mut names: Vec<_> = image.digests.into_iter().chain(image.tags).take(MAX_NAMES).collect();
            names.sort();
            NodeImage { names, size_bytes: image.size }
        });
        self.listed = listed.collect();
    }
}
