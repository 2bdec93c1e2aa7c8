//! Finds files, reads their text, and names a place in one.

use std::fmt;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use encoding_rs_io::DecodeReaderBytesBuilder;
use holdfast_codec::field::Segment;
use holdfast_model::Map;
use walkdir::{DirEntry, WalkDir};

use super::locate::{LineQuery, Place, find_lines};

pub(super) const MAX_BYTES: u64 = 1 << 30;
/// A larger file is read again when a line in it is wanted.
const MAX_BYTES_IN_MEMORY: u64 = 4 << 20;
const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];
const STANDARD_INPUT: &str = "-";

/// Why the input cannot be used, beginning with the file and line where there is one.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct InputError(pub(super) String);

pub(crate) type Outcome<T = ()> = Result<T, InputError>;

impl InputError {
    pub(crate) fn in_file(name: impl fmt::Display, message: impl fmt::Display) -> Self {
        Self(format!("{name}: {message}"))
    }

    pub(super) fn at_line(name: &str, line: usize, message: impl fmt::Display) -> Self {
        Self(format!("{name}:{line}: {message}"))
    }
}

/// An input file, kept so that errors can name a line in it.
pub(crate) struct Source {
    pub(super) name: String,
    /// What the paths in it are relative to.
    pub(crate) folder: PathBuf,
    content: Content,
}

/// Where the text of a source is.
enum Content {
    Text(String),
    /// A large file.
    File(Mutex<File>),
    /// A large input from a pipe. It can hold Secrets, so it stays off the disk.
    Compressed(Vec<u8>),
}

impl Content {
    fn open(path: &Path) -> io::Result<Self> {
        if path == Path::new(STANDARD_INPUT) {
            return Self::copy_of(io::stdin());
        }
        let file = File::open(path)?;
        let is_large = check_size(file.metadata()?.len())? > MAX_BYTES_IN_MEMORY;
        if is_large { Ok(Self::File(file.into())) } else { Self::copy_of(file) }
    }

    fn copy_of(mut bytes: impl Read) -> io::Result<Self> {
        let mut start = Vec::new();
        if (bytes.by_ref().take(MAX_BYTES_IN_MEMORY).read_to_end(&mut start)? as u64) < MAX_BYTES_IN_MEMORY {
            // A terminal would wait for a second end.
            return decode(&*start).map(Self::Text);
        }
        let mut encoder = zstd::Encoder::new(Vec::new(), 1)?;
        check_size(io::copy(&mut start.chain(bytes).take(MAX_BYTES + 1), &mut encoder)?)?;
        encoder.finish().map(Self::Compressed)
    }

    /// Passes the bytes to `read` from their start.
    fn reread<T>(&self, read: impl FnOnce(&mut dyn Read) -> io::Result<T>) -> io::Result<T> {
        match self {
            Self::Text(text) => read(&mut text.as_bytes()),
            Self::Compressed(bytes) => read(&mut zstd::Decoder::with_buffer(&**bytes)?),
            Self::File(file) => {
                let mut file = file.lock().unwrap_or_else(PoisonError::into_inner);
                file.rewind()?;
                read(&mut *file)
            }
        }
    }
}

impl Source {
    pub(crate) fn open(path: &Path) -> Result<Self, InputError> {
        let (name, folder) = (name_of(path), path.parent().unwrap_or(path).to_owned());
        let content = Content::open(path).map_err(|error| unreadable(&name, &error))?;
        Ok(Self { name, folder, content })
    }

    pub(crate) fn of_text(name: &str, text: &str) -> Result<Self, InputError> {
        let text = decode(text.as_bytes()).map_err(|error| unreadable(name, &error))?;
        Ok(Self { name: name.to_owned(), folder: PathBuf::new(), content: Content::Text(text) })
    }

    pub(super) fn is_large(&self) -> bool {
        !matches!(self.content, Content::Text(_))
    }

    /// Passes the text to `read` from its start, as UTF-8 that is not validated.
    pub(super) fn stream<T>(&self, read: impl FnOnce(&mut dyn Read) -> Option<T>) -> Option<T> {
        self.content.reread(|bytes| Ok(read(&mut as_utf8(bytes)))).ok()?
    }

    /// The whole text, which stays in memory from now on.
    pub(super) fn load(&mut self) -> Result<&str, InputError> {
        if self.is_large() {
            let text = self.content.reread(|bytes| decode(bytes));
            self.content = Content::Text(text.map_err(|error| unreadable(&self.name, &error))?);
        }
        Ok(if let Content::Text(text) = &self.content { text } else { "" })
    }
}

pub(super) fn unreadable(name: &str, error: &io::Error) -> InputError {
    let not_text = "expected text in UTF-8, or in UTF-16 with a byte-order mark";
    let is_not_text = error.kind() == io::ErrorKind::InvalidData;
    if is_not_text { InputError::in_file(name, not_text) } else { InputError::in_file(name, error) }
}

pub(crate) fn name_of(path: &Path) -> String {
    if path == Path::new(STANDARD_INPUT) { "standard input".to_owned() } else { path.display().to_string() }
}

fn check_size(bytes: u64) -> io::Result<u64> {
    let too_large = || format!("larger than the limit of {} GiB for one file", MAX_BYTES >> 30);
    if bytes > MAX_BYTES { Err(io::Error::other(too_large())) } else { Ok(bytes) }
}

fn as_utf8(bytes: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().strip_bom(true).utf8_passthru(true).build(bytes)
}

pub(super) fn decode(bytes: impl Read) -> io::Result<String> {
    let mut all = Vec::new();
    check_size(as_utf8(bytes).take(MAX_BYTES + 1).read_to_end(&mut all)? as u64)?;
    let text = String::from_utf8(all).map_err(|_| io::ErrorKind::InvalidData)?;
    // Files that were joined with `cat` each keep their byte-order mark.
    Ok(if text.contains("\n\u{feff}") { text.replace("\n\u{feff}", "\n") } else { text })
}

/// The path itself or, for a directory, the YAML and JSON files at any depth in it that are not hidden.
pub(crate) fn files_at(path: &Path) -> Result<Vec<PathBuf>, InputError> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let walk = WalkDir::new(path).follow_links(true).sort_by_file_name().into_iter();
    let mut files = Vec::new();
    let is_hidden = |entry: &DirEntry| entry.file_name().as_encoded_bytes().starts_with(b".");
    for entry in walk.filter_entry(|entry| entry.depth() == 0 || !is_hidden(entry)) {
        let entry = entry.map_err(|error| InputError::in_file(path.display(), error))?;
        let extension = entry.path().extension().unwrap_or_default();
        // A kustomization lists other files, and need not have a kind.
        let is_kustomization = entry.path().file_stem().is_some_and(|stem| stem == "kustomization");
        let is_manifest = EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known));
        if is_manifest && !is_kustomization && entry.file_type().is_file() {
            files.push(entry.into_path());
        }
    }
    Ok(files)
}

/// A place in the input. Its line is looked up only when there is something to report.
#[derive(Clone)]
pub struct Origin {
    pub(crate) source: Arc<Source>,
    pub(crate) document: Place,
    pub(crate) path: Vec<Segment>,
}

impl Origin {
    pub(crate) fn join(&self, path: impl IntoIterator<Item = Segment>) -> Self {
        let path = self.path.iter().cloned().chain(path).collect();
        Self { source: self.source.clone(), document: self.document, path }
    }

    pub(crate) fn child(&self, key: &str) -> Self {
        self.join([Segment::Key(key.to_owned())])
    }

    pub(crate) fn item(&self, index: usize) -> Self {
        self.join([Segment::Index(index)])
    }

    /// The file's name, as the user gave it.
    pub fn file(&self) -> &str {
        &self.source.name
    }

    pub fn error(&self, message: impl fmt::Display) -> InputError {
        InputError::at_line(self.file(), Self::lines(&[self])[0], message)
    }

    /// The line number of each origin. Each file is parsed only once.
    pub fn lines<'a>(origins: &[&'a Self]) -> Vec<usize> {
        let query = |origin: &&'a Self| LineQuery { document: origin.document, path: &origin.path, line: 1 };
        let mut queries: Vec<_> = origins.iter().map(query).collect();
        let mut files: Map<*const Source, (&Source, Vec<_>)> = Map::default();
        for (Self { source, .. }, query) in origins.iter().zip(&mut queries) {
            files.entry(Arc::as_ptr(source)).or_insert((source, Vec::new())).1.push(query);
        }
        for (source, mut queries) in files.into_values() {
            source.stream(|text| find_lines(text, &mut queries));
        }
        queries.into_iter().map(|query| query.line).collect()
    }
}

impl fmt::Debug for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?} {:?}", self.source.name, self.document, self.path)
    }
}
