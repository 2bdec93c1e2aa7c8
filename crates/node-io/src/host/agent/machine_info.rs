//! What the kernel says of the machine.

use std::path::Path;
use std::{fs, io};

use holdfast_model::{Amount, Name, Resource};
use holdfast_node::agent::{MachineInfo, NodeInfo, ResourceStats};
use holdfast_node::cri::Version;
use nix::sys::statvfs::statvfs;

use super::files;
use crate::error::{Error, cannot};
use crate::host::Machine;

/// What `find` makes of a file of the node.
fn read_with<T>(machine: &Machine, file: &str, find: impl FnOnce(&str) -> Option<T>) -> Result<T, Error> {
    let path = machine.path(file);
    let found = fs::read_to_string(&path)
        .and_then(|text| find(&text).ok_or(io::Error::other("it has an unknown form")));
    found.map_err(cannot("read", &path))
}

pub(super) fn memory(machine: &Machine, key: &str) -> Result<Amount, Error> {
    let bytes = |line: &str| {
        let kibibytes = line.strip_prefix(key)?.strip_prefix(':')?.split_whitespace().next()?;
        Some(kibibytes.parse::<Amount>().ok()? * 1024)
    };
    read_with(machine, "/proc/meminfo", |text| text.lines().find_map(bytes))
}

pub(super) fn disk(path: &Path) -> Result<ResourceStats, Error> {
    let disk = statvfs(path).map_err(io::Error::from).map_err(cannot("read", path))?;
    let bytes = |blocks| Amount::from(blocks) * Amount::from(disk.fragment_size());
    Ok(ResourceStats { capacity: bytes(disk.blocks()), available: bytes(disk.blocks_available()) })
}

pub(super) fn processes(machine: &Machine) -> Result<ResourceStats, Error> {
    let number = |text: &str| text.trim().parse::<Amount>().ok();
    let most = |name| read_with(machine, &format!("/proc/sys/kernel/{name}"), number);
    let tasks = |text: &str| text.split_once('/')?.1.split(' ').next()?.parse::<Amount>().ok();
    let capacity = most("pid_max")?.min(most("threads-max")?);
    Ok(ResourceStats { capacity, available: capacity - read_with(machine, "/proc/loadavg", tasks)? })
}

/// Fails if the node has swap, as the kubelet does. Secrets could reach the disk, and memory pressure would show too late.
pub(super) fn refuse_swap(machine: &Machine) -> Result<(), Error> {
    let why = "this node has swap, which the agent does not implement; turn it off";
    if memory(machine, "SwapTotal")? == 0 { Ok(()) } else { Err(Error::Unfit(why.to_owned())) }
}

/// Counts the CPUs in a list such as `0-3,8`.
fn count_cpus(list: &str) -> Option<Amount> {
    let count = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(last.parse::<Amount>().ok()? - first.parse::<Amount>().ok()? + 1)
    };
    list.trim().split(',').map(count).sum()
}

pub(super) fn read(machine: &Machine, root: &Path, runtime: Version) -> Result<MachineInfo, Error> {
    let if_any = |file| read_with(machine, file, |text| Some(Name::from(text.trim()))).unwrap_or_default();
    let pretty_name = |text: &str| {
        Some(text.lines().find_map(|line| line.strip_prefix("PRETTY_NAME="))?.trim_matches('"').into())
    };
    let capacity = [
        (Resource::Cpu, 1000 * read_with(machine, "/sys/devices/system/cpu/online", count_cpus)?),
        (Resource::Memory, memory(machine, "MemTotal")?),
        (Resource::EphemeralStorage, disk(root)?.capacity),
    ];
    let cpus = machine.path("/sys/devices/system/cpu");
    let counters = files::names_in(&cpus)?.into_iter().map(|cpu| cpus.join(cpu).join("thermal_throttle"));
    let thermal_counters = counters.filter(|path| path.exists()).collect();
    let (runtime, version) = (&runtime.runtime_name, runtime.runtime_version.trim_start_matches('v'));
    let info = NodeInfo {
        machine_id: if_any("/etc/machine-id"),
        system_uuid: if_any("/sys/class/dmi/id/product_uuid"),
        boot_id: machine.boot_id()?,
        kernel_version: machine.kernel_value("osrelease")?,
        os_image: read_with(machine, "/etc/os-release", pretty_name).unwrap_or_default(),
        architecture: match std::env::consts::ARCH {
            "x86_64" => "amd64".into(),
            "aarch64" => "arm64".into(),
            "powerpc64" => "ppc64le".into(),
            same => same.into(),
        },
        container_runtime_version: format!("{runtime}://{version}").into(),
        ..NodeInfo::default()
    };
    Ok(MachineInfo {
        capacity: capacity.into_iter().collect(),
        info,
        runtime: runtime.into(),
        thermal_counters,
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_list_of_cpus_is_counted() {
        assert_eq!(["0\n", "0-3,8,10-11\n", "x"].map(super::count_cpus), [Some(1), Some(7), None]);
    }
}
