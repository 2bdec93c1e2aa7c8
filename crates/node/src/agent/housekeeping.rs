//! The periodic work for the node as a whole.

use std::time::Duration;

use holdfast_model::Time;

use super::context::{CallSlot, Context};
use super::eviction::EvictionManager;
use super::images::ImageManager;
use super::node_status::NodeStatusManager;
use super::pod::Failure;
use super::pod_manager::PodManager;
use super::protocol::{HostCall, HostInventory, Reply, RuntimeCall};
use super::qos::QosManager;

/// A container's end is noticed within this time.
const RELIST_PERIOD: Duration = Duration::from_secs(1);
const INVENTORY_PERIOD: Duration = Duration::from_secs(60);
const ROTATION_INTERVAL: Duration = Duration::from_secs(10);

/// The periodic work for the whole node: relisting, eviction, garbage collection and admission.
#[derive(Default)]
pub(super) struct Housekeeping {
    pub(super) node_status: NodeStatusManager,
    qos: QosManager,
    eviction: EvictionManager,
    images: ImageManager,
    relist: CallSlot,
    inventory: CallSlot,
    /// No pod is admitted before the first inventory.
    has_inventory: bool,
    rotation: CallSlot,
}

impl Housekeeping {
    pub(super) fn new(now: Time) -> Self {
        Self { node_status: NodeStatusManager::new(now), ..Self::default() }
    }

    /// Returns a new inventory of the host, if one has come.
    pub(super) fn step(&mut self, context: &mut Context<'_>, pods: &mut PodManager) -> Option<HostInventory> {
        let (now, node) = (context.now, context.node);
        context.sources.receive(context.calls).into_iter().for_each(|pod| pods.queue.add(now, Some(pod)));
        if let Some(Ok(Reply::Listing(listing))) =
            self.relist.repeat(context, RELIST_PERIOD, RuntimeCall::List)
        {
            self.node_status.listed_at = now;
            pods.compare(now, &listing);
        }
        if let Some((pod, message)) = self.eviction.step(context, &pods.workers) {
            pods.fail(now, pod, Failure::MemoryPressure(message));
        }
        self.images.step(context);
        self.node_status.step(context, self.eviction.latest.as_ref(), &self.images.listed);
        if !pods.is_listed {
            return None;
        }
        let inventory = match self.inventory.repeat(context, INVENTORY_PERIOD, HostCall::HostInventory) {
            Some(Ok(Reply::HostInventory(inventory))) => Some(inventory),
            _ => None,
        };
        inventory.iter().for_each(|found| pods.find_orphans(now, found.pods.iter()));
        self.has_inventory |= inventory.is_some();
        if self.has_inventory {
            let object = self.node_status.observed_node().map(|seen| &*seen.node);
            pods.admit(now, node, object, self.node_status.has_memory_pressure(now));
            pods.admit_resizes(now, node);
            let active = pods.workers.values().filter(|worker| worker.holds_resources());
            self.qos.step(context, active.map(|worker| &worker.state.granted));
            self.rotate_logs(context, pods);
        }
        inventory
    }

    fn rotate_logs(&mut self, context: &mut Context<'_>, pods: &PodManager) {
        if self.rotation.receive(context).is_some() {
            self.rotation.wait_until(context.now + ROTATION_INTERVAL);
        }
        if self.rotation.is_free(context) {
            let running = pods.workers.values().flat_map(|worker| worker.running(context.node));
            let logs = running.map(|(_, run)| (run.id, run.log)).collect();
            self.rotation.send(context, (), RuntimeCall::RotateLogs(logs));
        }
    }
}
