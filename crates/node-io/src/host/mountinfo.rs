//! Reads a mount table, a line at a time. See proc_pid_mountinfo(5).

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use holdfast_node::{Mount, MountTally, PodDirectories};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::error::{Error, cannot};

type Mounts<'a> = dyn Iterator<Item = Mount> + 'a;

/// An open `mountinfo` file, with its last tally.
pub(crate) struct MountTable {
    path: PathBuf,
    file: File,
    tally: Option<MountTally>,
}

impl MountTable {
    pub(crate) fn open(path: &Path) -> Result<Self, Error> {
        Ok(Self { path: path.to_owned(), file: File::open(path).map_err(cannot("read", path))?, tally: None })
    }

    /// Reading a large table is the very work that chokes systemd, so it is done only after a change.
    pub(crate) fn tally(&mut self, directories: &PodDirectories) -> Result<MountTally, Error> {
        let has_changed = self.has_changed();
        let tally = match self.tally.take() {
            Some(tally) if !has_changed => tally,
            _ => self.read(|mounts| directories.tally(mounts))?,
        };
        Ok(self.tally.insert(tally).clone())
    }

    pub(crate) fn read<T>(&mut self, take: impl FnOnce(&mut Mounts<'_>) -> T) -> Result<T, Error> {
        let mut outcome = self.file.rewind();
        let mut mounts = BufReader::new(&self.file).split(b'\n').zip(1..).map_while(|(line, number)| {
            let malformed = || io::Error::other(format!("line {number} does not describe a mount"));
            let mount = line.and_then(|line| parse(&line).ok_or_else(malformed));
            mount.map_err(|error| outcome = Err(error)).ok()
        });
        let taken = take(&mut mounts);
        outcome.map(|()| taken).map_err(cannot("read", &self.path))
    }

    /// Since the last call.
    fn has_changed(&self) -> bool {
        poll(&mut [PollFd::new(self.file.as_fd(), PollFlags::POLLPRI)], PollTimeout::ZERO) != Ok(0)
    }
}

fn parse(line: &[u8]) -> Option<Mount> {
    let number = |field: &[u8]| str::from_utf8(field).ok()?.parse().ok();
    let mut fields = line.split(|byte| *byte == b' ');
    let (id, parent) = (number(fields.next()?)?, number(fields.next()?)?);
    let point = unescaped(fields.nth(2)?);
    let tags = fields.skip(1).take_while(|field| *field != b"-");
    let group = |tag: &[u8]| tags.clone().find_map(|field| number(field.strip_prefix(tag)?));
    Some(Mount { id, parent, point, shares_with: group(b"shared:"), follows: group(b"master:") })
}

/// Space, tab, newline and backslash come as three octal digits. All other bytes come as they are.
fn unescaped(field: &[u8]) -> PathBuf {
    let mut pieces = field.split(|byte| *byte == b'\\');
    let mut path = pieces.next().unwrap_or_default().to_vec();
    for piece in pieces {
        let escaped = piece.split_at_checked(3).and_then(|(digits, rest)| {
            Some((u8::from_str_radix(str::from_utf8(digits).ok()?, 8).ok()?, rest))
        });
        let (byte, rest) = escaped.unwrap_or((b'\\', piece));
        path.push(byte);
        path.extend(rest);
    }
    OsString::from_vec(path).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_gives_its_exact_path_and_its_peer_groups() {
        let mount =
            parse(b"36 35 98:0 /r /a\\040b\\134\\012\xff rw shared:4 master:1 - ext4 shared:9 rw").unwrap();
        let point = OsString::from_vec(b"/a b\\\n\xff".to_vec()).into();
        assert_eq!(mount, Mount { id: 36, parent: 35, point, shares_with: Some(4), follows: Some(1) });
        assert_eq!(parse(b"36 35 98:0 / /a rw - tmpfs shared:9 rw").unwrap().shares_with, None);
        assert_eq!(parse(b"36 35 98:0 /"), None);
    }
}
