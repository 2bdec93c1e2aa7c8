//! Files and directories that containers can reach.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, chown, symlink};
use std::path::{Path, PathBuf};

use holdfast_model::{Amount, Set};
use holdfast_node::agent::File;
use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};
use nix::sys::stat::{Mode, fchmod, mkdirat};
use walkdir::WalkDir;

use crate::error::{Error, cannot, unless_gone};

/// The link through which a volume's files are reached. Programs watch for it to change, as under the kubelet.
const CURRENT: &str = "..data";
pub(super) const SET_GROUP: u32 = 0o2000;

/// The files of a volume, by their paths within it.
type Files = BTreeMap<String, File>;

/// Makes a directory with its parents. The mode is for what it makes, and the umask applies.
pub(super) fn make_directory(path: &Path, mode: u32) -> Result<(), Error> {
    DirBuilder::new().recursive(true).mode(mode).create(path).map_err(cannot("create", path))
}

pub(super) fn make_parent(path: &Path) -> Result<(), Error> {
    path.parent().map_or(Ok(()), |parent| make_directory(parent, 0o750))
}

pub(super) fn grant(path: &Path, mode: u32, owner: Option<u32>, group: Option<u32>) -> Result<(), Error> {
    let rights = Permissions::from_mode(mode);
    let granted = chown(path, owner, group).and_then(|()| fs::set_permissions(path, rights));
    granted.map_err(cannot("set the rights of", path))
}

/// Writes in place, since a container may have this very file mounted.
pub(super) fn write(path: &Path, content: &[u8], mode: u32) -> Result<(), Error> {
    make_parent(path)?;
    // The size is compared first, since a container may have made the file larger than our memory.
    let has_its_size = path.metadata().is_ok_and(|old| old.len() == content.len() as u64);
    if !has_its_size || fs::read(path).ok().as_deref() != Some(content) {
        fs::write(path, content).map_err(cannot("write", path))?;
    }
    grant(path, mode, None, None)
}

/// The names in a directory. It is empty if there is no such directory.
pub(super) fn names_in(directory: &Path) -> Result<Vec<String>, Error> {
    let entries = unless_gone(fs::read_dir(directory)).map_err(cannot("read", directory))?;
    let name = |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().display().to_string());
    entries.into_iter().flatten().map(name).collect::<io::Result<_>>().map_err(cannot("read", directory))
}

/// Removes a file or a tree, and follows no link.
pub(super) fn remove(path: &Path) -> Result<(), Error> {
    let removed = fs::symlink_metadata(path)
        .and_then(|entry| if entry.is_dir() { remove_tree(path) } else { fs::remove_file(path) });
    unless_gone(removed).map(drop).map_err(cannot("remove", path))
}

/// Each directory is moved to the top before it is emptied. So a pod's tree may be of any depth, and no mount is entered:
/// the kernel moves no mount point.
fn remove_tree(top: &Path) -> io::Result<()> {
    let mut free_names =
        (0_u64..).map(|number| top.join(number.to_string())).filter(|path| path.symlink_metadata().is_err());
    let mut pending = vec![top.to_owned()];
    while let Some(directory) = pending.pop() {
        let mut children = Vec::new();
        for entry in fs::read_dir(&directory)? {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                children.push(entry.path())
            } else {
                fs::remove_file(entry.path())?
            }
        }
        for (child, name) in children.iter().zip(&mut free_names) {
            fs::rename(child, &name)?;
            pending.push(name);
        }
        if directory != top {
            fs::remove_dir(directory)?;
        }
    }
    fs::remove_dir(top)
}

/// The disk space that a directory takes. A file with several names counts once.
pub(super) fn size(directory: &Path) -> Amount {
    let mut seen = Set::default();
    let entries = WalkDir::new(directory).same_file_system(true).into_iter();
    let files = entries.filter_map(|entry| entry.ok()?.path().symlink_metadata().ok());
    let distinct = files.filter(|file| file.is_dir() || file.nlink() == 1 || seen.insert(file.ino()));
    distinct.map(|file| Amount::from(file.blocks()) * 512).sum()
}

/// Gives a directory just these files. A reader sees all the old ones or all the new ones.
pub(super) fn project(directory: &Path, files: &Files, group: Option<u32>) -> Result<(), Error> {
    let (link, staged) = (directory.join(CURRENT), directory.join("..data_tmp"));
    let old = fs::read_link(&link).ok();
    let generation = match old.filter(|link| holds(&directory.join(link), files)) {
        // A container may have one of them mounted by itself.
        Some(same) => same,
        None => {
            let taken = names_in(directory)?;
            let last = taken.iter().filter_map(|name| name.strip_prefix("..")?.parse::<u64>().ok()).max();
            let generation = PathBuf::from(format!("..{}", last.map_or(0, |last| last.wrapping_add(1))));
            fill(&directory.join(&generation), files, group)?;
            remove(&staged)?;
            let swapped = symlink(&generation, &staged).and_then(|()| fs::rename(&staged, &link));
            swapped.map_err(cannot("write", &link))?;
            generation
        }
    };
    let tops = files.keys().filter_map(|path| Path::new(path).iter().find(|part| *part != "."));
    let tops: Set<&Path> = tops.map(Path::new).collect();
    for top in tops.iter().filter(|top| directory.join(top).symlink_metadata().is_err()) {
        symlink(Path::new(CURRENT).join(top), directory.join(top)).map_err(cannot("write", directory))?;
    }
    // What is neither a link nor a generation is the runtime's mount point for another volume.
    let is_old = |name: &str| name != CURRENT && Path::new(name) != generation;
    let is_dropped = |name: &str| !tops.contains(Path::new(name)) && directory.join(name).is_symlink();
    let is_stale = |name: &String| if name.starts_with("..") { is_old(name) } else { is_dropped(name) };
    names_in(directory)?.into_iter().filter(is_stale).try_for_each(|name| remove(&directory.join(name)))
}

fn holds(generation: &Path, files: &Files) -> bool {
    let present = WalkDir::new(generation).into_iter().flatten().filter(|entry| entry.file_type().is_file());
    let is_same =
        |(path, file): (&String, &File)| fs::read(generation.join(path)).is_ok_and(|old| old == file.content);
    present.count() == files.len() && generation.is_dir() && files.iter().all(is_same)
}

fn fill(generation: &Path, files: &Files, group: Option<u32>) -> Result<(), Error> {
    make_directory(generation, 0o700)?;
    for (path, File { content, mode, owner }) in files {
        let path = generation.join(path);
        make_parent(&path)?;
        fs::write(&path, content).map_err(cannot("write", &path))?;
        grant(&path, mode | group.map_or(0, |_| 0o440), *owner, group)?;
    }
    let mut directories =
        WalkDir::new(generation).into_iter().flatten().filter(|entry| entry.file_type().is_dir());
    directories.try_for_each(|entry| grant(entry.path(), 0o755 | group.map_or(0, |_| SET_GROUP), None, group))
}

/// Opens what lies `within` a volume, and makes it a directory if it is missing. A container can swap any part of the
/// path for a link at any time, so the kernel is told to refuse a way out.
pub(super) fn open_beneath(volume: &Path, within: &Path) -> io::Result<OwnedFd> {
    let beneath = ResolveFlag::RESOLVE_BENEATH | ResolveFlag::RESOLVE_NO_MAGICLINKS;
    let how = |flags| OpenHow::new().flags(flags | OFlag::O_CLOEXEC).resolve(beneath);
    let root = fs::File::open(volume)?;
    let mode = Mode::from_bits_truncate(root.metadata()?.mode());
    let (mut reached, mut last) = (PathBuf::new(), root.as_fd().try_clone_to_owned()?);
    for part in within {
        reached.push(part);
        if let Err(Errno::ENOENT) = openat2(&root, &reached, how(OFlag::O_PATH)) {
            mkdirat(&last, part, mode)?;
            fchmod(openat2(&last, part, how(OFlag::O_DIRECTORY))?, mode)?;
        }
        last = openat2(&root, &reached, how(OFlag::O_PATH)).map_err(|errno| match errno {
            Errno::EXDEV => io::Error::other("it leads out of its volume"),
            other => other.into(),
        })?;
    }
    Ok(last)
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;

    fn files(all: &[(&str, &str)]) -> BTreeMap<String, File> {
        let file = |content: &str| File { content: content.into(), mode: 0o640, owner: None };
        all.iter().map(|(path, content)| ((*path).to_owned(), file(content))).collect()
    }

    #[test]
    fn files_change_together_and_only_when_they_differ() {
        let volume = TempDir::new().unwrap();
        let (root, inode) = (volume.path(), |path: &str| volume.path().join(path).metadata().unwrap().ino());
        fs::create_dir(root.join("mount-point")).unwrap();
        project(root, &files(&[("a", "1"), ("deep/b", "2")]), None).unwrap();
        let before = inode("a");
        project(root, &files(&[("a", "1"), ("deep/b", "2")]), None).unwrap();
        assert_eq!((inode("a"), root.join("deep/b").metadata().unwrap().mode() & 0o777), (before, 0o640));

        project(root, &files(&[("a", "3")]), None).unwrap();
        let mut names = names_in(root).unwrap();
        names.sort();
        assert_eq!(names, ["..1", "..data", "a", "mount-point"]);
        assert_eq!(fs::read_to_string(root.join("a")).unwrap(), "3");
    }

    #[test]
    fn a_tree_that_is_deeper_than_any_path_is_removed_and_no_link_is_followed() {
        let (parent, outside) = (TempDir::new().unwrap(), TempDir::new().unwrap());
        let [top, next] = ["top", "next"].map(|name| parent.path().join(name));
        fs::write(outside.path().join("kept"), "").and_then(|()| fs::create_dir(&top)).unwrap();
        for _ in 0..3000 {
            fs::create_dir(&next).and_then(|()| fs::rename(&top, next.join("0"))).unwrap();
            symlink(outside.path(), next.join("1")).and_then(|()| fs::rename(&next, &top)).unwrap();
        }
        remove(&top).unwrap();
        assert_eq!([parent.path(), outside.path()].map(|path| names_in(path).unwrap().len()), [0, 1]);
    }

    #[test]
    fn a_sub_path_follows_links_only_within_its_volume() {
        let (volume, outside) = (TempDir::new().unwrap(), TempDir::new().unwrap());
        let open = |within: &str| {
            open_beneath(volume.path(), within.as_ref()).map(drop).map_err(|error| error.to_string())
        };
        assert_eq!(open("new/deep"), Ok(()));
        symlink("new/deep", volume.path().join("inward")).unwrap();
        symlink(outside.path(), volume.path().join("absolute")).unwrap();
        symlink("../..", volume.path().join("new/upward")).unwrap();
        assert_eq!(open("inward/more"), Ok(()));
        assert!(volume.path().join("new/deep/more").is_dir());
        for escape in ["absolute", "absolute/made", "new/upward"] {
            assert_eq!(open(escape), Err("it leads out of its volume".to_owned()), "{escape}");
        }
        assert!(names_in(outside.path()).unwrap().is_empty());
    }
}
