//! Containers' logs, which the runtime writes a line at a time: `TIME STREAM TAG TEXT`.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use holdfast_model::Time;
use jiff::Timestamp;

use super::files;
use crate::error::{Error, cannot, unless_gone};

/// The kubelet's defaults: a log is rotated at this size, and has this many files at most.
const MAX_FILE_SIZE: u64 = 10 << 20;
const MAX_FILES: usize = 5;
/// The runtime splits lines that are far shorter.
const MAX_LINE: u64 = 1 << 20;
const CHUNK: usize = 64 << 10;

/// The options of `kubectl logs`.
#[derive(Clone, Debug, Default)]
pub struct LogQuery {
    pub tail: Option<usize>,
    pub since: Option<Time>,
    pub limit: Option<usize>,
    pub has_timestamps: bool,
}

/// Reads a container's log, and strips the runtime's framing.
pub struct LogReader {
    path: PathBuf,
    file: BufReader<File>,
    query: LogQuery,
    /// As much of the next line as has been written.
    line: Vec<u8>,
    /// The last piece was only part of a line.
    is_within_line: bool,
}

impl LogReader {
    pub fn open(path: &Path, query: LogQuery) -> io::Result<Self> {
        let mut file = BufReader::new(File::open(path)?);
        if let Some(tail) = query.tail {
            let (mut starts, mut offset) = (VecDeque::from([0]), 0);
            while let length @ 1.. = file.skip_until(b'\n')? {
                offset += length as u64;
                starts.push_back(offset);
                if starts.len() - 1 > tail {
                    starts.pop_front();
                }
            }
            file.seek(SeekFrom::Start(starts.front().copied().unwrap_or(0)))?;
        }
        Ok(Self { path: path.to_owned(), file, query, line: Vec::new(), is_within_line: false })
    }

    pub fn has_reached_limit(&self) -> bool {
        self.query.limit == Some(0)
    }

    /// Empty once it has read all that there is so far. It follows the log through a rotation.
    pub fn read(&mut self) -> io::Result<Vec<u8>> {
        let mut text = Vec::new();
        while text.len() < CHUNK && !self.has_reached_limit() {
            // Asked first, so that nothing is written to the old file after our last read of it.
            let is_drained = self.file.buffer().is_empty();
            let successor = if is_drained { self.successor()? } else { None };
            self.file.by_ref().take(MAX_LINE).read_until(b'\n', &mut self.line)?;
            if self.line.ends_with(b"\n") || self.line.len() as u64 >= MAX_LINE {
                let line = std::mem::take(&mut self.line);
                self.append(&line, &mut text);
            } else if let Some(successor) = successor {
                (self.file, self.line) = (BufReader::new(successor), Vec::new());
            } else if is_drained {
                break;
            }
        }
        Ok(text)
    }

    fn successor(&self) -> io::Result<Option<File>> {
        let inode = self.file.get_ref().metadata()?.ino();
        let is_another = |file: &File| file.metadata().is_ok_and(|new| new.ino() != inode && new.len() > 0);
        Ok(unless_gone(File::open(&self.path))?.filter(is_another))
    }

    /// A line of another form is left out.
    fn append(&mut self, line: &[u8], text: &mut Vec<u8>) -> Option<()> {
        let mut fields = line.splitn(4, |byte| *byte == b' ');
        let time: Timestamp = str::from_utf8(fields.next()?).ok()?.parse().ok()?;
        let (is_partial, content) = (fields.nth(1)?.starts_with(b"P"), fields.next()?);
        self.query.since.is_none_or(|since| time >= since.timestamp()).then_some(())?;
        let before = text.len();
        if self.query.has_timestamps && !self.is_within_line {
            text.extend(format!("{time:.9} ").bytes());
        }
        text.extend(if is_partial { content.strip_suffix(b"\n").unwrap_or(content) } else { content });
        self.is_within_line = is_partial;
        let left = self.query.limit.as_mut()?;
        text.truncate(before.saturating_add(*left));
        *left -= text.len() - before;
        Some(())
    }
}

/// The end of a log, as a termination message.
pub(super) fn last_lines(path: &Path) -> io::Result<Vec<u8>> {
    const LINES: usize = 80;
    const BYTES: usize = 2048;
    let mut reader = LogReader::open(path, LogQuery { tail: Some(LINES), ..LogQuery::default() })?;
    let mut end = Vec::new();
    while let more @ [_, ..] = &*reader.read()? {
        end.extend(more);
        end.drain(..end.len().saturating_sub(BYTES));
    }
    Ok(end)
}

/// The oldest comes first.
fn older_parts(log: &Path) -> Result<Vec<PathBuf>, Error> {
    let directory = log.with_file_name("");
    let stem = format!("{}.", log.file_name().unwrap_or_default().display());
    let mut names = files::names_in(&directory)?;
    names.sort();
    Ok(names.iter().filter(|name| name.starts_with(&stem)).map(|name| directory.join(name)).collect())
}

/// Moves a log aside if it is too long. Returns whether the runtime must open a new one.
pub(super) fn rotate(log: &Path) -> Result<bool, Error> {
    // One that is missing was moved aside by an agent that got no further.
    let Some(found) = unless_gone(log.metadata()).map_err(cannot("read", log))? else { return Ok(true) };
    if found.len() < MAX_FILE_SIZE {
        return Ok(false);
    }
    older_parts(log)?.iter().rev().skip(MAX_FILES - 2).try_for_each(|part| files::remove(part))?;
    let written = Timestamp::from_second(found.mtime()).unwrap_or_default();
    let rotated = log.with_added_extension(written.strftime("%Y%m%d-%H%M%S").to_string());
    fs::rename(log, rotated).map(|()| true).map_err(cannot("rotate", log))
}

/// Makes the link by which log shippers find a log.
pub(super) fn link(log: &Path, link: &Path) -> Result<(), Error> {
    files::make_parent(link).and_then(|()| symlink(log, link).map_err(cannot("link", link)))
}

/// Removes logs with their rotated parts, and then the links in `links` that lead nowhere.
pub(super) fn remove(logs: &[PathBuf], links: &Path) -> Result<(), Error> {
    for log in logs {
        older_parts(log)?.iter().chain([log]).try_for_each(|part| files::remove(part))?;
    }
    remove_dangling_links(links)
}

/// A log that is being rotated is missing for a moment, so a link goes only once it has no older parts either.
pub(super) fn remove_dangling_links(directory: &Path) -> Result<(), Error> {
    let is_gone = |log: PathBuf| !log.exists() && older_parts(&log).is_ok_and(|parts| parts.is_empty());
    let links = files::names_in(directory)?.into_iter().map(|name| directory.join(name));
    links.filter(|link| link.read_link().is_ok_and(is_gone)).try_for_each(|link| files::remove(&link))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use tempfile::TempDir;

    use super::*;

    const LOG: &[u8] = b"1970-01-01T00:00:01Z stdout F one two\n1970-01-01T00:00:02.5+00:00 stderr P th\n\
        1970-01-01T00:00:03Z stderr F ree\xff\nnonsense\n1970-01-01T00:00:04Z stdout F \n";

    fn text(reader: &mut LogReader) -> String {
        String::from_utf8_lossy(&reader.read().unwrap()).into_owned()
    }

    #[test]
    fn each_option_of_kubectl_logs_has_its_effect() {
        let folder = TempDir::new().unwrap();
        let (log, all) = (folder.path().join("0.log"), LogQuery::default());
        fs::write(&log, LOG).unwrap();
        let since = Some(Time::from_millis(2000));
        for (query, expected) in [
            (all.clone(), "one two\nthree\u{fffd}\n\n"),
            (LogQuery { tail: Some(3), ..all }, "ree\u{fffd}\n\n"),
            (LogQuery { tail: Some(0), ..all }, ""),
            (LogQuery { tail: Some(usize::MAX), limit: Some(9), ..all }, "one two\nt"),
            (
                LogQuery { since, has_timestamps: true, ..all },
                "1970-01-01T00:00:02.500000000Z three\u{fffd}\n1970-01-01T00:00:04.000000000Z \n",
            ),
        ] {
            assert_eq!(text(&mut LogReader::open(&log, query).unwrap()), expected);
        }
    }

    #[test]
    fn a_reader_follows_half_a_line_and_a_rotation_which_keeps_five_files() {
        let folder = TempDir::new().unwrap();
        let log = folder.path().join("0.log");
        let mut file = File::create(&log).unwrap();
        let mut reader = LogReader::open(&log, LogQuery::default()).unwrap();
        file.write_all(b"1970-01-01T00:00:01Z stdout F o").unwrap();
        assert_eq!((text(&mut reader).as_str(), rotate(&log).unwrap()), ("", false));
        file.write_all(b"ne\n").unwrap();
        file.set_len(MAX_FILE_SIZE).unwrap();
        (1..=4)
            .for_each(|day| fs::write(log.with_added_extension(format!("1970010{day}-000000")), "").unwrap());
        assert!(rotate(&log).unwrap());
        fs::write(&log, "1970-01-01T00:00:02Z stdout F two\n").unwrap();
        assert_eq!(text(&mut reader), "one\ntwo\n");
        assert_eq!(files::names_in(folder.path()).unwrap().len(), MAX_FILES);
        assert!(!log.with_added_extension("19700101-000000").exists());
    }
}
