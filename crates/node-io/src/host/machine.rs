//! Where the parts of a node are, and whether it is a node that holdfast can work with.

use std::fs;
use std::path::{Path, PathBuf};

use holdfast_model::Name;
use holdfast_node::PodDirectories;

use crate::error::{Error, cannot};

/// The paths at which this process finds the parts of its node.
#[derive(Clone, Debug)]
pub struct Machine {
    /// Where this process sees the node's `/`.
    root: PathBuf,
    /// As the node's mount table spells it.
    pub(crate) pod_directories: PodDirectories,
    pub(crate) runtime_socket: PathBuf,
}

impl Machine {
    /// `kubelet_root` and `runtime_endpoint` are as the node's kubelet has them.
    pub fn find(root: &Path, kubelet_root: &Path, runtime_endpoint: &str) -> Result<Self, Error> {
        let socket = Path::new(runtime_endpoint.strip_prefix("unix://").unwrap_or(runtime_endpoint));
        if !socket.is_absolute() {
            return Err(Error::Endpoint(runtime_endpoint.to_owned()));
        }
        // Seen from another root, a link would lead to the wrong place.
        let resolved = if root == "/" { kubelet_root.canonicalize().ok() } else { None };
        let machine = Self {
            root: root.to_owned(),
            pod_directories: PodDirectories(resolved.as_deref().unwrap_or(kubelet_root).join("pods")),
            runtime_socket: below(root, socket),
        };
        let exists = |path: &Path| path.try_exists().map_err(cannot("read", path));
        let (systemd, cgroups) = (machine.path("/run/systemd/system"), machine.cgroup_root());
        if !exists(&systemd)? {
            Err(Error::NoSystemd(systemd))
        } else if exists(&cgroups.join("cgroup.controllers"))? {
            Ok(machine)
        } else if exists(&cgroups.join("systemd"))? || exists(&cgroups.join("memory"))? {
            Err(Error::CgroupV1(cgroups))
        } else {
            Err(Error::NoCgroups(cgroups))
        }
    }

    /// The name that a kubelet gives its node, unless it is told another.
    pub fn host_name(&self) -> Result<Name, Error> {
        Ok(self.kernel_value("hostname")?.to_lowercase().into())
    }

    /// A kubelet reports it in its node's status.
    pub fn boot_id(&self) -> Result<Name, Error> {
        self.kernel_value("random/boot_id")
    }

    /// The kubelet's `pods` directory, if it is not where it was said to be.
    pub fn missing_pod_directories(&self) -> Option<&Path> {
        Some(self.pod_directories.0.as_path()).filter(|dir| matches!(self.path(dir).try_exists(), Ok(false)))
    }

    pub(crate) fn path(&self, on_node: impl AsRef<Path>) -> PathBuf {
        below(&self.root, on_node.as_ref())
    }

    pub(crate) fn cgroup_root(&self) -> PathBuf {
        self.path("/sys/fs/cgroup")
    }

    /// PID 1's, since that is the table that systemd reads.
    pub(crate) fn mountinfo(&self) -> PathBuf {
        self.path("/proc/1/mountinfo")
    }

    pub(crate) fn kernel_value(&self, name: &str) -> Result<Name, Error> {
        let path = self.path("/proc/sys/kernel").join(name);
        Ok(fs::read_to_string(&path).map_err(cannot("read", &path))?.trim().into())
    }
}

fn below(root: &Path, path: &Path) -> PathBuf {
    root.join(path.strip_prefix("/").unwrap_or(path))
}
