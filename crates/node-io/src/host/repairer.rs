//! Removes the mounts and the slice of a pod that the guard has proved gone. It deletes no file, forces
//! nothing, and checks once more that no process is left.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use holdfast_model::Map;
use holdfast_node::PodUid;
use holdfast_node::guard::{Repair, Repaired};
use holdfast_node::{Entangled, Mount, MountTree, Occupancy, QOS_SLICES, slice_name};
use nix::errno::Errno;
use nix::mount::{MntFlags, umount2};
use nix::sched::{CloneFlags, setns, unshare};
use tokio::sync::mpsc::{self, UnboundedReceiver};
use tokio::task::block_in_place;
use tokio::time::timeout;

use crate::error::{Error, cannot, unless_gone};
use crate::host::mountinfo::MountTable;
use crate::host::systemd::{Manager, SystemdError};
use crate::host::{Machine, cgroups};

const UNMOUNT_DEADLINE: Duration = Duration::from_secs(30);

/// For each mount point, whether something was unmounted.
type Unmounts = UnboundedReceiver<Result<bool, Error>>;

/// Why a repair had to leave something.
#[derive(Debug, thiserror::Error)]
enum RepairError {
    #[error("its slice holds a process")]
    Occupied,
    #[error("unmounting {} could unmount something at {} too", .0.display(), .1.display())]
    Entangled(PathBuf, PathBuf),
    #[error("an unmount hangs, as it does if a file server is gone")]
    Hung,
    #[error(transparent)]
    Systemd(#[from] SystemdError),
    #[error(transparent)]
    Host(#[from] Error),
}

/// Carries out the guard's repairs.
pub struct Repairer {
    machine: Machine,
    manager: Manager,
    /// An unmount cannot be cancelled, so a pod gets no second thread while its first is stuck.
    hung: Map<PodUid, Unmounts>,
}

impl Repairer {
    pub fn new(machine: &Machine) -> Self {
        Self { machine: machine.clone(), manager: Manager::new(machine), hung: Map::default() }
    }

    /// One at a time, and no further once systemd falls silent.
    pub async fn repair(&mut self, repairs: &[Repair]) -> Result<Vec<Repaired>, Error> {
        self.hung.retain(|_, unmounts| !unmounts.is_closed());
        let read = || MountTable::open(&self.machine.mountinfo())?.read(|all| all.collect::<Vec<Mount>>());
        let table =
            if repairs.iter().any(|repair| repair.mounts) { block_in_place(read)? } else { Vec::new() };
        let tree = MountTree::new(&table, &self.machine.pod_directories);
        // Each unmount makes systemd read the table again, so it is asked for nothing until they are over.
        let mut all = Vec::new();
        for Repair { pod, mounts, .. } in repairs {
            let mut repaired = Repaired { pod: pod.clone(), ..Repaired::default() };
            if *mounts && let Err(trouble) = self.unmount(&tree, &mut repaired).await {
                repaired.trouble = Some(trouble.to_string().into());
            }
            all.push(repaired);
        }
        let mut removed = Vec::new();
        for (_, repaired) in repairs.iter().zip(&mut all).filter(|(repair, _)| repair.slice) {
            if let Err(trouble) = self.remove_slices(repaired, &mut removed).await {
                repaired.trouble.get_or_insert(trouble.to_string().into());
                if matches!(trouble, RepairError::Systemd(SystemdError::Silence)) {
                    break;
                }
            }
        }
        cgroups::keep_removed(&removed).await;
        Ok(all)
    }

    /// The unit and the cgroup of each slice that the pod has.
    fn empty_slices(&self, pod: &PodUid) -> Result<Vec<(String, PathBuf)>, RepairError> {
        let mut slices = Vec::new();
        for qos in QOS_SLICES {
            let unit = slice_name(qos, pod);
            let cgroup = self.machine.cgroup_root().join(qos).join(&unit);
            match cgroups::occupancy(&cgroup)? {
                Some(Occupancy::HoldsProcesses) => return Err(RepairError::Occupied),
                Some(Occupancy::Empty) => slices.push((unit, cgroup)),
                None => {}
            }
        }
        Ok(slices)
    }

    async fn remove_slices(&self, done: &mut Repaired, gone: &mut Vec<PathBuf>) -> Result<(), RepairError> {
        for (unit, cgroup) in self.empty_slices(&done.pod)? {
            // Stopping a slice would kill what is in it. This fails instead, if a process has come.
            block_in_place(|| cgroups::remove_below(&cgroup))?;
            self.manager.queue_stop(&unit).await?;
            cgroups::remove(&cgroup)?;
            gone.push(cgroup);
            done.slices += 1;
        }
        Ok(())
    }

    async fn unmount(&mut self, tree: &MountTree<'_>, repaired: &mut Repaired) -> Result<(), RepairError> {
        if self.hung.contains_key(&repaired.pod) {
            return Err(RepairError::Hung);
        }
        self.empty_slices(&repaired.pod)?;
        let entangled = |Entangled { inside, outside }| RepairError::Entangled(inside.into(), outside.into());
        let points = tree.unmount_order(&repaired.pod).map_err(entangled)?;
        let mut unmounts = start_unmounting(self.machine.path("/proc/1/ns/mnt"), &points)?;
        let mut outcome = Ok(());
        while let Ok(next) = timeout(UNMOUNT_DEADLINE, unmounts.recv()).await {
            match next {
                Some(Ok(was_mounted)) => repaired.mounts += usize::from(was_mounted),
                Some(Err(error)) => outcome = outcome.and(Err(error.into())),
                None => return outcome,
            }
        }
        self.hung.insert(repaired.pod.clone(), unmounts);
        Err(RepairError::Hung)
    }
}

/// On a thread of its own, which moves into the node's mount namespace and ends there.
fn start_unmounting(namespace: PathBuf, points: &[&Path]) -> Result<Unmounts, Error> {
    let points: Vec<PathBuf> = points.iter().map(|point| point.to_path_buf()).collect();
    let file = File::open(&namespace).map_err(cannot("enter", &namespace))?;
    let (sender, unmounts) = mpsc::unbounded_channel();
    let (report, path) = (move |outcome| drop(sender.send(outcome)), namespace.clone());
    let enter = move || unshare(CloneFlags::CLONE_FS).and_then(|()| setns(file, CloneFlags::CLONE_NEWNS));
    let work = move || match enter() {
        Ok(()) => points.iter().for_each(|point| report(unmount(point).map_err(cannot("unmount", point)))),
        Err(errno) => report(Err(cannot("enter", &path)(errno.into()))),
    };
    std::thread::Builder::new().spawn(work).map_err(cannot("start a thread for", &namespace))?;
    Ok(unmounts)
}

/// A mount that is in use stays.
pub(crate) fn unmount(point: &Path) -> io::Result<bool> {
    // The table has no links in it. One on the way was put there since, and may lead anywhere.
    let parent = point.parent().unwrap_or(point);
    if unless_gone(parent.canonicalize())?.as_deref() != Some(parent) {
        return Ok(false);
    }
    match umount2(point, MntFlags::UMOUNT_NOFOLLOW) {
        Ok(()) => Ok(true),
        Err(Errno::EINVAL | Errno::ENOENT) => Ok(false),
        Err(errno) => Err(errno.into()),
    }
}
