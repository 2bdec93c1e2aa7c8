//! What a pod's size must stay within: LimitRanges, quotas, and nodes.

use holdfast_model::admission::limit_range::{self, template_with_defaults};
use holdfast_model::vertical::SIZED;
use holdfast_model::{Amount, Kind, Meta, Node, Pod, PodSpec, Resource, Resources, Variant, Workload};

use super::Sizer;
use super::hold::UpdateHold;
use super::target::controller_of;
use crate::workload::Controller;

/// The room on nodes that a size must fit in.
pub(crate) enum Room {
    /// All of some node that the pod may use, beside the DaemonSets.
    EmptyNode,
    /// For a resize in place, what the pod's node has free.
    OwnNode(Resources),
    /// For a new pod, what is free on each node that it may use. So many replicas must find room there.
    Free { nodes: Vec<Resources>, replicas: usize },
}

/// The LimitRanges, quotas and node room that a pod's new size must stay within.
pub(crate) struct SizeBounds<'a> {
    sizer: &'a Sizer<'a>,
    controller: Option<Controller<'a>>,
    /// The pod whose place the new size takes.
    leaving: Option<&'a Pod>,
    room: Room,
}

/// How many pods with these requests fit in what is free.
pub(super) fn replicas_in(free: &Resources, requests: &Resources) -> usize {
    let requested = SIZED.iter().filter(|resource| requests.amount(resource) > 0);
    let by_resource = requested.map(|resource| free.amount(resource) / requests.amount(resource));
    by_resource.fold(free.amount(&Resource::Pods), Amount::min).max(0) as usize
}

impl<'a> SizeBounds<'a> {
    pub(crate) fn new(sizer: &'a Sizer<'a>, pod: &'a Meta, leaving: Option<&'a Pod>, room: Room) -> Self {
        Self { sizer, controller: controller_of(sizer.store, sizer.autoscaler, pod), leaving, room }
    }

    /// Lets this pod have all that a quota has left, though its siblings could not have as much.
    pub(crate) fn for_this_pod_alone(self) -> Self {
        Self { controller: None, ..self }
    }

    pub(super) fn check(&self, from: &PodSpec, to: &PodSpec) -> Result<(), UpdateHold> {
        let Sizer { store, autoscaler, quotas, .. } = *self.sizer;
        limit_range::check(store, autoscaler.meta.namespace(), to).map_err(UpdateHold::LimitRange)?;
        quotas.check(self.controller.as_ref(), Some(from), to, self.leaving).map_err(UpdateHold::Quota)?;
        let (before, after) = (from.requests(), to.requests());
        let shortfall = |room: &Resources| {
            let most = |resource: &Resource| before.amount(resource).max(room.amount(resource));
            SIZED.into_iter().find(|resource| after.amount(resource) > most(resource))
        };
        let lacking = match &self.room {
            Room::OwnNode(_) if from.qos_class() != to.qos_class() => Some(UpdateHold::Qos),
            Room::OwnNode(free) => {
                let mut room = self.leaving.map(Pod::footprint).unwrap_or_default();
                room.add(free);
                shortfall(&room).map(UpdateHold::NodeRoom)
            }
            Room::Free { nodes, replicas } => {
                let fits = || nodes.iter().map(|free| replicas_in(free, &after)).sum::<usize>() >= *replicas;
                match shortfall(&Resources::NONE) {
                    Some(resource) if !fits() => Some(UpdateHold::NodeRoom(resource)),
                    _ => None,
                }
            }
            Room::EmptyNode => {
                let mut lacking = None;
                let can_use =
                    |node: &Node| to.node_rules.matches(node) && node.admits_for_holdfast(&to.tolerations);
                for node in store.all::<Node>().filter(|node| can_use(node)) {
                    lacking = shortfall(&self.room_beside_daemons(node));
                    if lacking.is_none() {
                        break;
                    }
                }
                lacking.map(UpdateHold::NodeSize)
            }
        };
        lacking.map_or(Ok(()), Err)
    }

    fn room_beside_daemons(&self, node: &Node) -> Resources {
        let (store, mut room) = (self.sizer.store, node.allocatable.clone());
        for set in store.objects(Kind::DaemonSet).filter_map(Workload::within) {
            if self.controller.is_none_or(|controller| *controller.uid != set.meta.uid)
                && set.template.runs_as_daemon_on(node)
            {
                room.subtract(&template_with_defaults(store, set).requests());
            }
        }
        room
    }
}
