//! The cgroup v2 tree. Reading it involves neither systemd nor the cgroups of containers.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use holdfast_model::Map;
use holdfast_node::{Cgroups, Occupancy, QOS_SLICES, pod_of_slice};
use tokio::time::{Instant, sleep};
use walkdir::WalkDir;

use crate::error::{Error, cannot, unless_gone};

pub(crate) fn read(root: &Path) -> Result<Cgroups, Error> {
    let stat = root.join("cgroup.stat");
    let counts = fs::read_to_string(&stat).map_err(cannot("read", &stat))?;
    let count = |key| value(&counts, key).map_err(cannot("read", &stat));
    let (live, dying) = (count("nr_descendants")?, count("nr_dying_descendants")?);
    let mut cgroups = Cgroups { live, dying, pod_slices: None };
    for qos in QOS_SLICES {
        let parent = root.join(qos);
        let Some(children) = unless_gone(fs::read_dir(&parent)).map_err(cannot("read", &parent))? else {
            continue;
        };
        let slices = cgroups.pod_slices.get_or_insert_with(Map::default);
        for child in children {
            let name = child.map_err(cannot("read", &parent))?.file_name();
            if let Some(pod) = name.to_str().and_then(|name| pod_of_slice(qos, name))
                && let Some(found) = occupancy(&parent.join(name))?
                && slices.get(&pod) != Some(&Occupancy::HoldsProcesses)
            {
                slices.insert(pod, found);
            }
        }
    }
    Ok(cgroups)
}

/// Covers the cgroup and all below it. `None` if the cgroup does not exist.
pub(crate) fn occupancy(cgroup: &Path) -> Result<Option<Occupancy>, Error> {
    let path = cgroup.join("cgroup.events");
    let populated = fs::read_to_string(&path).and_then(|events| value(&events, "populated"));
    let populated = unless_gone(populated).map_err(cannot("read", &path))?;
    Ok(populated.map(|flag| if flag == 0 { Occupancy::Empty } else { Occupancy::HoldsProcesses }))
}

/// Removes the cgroups below this one, leaves first.
pub(crate) fn remove_below(cgroup: &Path) -> Result<(), Error> {
    for entry in WalkDir::new(cgroup).min_depth(1).contents_first(true) {
        let entry = unless_gone(entry.map_err(io::Error::from)).map_err(cannot("read", cgroup))?;
        entry.filter(|entry| entry.file_type().is_dir()).map_or(Ok(()), |child| remove(child.path()))?;
    }
    Ok(())
}

/// The kernel refuses while it holds a process.
pub(crate) fn remove(cgroup: &Path) -> Result<(), Error> {
    unless_gone(fs::remove_dir(cgroup)).map(drop).map_err(cannot("remove", cgroup))
}

/// A kubelet lists the pods' cgroups every 2 s, and then throttles each orphan's, which makes it anew if it has gone.
/// So each is removed again as it comes, before the next list can have it.
pub(crate) async fn keep_removed(cgroups: &[PathBuf]) {
    const PACE: Duration = Duration::from_millis(100);
    const QUIET: Duration = Duration::from_secs(3);
    const MAX_WAIT: Duration = Duration::from_secs(30);
    let began = Instant::now();
    let mut last_return = began;
    while !cgroups.is_empty() && last_return.elapsed() < QUIET && began.elapsed() < MAX_WAIT {
        sleep(PACE).await;
        // One that cannot be removed shows at the next look.
        if cgroups.iter().filter(|cgroup| fs::remove_dir(cgroup).is_ok()).count() > 0 {
            last_return = Instant::now();
        }
    }
}

pub(crate) fn value(text: &str, key: &str) -> io::Result<usize> {
    let number = text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.parse().ok());
    number.ok_or_else(|| io::Error::other(format!("it has no number for {key}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn cgroups_that_come_back_one_after_another_are_removed_again() {
        let root = tempfile::TempDir::new().unwrap();
        let cgroups = ["a", "b", "c"].map(|name| root.path().join(name));
        let kubelet = async {
            for cgroup in &cgroups {
                sleep(Duration::from_millis(300)).await;
                fs::create_dir(cgroup).unwrap();
            }
        };
        tokio::join!(keep_removed(&cgroups), kubelet);
        assert_eq!(fs::read_dir(&root).unwrap().count(), 0);
    }
}
