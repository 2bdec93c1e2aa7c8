//! Where the scheduler differs between policies.

use super::switches::switches;

switches! {
    /// The switches of the scheduler. A nominee is a pending pod with a nominated node.
    SchedulerBehaviour {
        victim_selection: VictimSelection {
            holdfast: VictimSelection::Cheapest, stock: VictimSelection::Reprieve
        },
        /// The pods that need victims wait a moment for each other, and get the victims that are cheapest for all.
        plans_preemptors_together: bool { holdfast: true, stock: false },
        /// A nominee counts in every filter on every node, and no placement may break its spread or affinity.
        /// Otherwise it counts only while its own node is filtered, for a pod of no higher priority.
        nominees_count_on_all_nodes: bool { holdfast: true, stock: false },
        /// A pod takes the room of a lower-priority nominee only if no other room is free.
        avoids_room_of_nominees: bool { holdfast: true, stock: false },
        /// Room is reserved for the nominees of other schedulers too.
        honours_foreign_nominations: bool { holdfast: true, stock: false },
        /// A nomination stands while the pod would fit once the terminating pods are gone, and no other
        /// scheduler could take the room. Otherwise it stands while a victim is terminating on the node.
        revalidates_nominations: bool { holdfast: true, stock: false },
        /// A pod waits for room that terminating pods will free, before it takes a nominee's room.
        waits_for_terminating_pods: bool { holdfast: true, stock: false },
        /// A nominee that is about to lose its node first spares the victims that are not yet deleted.
        displaced_nominees_spare_victims: bool { holdfast: true, stock: false },
        /// Preemption is put off while it may prove needless or futile, as when a new node is on its way.
        postpones_preemption: bool { holdfast: true, stock: false },
        /// Among pods of one priority, those that can run on only one node go first. They may also take the
        /// room of a nominee that has had no victims.
        pinned_pods_go_first: bool { holdfast: true, stock: false },
        /// Room is reserved for a DaemonSet's pod that is expected on a new node, or in place of one that is gone.
        reserves_for_daemon_sets: bool { holdfast: true, stock: false },
        /// Beside another scheduler, a node is tainted while a preemptor waits there for its victims.
        taints_nodes_for_preemptors: bool { holdfast: true, stock: false },
    }
}

/// How the victims of a preemption are chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VictimSelection {
    /// Searches all nodes for the cheapest set.
    Cheapest,
    /// On a sample of nodes, removes all lower-priority pods and puts back those that still fit.
    Reprieve,
}
