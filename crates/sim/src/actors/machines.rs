//! How the cloud's machines show in the cluster: a kubelet registers its Node, and the cloud
//! controller removes the Node of a machine that is gone.

use std::time::Duration;

use holdfast_model::{Key, Kind, Map, Name, Node, Object, Time};
use holdfast_protocol::{Attribution, CausalStep, Cause};

use super::{Actor, Context, Task};
use crate::nodes::{provider_id, ready};

const NODE_REMOVED_AFTER: Duration = Duration::from_secs(30);
/// Pods go after their Node. Otherwise a scheduler that still sees the Node could bind their replacements to it.
const PODS_FOLLOW_AFTER: Duration = Duration::from_secs(1);

/// The machines whose boot or death the API server has yet to learn of.
#[derive(Default)]
pub(crate) struct Machines {
    booted: Map<Name, Node>,
    /// Each with the time of its end, and what that means for its pods.
    dead: Map<Name, (Time, Attribution)>,
}

impl Machines {
    pub(super) fn is_dead(&self, node: &str) -> bool {
        self.dead.contains_key(node)
    }

    pub(crate) fn on_boot(&mut self, cx: &mut Context, node: Node) {
        cx.wake(Task::Machine(node.meta.name().clone()));
        self.booted.insert(node.meta.name().clone(), node);
    }

    /// The machine's termination has begun.
    pub(crate) fn on_leaving(&mut self, cx: &mut Context, machine: &Name, termination: Attribution) {
        self.booted.swap_remove(machine);
        if let Some(node) = cx.node(machine).cloned() {
            cx.api.add_unseen_death(&Object::Node(node), termination);
        }
    }

    pub(super) fn mark_dead(&mut self, cx: &mut Context, machine: &Name, attribution: Attribution) {
        self.dead.insert(machine.clone(), (cx.now(), attribution));
        cx.wake(Task::Machine(machine.clone()));
    }
}

impl Actor for Machines {
    type Key = Name;

    fn sync(&mut self, cx: &mut Context, name: &Name, _: ()) -> Option<Time> {
        if let Some(mut node) = self.booted.swap_remove(name)
            && cx.node(name).is_none()
        {
            node.provider_id = Some(provider_id(name));
            node.set_condition(ready(Some(cx.now().whole_seconds())));
            cx.api.put(node);
        }
        let (died_at, attribution) = self.dead.get(name)?.clone();
        if cx.node(name).is_some() {
            let remove = |cx: &mut Context| cx.api.remove(Kind::Node, &Key::global(name));
            return cx.at(died_at + NODE_REMOVED_AFTER, remove).or(Some(cx.now() + PODS_FOLLOW_AFTER));
        }
        for pod in cx.api.pods_on(name).cloned().collect::<Vec<_>>() {
            cx.api.force_delete_pod(&pod, attribution.clone());
        }
        self.dead.swap_remove(name);
        None
    }
}

/// Records the deaths of a dead machine's pods, and returns their attribution.
pub(super) fn record_node_loss(cx: &mut Context, machine: &Name, termination: Attribution) -> Attribution {
    let now = cx.now();
    let why = format!("its node {machine} was lost: {}", termination.why);
    let attribution = Attribution::observed(Cause::NodeLost, &termination.actor, why)
        .after(termination.chain)
        .after([CausalStep::new(now, format!("the machine of {machine} stops"))]);
    for pod in cx.api.pods_on(machine).filter(|pod| pod.is_active_on_node()).cloned().collect::<Vec<_>>() {
        cx.api.add_unseen_death(&Object::Pod(pod), attribution.clone());
    }
    attribution
}
