//! A pod's volumes on disk. Only an `emptyDir` in memory and a `subPath` take a mount of their own.

use std::fs::{self, File, FileType};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use holdfast_node::agent::{ContainerFiles, Layout, SubPath, Volume, VolumeKind};
use holdfast_node::{Entangled, Mount, MountTree};
use nix::mount::{MsFlags, mount};

use super::files::{self, SET_GROUP};
use crate::error::{Error, cannot, unless_gone};
use crate::host::mountinfo::MountTable;
use crate::host::repairer::unmount;

const STICKY: u32 = 0o1000;

/// Mounts a tmpfs, unless there is one already.
fn mount_tmpfs(path: &Path, options: &str) -> Result<(), Error> {
    let device = |path: &Path| path.metadata().map(|found| found.dev()).map_err(cannot("read", path));
    if device(path)? != device(&path.join(".."))? {
        return Ok(());
    }
    let mounted = mount(Some("tmpfs"), path, Some("tmpfs"), MsFlags::empty(), Some(options));
    mounted.map_err(io::Error::from).map_err(cannot("mount a tmpfs at", path))
}

pub(super) fn mount_secrets(layout: &Layout) -> Result<(), Error> {
    files::make_directory(&layout.secrets(), 0o700)?;
    mount_tmpfs(&layout.secrets(), "mode=700")
}

/// A volume that fails holds up no other.
pub(super) fn set_up(volumes: &[Volume]) -> Result<(), Error> {
    let set_up = |volume: &Volume| {
        set_up_one(volume).map_err(|why| Error::Unfit(format!("volume {:?} : {why}", volume.name)))
    };
    volumes.iter().map(set_up).fold(Ok(()), Result::and)
}

fn set_up_one(Volume { path, kind, group, is_sticky, .. }: &Volume) -> Result<(), Error> {
    if let VolumeKind::HostPath(wanted) = kind {
        return check_host_path(path, wanted);
    }
    let mode = 0o777 | group.map_or(0, |_| SET_GROUP) | if *is_sticky { STICKY } else { 0 };
    // A directory that is there is the pod's to change. So it gets its rights first, and its name after.
    if !path.exists() {
        let staged = path.with_extension("new");
        files::make_directory(&staged, 0o750)?;
        files::grant(&staged, mode, None, *group)?;
        fs::rename(&staged, path).map_err(cannot("create", path))?;
    }
    match kind {
        VolumeKind::Memory(bytes) => {
            mount_tmpfs(path, &format!("size={bytes},mode={mode:o},gid={}", group.unwrap_or(0)))
        }
        VolumeKind::Files(all) => files::project(path, all, *group),
        VolumeKind::Directory | VolumeKind::HostPath(_) => Ok(()),
    }
}

fn check_host_path(path: &Path, wanted: &str) -> Result<(), Error> {
    let (what, is_right): (_, fn(&FileType) -> bool) = match wanted {
        "Directory" | "DirectoryOrCreate" => ("a directory", FileType::is_dir),
        "File" | "FileOrCreate" => ("a file", FileType::is_file),
        "Socket" => ("a socket file", FileType::is_socket),
        "CharDevice" => ("a character device", FileType::is_char_device),
        "BlockDevice" => ("a block device", FileType::is_block_device),
        _ => return Ok(()),
    };
    match unless_gone(path.metadata()).map_err(cannot("read", path))? {
        Some(found) if is_right(&found.file_type()) => Ok(()),
        None if wanted == "DirectoryOrCreate" => files::make_directory(path, 0o755),
        None if wanted == "FileOrCreate" => File::create_new(path).map(drop).map_err(cannot("create", path)),
        _ => Err(Error::Unfit(format!("hostPath type check failed: {} is not {what}", path.display()))),
    }
}

pub(super) fn prepare_files(wanted: &ContainerFiles) -> Result<(), Error> {
    let ContainerFiles { log_directory, termination_log, hosts, sub_paths } = wanted;
    files::make_directory(log_directory, 0o755)?;
    // It must be writable by whichever user the container runs as.
    termination_log.iter().try_for_each(|path| files::write(path, b"", 0o666))?;
    hosts.iter().try_for_each(|(path, text)| files::write(path, text.as_bytes(), 0o644))?;
    sub_paths.iter().try_for_each(bind)
}

/// Mounts a subPath by its descriptor, so that what was checked is what is mounted.
fn bind(SubPath { volume, within, target, is_shared }: &SubPath) -> Result<(), Error> {
    let whole = volume.join(within);
    let opened = files::open_beneath(volume, within).map_err(cannot("open the subPath", &whole))?;
    let source = format!("/proc/self/fd/{}", opened.as_raw_fd());
    // The mount of an earlier run may have others below it by now.
    let identity = |path: &Path| path.metadata().map(|found| (found.dev(), found.ino())).ok();
    if identity(target).is_some_and(|id| Some(id) == identity(source.as_ref())) {
        return Ok(());
    }
    unmount(target).map_err(cannot("unmount", target))?;
    // Not recursively: if something is still mounted there, it is the pod's data.
    unless_gone(fs::remove_dir(target).or_else(|_| fs::remove_file(target)))
        .map_err(cannot("remove", target))?;
    let is_directory = Path::new(&source).is_dir();
    if is_directory { files::make_directory(target, 0o750) } else { files::write(target, b"", 0o640) }?;
    let apply = |source: Option<&str>, flags| mount(source, target, None::<&str>, flags, None::<&str>);
    let mounted = apply(Some(&source), MsFlags::MS_BIND)
        .and_then(|()| if *is_shared { Ok(()) } else { apply(None, MsFlags::MS_SLAVE) });
    mounted.map_err(io::Error::from).map_err(cannot("mount", &whole))
}

/// Fails if a mount stays, since no file beneath one may be deleted.
fn unmount_all(layout: &Layout, pod: &str) -> Result<(), Error> {
    let (root, directories) = (layout.pod(pod), layout.pods());
    let has_entries = |name: &str| files::names_in(&root.join(name)).map(|names| !names.is_empty());
    if !has_entries("volumes")? && !has_entries("subpaths")? {
        return Ok(());
    }
    let table = || MountTable::open("/proc/self/mountinfo".as_ref())?.read(|all| all.collect::<Vec<Mount>>());
    let before = table()?;
    let entangled = |Entangled { inside, outside }| {
        let (inside, outside) = (inside.display(), outside.display());
        Error::Unfit(format!("unmounting {inside} could unmount something at {outside} too"))
    };
    let points = MountTree::new(&before, &directories).unmount_order(pod).map_err(entangled)?;
    points.iter().try_for_each(|point| unmount(point).map(drop).map_err(cannot("unmount", point)))?;
    let after = if points.is_empty() { Vec::new() } else { table()? };
    match after.into_iter().find(|mount| mount.point.starts_with(&root)) {
        Some(mount) => Err(Error::Unfit(format!("{} is still mounted", mount.point.display()))),
        None => Ok(()),
    }
}

pub(super) fn remove(layout: &Layout, pod: &str) -> Result<(), Error> {
    files::remove(&layout.secrets().join(pod))?;
    unmount_all(layout, pod)?;
    [layout.volumes(pod), layout.pod(pod).join("subpaths")].iter().try_for_each(|path| files::remove(path))
}

pub(super) fn remove_pod_files(layout: &Layout, pod: &str) -> Result<(), Error> {
    remove(layout, pod)?;
    let (logs, ending) = (layout.logs_of_pods(), format!("_{pod}"));
    let mut of_pod = files::names_in(&logs)?.into_iter().filter(|name| name.ends_with(&ending));
    of_pod.try_for_each(|name| files::remove(&logs.join(name)))?;
    super::logs::remove_dangling_links(&layout.log_links())?;
    files::remove(&layout.pod(pod))
}
