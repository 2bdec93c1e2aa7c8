//! Where the scheduler differs between policies.

/// The switches of the scheduler. A nominee is a pending pod with a nominated node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SchedulerBehaviour {
    pub victim_selection: VictimSelection,
    /// A nominee counts in every filter on every node, and no placement may break its spread or affinity.
    /// Otherwise it counts only while its own node is filtered, for a pod of no higher priority.
    pub nominees_count_on_all_nodes: bool,
    /// A pod takes the room of a lower-priority nominee only if no other room is free.
    pub avoids_room_of_nominees: bool,
    /// Room is reserved for the nominees of other schedulers too.
    pub honours_foreign_nominations: bool,
    /// A nomination stands while the pod would fit once the terminating pods are gone, and no other
    /// scheduler could take the room. Otherwise it stands while a victim is terminating on the node.
    pub revalidates_nominations: bool,
    /// A pod waits for room that terminating pods will free, before it takes a nominee's room.
    pub waits_for_terminating_pods: bool,
    /// A nominee that is about to lose its node first spares the victims that are not yet deleted.
    pub displaced_nominees_spare_victims: bool,
    /// Preemption is put off while it may prove needless or futile, as when a new node is on its way.
    pub postpones_preemption: bool,
    /// Among pods of one priority, those that can run on only one node go first. They may also take the
    /// room of a nominee that has had no victims.
    pub pinned_pods_go_first: bool,
    /// Room is reserved for a DaemonSet's pod that is expected on a new node, or in place of one that is gone.
    pub reserves_for_daemon_sets: bool,
    /// Beside another scheduler, a node is tainted while a preemptor waits there for its victims.
    pub taints_nodes_for_preemptors: bool,
}

/// How the victims of a preemption are chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VictimSelection {
    /// Searches all nodes for the cheapest set.
    Cheapest,
    /// On a sample of nodes, removes all lower-priority pods and puts back those that still fit.
    Reprieve,
}

impl SchedulerBehaviour {
    pub const HOLDFAST: Self = Self {
        victim_selection: VictimSelection::Cheapest,
        nominees_count_on_all_nodes: true,
        avoids_room_of_nominees: true,
        honours_foreign_nominations: true,
        revalidates_nominations: true,
        waits_for_terminating_pods: true,
        displaced_nominees_spare_victims: true,
        postpones_preemption: true,
        pinned_pods_go_first: true,
        reserves_for_daemon_sets: true,
        taints_nodes_for_preemptors: true,
    };

    pub const STOCK: Self = Self {
        victim_selection: VictimSelection::Reprieve,
        nominees_count_on_all_nodes: false,
        avoids_room_of_nominees: false,
        honours_foreign_nominations: false,
        revalidates_nominations: false,
        waits_for_terminating_pods: false,
        displaced_nominees_spare_victims: false,
        postpones_preemption: false,
        pinned_pods_go_first: false,
        reserves_for_daemon_sets: false,
        taints_nodes_for_preemptors: false,
    };
}
