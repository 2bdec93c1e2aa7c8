//! The mount table: what it adds up to, and what can be unmounted without harm elsewhere.

use std::cmp::Reverse;
use std::path::{Component, Path, PathBuf};

use holdfast_model::{Map, Set, digest};

use crate::PodUid;

/// A line of `mountinfo`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mount {
    pub id: u32,
    pub parent: u32,
    pub point: PathBuf,
    /// The peer group to which mounts and unmounts on top of this one are passed on.
    pub shares_with: Option<u32>,
    /// The peer group from which it receives them, as a slave.
    pub follows: Option<u32>,
}

/// The counts of a mount table.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MountTally {
    pub total: usize,
    /// The mounts whose mount point has an earlier one.
    pub repeats: usize,
    pub most_repeated: Option<Hotspot>,
    /// Under each pod's directory, without the repeats.
    pub by_pod: Map<PodUid, usize>,
    /// The directory with the most mounts outside those of pods, without the repeats.
    pub busiest: Option<Hotspot>,
}

/// A path with many mounts on it or under it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hotspot {
    pub path: PathBuf,
    pub mounts: usize,
    /// Whose directory it lies in.
    pub pod: Option<PodUid>,
}

/// The kubelet's `pods` directory, which has a directory for each UID.
#[derive(Clone, Debug)]
pub struct PodDirectories(pub PathBuf);

/// An unmount would be passed on to a mount that is not the pod's.
#[derive(Debug, PartialEq, Eq)]
pub struct Entangled<'a> {
    pub inside: &'a Path,
    pub outside: &'a Path,
}

impl PodDirectories {
    pub fn pod_of<'a>(&self, point: &'a Path) -> Option<&'a str> {
        point.strip_prefix(&self.0).ok()?.iter().next()?.to_str()
    }

    /// Keeps a few bytes for each mount point, and no line.
    pub fn tally(&self, mounts: impl Iterator<Item = Mount>) -> MountTally {
        let mut tally = MountTally::default();
        let mut per_point: Map<u64, usize> = Map::default();
        let mut per_area: Map<PathBuf, usize> = Map::default();
        for Mount { point, .. } in mounts {
            tally.total += 1;
            let mounts = per_point.entry(digest(point.as_os_str().as_encoded_bytes())).or_default();
            *mounts += 1;
            let pod = self.pod_of(&point).map(PodUid::from);
            if *mounts > 1 {
                tally.repeats += 1;
                if tally.most_repeated.as_ref().is_none_or(|most| *mounts > most.mounts) {
                    tally.most_repeated = Some(Hotspot { path: point, mounts: *mounts, pod });
                }
            } else if let Some(pod) = pod {
                *tally.by_pod.entry(pod).or_default() += 1;
            } else {
                *per_area.entry(area_of(&point)).or_default() += 1;
            }
        }
        let busiest = per_area.into_iter().max_by_key(|(_, mounts)| *mounts);
        tally.busiest = busiest.map(|(path, mounts)| Hotspot { path, mounts, pod: None });
        tally
    }
}

/// The top of a mount point's directory, deep enough to tell one program's from another's.
fn area_of(point: &Path) -> PathBuf {
    let depth = if point.starts_with("/var") { 4 } else { 3 };
    point.parent().unwrap_or(point).components().take(depth).map(Component::as_os_str).collect()
}

/// A whole table, arranged for planning unmounts.
pub struct MountTree<'a> {
    by_id: Map<u32, &'a Mount>,
    by_pod: Map<&'a str, Vec<&'a Mount>>,
    /// The members of each peer group, and its slaves.
    receivers: Map<u32, Vec<&'a Mount>>,
}

impl<'a> MountTree<'a> {
    pub fn new(table: &'a [Mount], directories: &PodDirectories) -> Self {
        let mut tree = Self { by_id: Map::default(), by_pod: Map::default(), receivers: Map::default() };
        for mount in table {
            tree.by_id.insert(mount.id, mount);
            if let Some(pod) = directories.pod_of(&mount.point) {
                tree.by_pod.entry(pod).or_default().push(mount);
            }
            for group in mount.shares_with.into_iter().chain(mount.follows) {
                tree.receivers.entry(group).or_default().push(mount);
            }
        }
        tree
    }

    /// The mount points under a pod's directory, leaves first.
    ///
    /// The kernel repeats an unmount wherever the *parent* mount is shared to. If the parent lies outside
    /// the pod's directory, that reaches only other views of the same directory. If it is one of the pod's
    /// own, such as a recursive bind of a host path, that reaches the source, which others may be using.
    pub fn unmount_order(&self, pod: &str) -> Result<Vec<&'a Path>, Entangled<'a>> {
        let mounts = self.by_pod.get(pod).map_or(&[][..], Vec::as_slice);
        let ids: Set<u32> = mounts.iter().map(|mount| mount.id).collect();
        let parent_within = |mount: &Mount| ids.get(&mount.parent).and_then(|id| self.by_id.get(id));
        let mut groups: Map<u32, &Mount> =
            mounts.iter().filter_map(|mount| Some((parent_within(mount)?.shares_with?, *mount))).collect();
        let mut next = 0;
        while let Some((&group, &inside)) = groups.get_index(next) {
            for receiver in self.receivers.get(&group).into_iter().flatten() {
                if !receiver.point.iter().any(|part| part == pod) {
                    return Err(Entangled { inside: &inside.point, outside: &receiver.point });
                }
                receiver.shares_with.map(|further| groups.entry(further).or_insert(inside));
            }
            next += 1;
        }
        // Mounts on one point are all reached by the same path, so their order is of no account.
        let mut points: Vec<&Path> = mounts.iter().map(|mount| mount.point.as_path()).collect();
        points.sort_by_cached_key(|point| Reverse(point.iter().count()));
        Ok(points)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mount(id: u32, parent: u32, point: &str, shares_with: Option<u32>) -> Mount {
        Mount { id, parent, point: point.into(), shares_with, follows: None }
    }

    fn directories() -> PodDirectories {
        PodDirectories("/k/pods".into())
    }

    fn order(table: &[Mount]) -> Result<Vec<&str>, &str> {
        let order = MountTree::new(table, &directories()).unmount_order("dead");
        order
            .map(|points| points.into_iter().map(|point| point.to_str().unwrap()).collect())
            .map_err(|entangled| entangled.outside.to_str().unwrap())
    }

    #[test]
    fn a_tally_counts_each_mount_once() {
        let points =
            ["/", "/k/pods/a/x", "/k/pods/a/x", "/k/pods/a/x", "/k/pods/ab/y", "/mnt/l/1", "/mnt/l/2/3"];
        let tally = directories().tally(points.into_iter().map(|point| mount(0, 0, point, None)));
        assert_eq!((tally.total, tally.repeats), (7, 2));
        assert_eq!(tally.by_pod, Map::from_iter([("a".into(), 1), ("ab".into(), 1)]));
        assert_eq!(
            tally.most_repeated,
            Some(Hotspot { path: "/k/pods/a/x".into(), mounts: 3, pod: Some("a".into()) })
        );
        assert_eq!(tally.busiest, Some(Hotspot { path: "/mnt/l".into(), mounts: 2, pod: None }));
    }

    #[test]
    fn binds_of_a_shared_source_go_leaf_first_and_a_neighbours_stay() {
        let table = [
            mount(1, 0, "/", Some(1)),
            mount(2, 1, "/k/pods/dead/bind", Some(1)),
            mount(3, 1, "/k/pods/dead/tmpfs", Some(2)),
            mount(4, 3, "/k/pods/dead/tmpfs/inner", Some(3)),
            mount(5, 1, "/k/pods/dead2/bind", Some(1)),
            mount(6, 1, "/view/pods/dead/tmpfs", Some(2)),
        ];
        assert_eq!(
            order(&table),
            Ok(vec!["/k/pods/dead/tmpfs/inner", "/k/pods/dead/bind", "/k/pods/dead/tmpfs"])
        );
    }

    #[test]
    fn nothing_goes_if_one_unmount_would_reach_a_peer_or_a_slave() {
        let base = [
            mount(1, 0, "/", Some(1)),
            mount(2, 1, "/k/pods/dead/data", Some(7)),
            mount(3, 2, "/k/pods/dead/data/disk", Some(8)),
        ];
        let with =
            |others: &[Mount]| order(&[&base, others].concat()).map(|all| all.len()).map_err(str::to_owned);
        let slave = |point, shares_with| Mount { follows: Some(7), ..mount(4, 1, point, shares_with) };
        assert_eq!(with(&[]), Ok(2));
        assert_eq!(with(&[mount(4, 1, "/data", Some(7))]), Err("/data".into()));
        assert_eq!(with(&[slave("/k/pods/live/data", None)]), Err("/k/pods/live/data".into()));
        assert_eq!(
            with(&[slave("/k/pods/dead/copy", Some(9)), mount(5, 1, "/far", Some(9))]),
            Err("/far".into())
        );
    }
}
