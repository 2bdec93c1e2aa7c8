//! The cgroup v2 tree. Reading it involves neither systemd nor the cgroups of containers.

use std::fs;
use std::io;
use std::path::Path;

use holdfast_model::Map;
use holdfast_node::{Cgroups, Occupancy, QOS_SLICES, pod_of_slice};
use walkdir::WalkDir;

use crate::{Error, cannot, unless_gone};

pub(crate) fn read(root: &Path) -> Result<Cgroups, Error> {
    let stat = root.join("cgroup.stat");
    let counts = fs::read_to_string(&stat).map_err(cannot("read", &stat))?;
    let count = |key| value(&counts, key).map_err(cannot("read", &stat));
    let mut cgroups =
        Cgroups { live: count("nr_descendants")?, dying: count("nr_dying_descendants")?, pod_slices: None };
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

/// Of a cgroup and all below it. `None` if there is none.
pub(crate) fn occupancy(cgroup: &Path) -> Result<Option<Occupancy>, Error> {
    let path = cgroup.join("cgroup.events");
    let populated = fs::read_to_string(&path).and_then(|events| value(&events, "populated"));
    let populated = unless_gone(populated).map_err(cannot("read", &path))?;
    Ok(populated.map(|own| if own == 0 { Occupancy::Empty } else { Occupancy::HoldsProcesses }))
}

/// Removes the cgroups below this one, leaves first.
pub(crate) fn remove_below(cgroup: &Path) -> Result<(), Error> {
    for entry in WalkDir::new(cgroup).min_depth(1).contents_first(true) {
        let entry = unless_gone(entry.map_err(io::Error::from)).map_err(cannot("read", cgroup))?;
        entry.filter(|own| own.file_type().is_dir()).map_or(Ok(()), |own| remove(own.path()))?;
    }
    Ok(())
}

/// The kernel refuses while it holds a process.
pub(crate) fn remove(cgroup: &Path) -> Result<(), Error> {
    unless_gone(fs::remove_dir(cgroup)).map(drop).map_err(cannot("remove", cgroup))
}

fn value(text: &str, key: &str) -> io::Result<usize> {
    let number = text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.parse().ok());
    number.ok_or_else(|| io::Error::other(format!("it has no number for {key}")))
}
