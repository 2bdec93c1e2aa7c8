//! Reads JSON value by value. `serde_json` finds where each ends in a slice, because its reader goes byte by byte.

use std::io::Read;

use memchr::memchr2_iter;
use serde::de::IgnoredAny;

const MIN_READ: usize = 256 << 10;

/// The part of a text that is being read. Each step gives `None` at the end of the text, or if it is not JSON.
pub(super) struct Window<'a> {
    text: &'a mut dyn Read,
    buffer: Vec<u8>,
    cursor: usize,
    /// The bytes before the cursor, in the whole text.
    pub(super) offset: usize,

    pub(super) is_at_end: bool,
}

impl<'a> Window<'a> {
    pub(super) fn new(text: &'a mut dyn Read) -> Self {
        Self { text, buffer: Vec::new(), cursor: 0, offset: 0, is_at_end: false }
    }

    pub(super) fn ahead(&self) -> &[u8] {
        &self.buffer[self.cursor..]
    }

    fn advance(&mut self, bytes: usize) {
        self.cursor += bytes;
        self.offset += bytes;
    }

    /// At least doubles what is ahead, so that a long value is parsed only a few times.
    fn read_on(&mut self) -> Option<()> {
        self.buffer.drain(..std::mem::take(&mut self.cursor));
        let wanted = MIN_READ.max(self.buffer.len()) as u64;
        self.is_at_end = self.text.take(wanted).read_to_end(&mut self.buffer).ok()? == 0;
        (!self.is_at_end).then_some(())
    }

    /// Returns how many lines it has passed.
    pub(super) fn advance_to(&mut self, offset: usize) -> Option<usize> {
        let mut lines = 0;
        loop {
            // The last byte waits for the next, since a CR ends a line unless an LF follows.
            let bytes = offset.checked_sub(self.offset)?.min(self.ahead().len().saturating_sub(1));
            let breaks = memchr2_iter(b'\r', b'\n', &self.ahead()[..bytes]);
            lines += breaks.filter(|at| !self.ahead()[*at..].starts_with(b"\r\n")).count();
            self.advance(bytes);
            if self.offset == offset {
                return Some(lines);
            }
            self.read_on()?;
        }
    }

    /// Moves to the next byte that is not white space.
    pub(super) fn peek(&mut self) -> Option<u8> {
        loop {
            self.advance(self.ahead().iter().take_while(|byte| b" \t\n\r".contains(byte)).count());
            match self.ahead().first() {
                Some(byte) => return Some(*byte),
                None => self.read_on()?,
            }
        }
    }

    pub(super) fn skip(&mut self, wanted: u8) -> Option<()> {
        (self.peek()? == wanted).then(|| self.advance(1))
    }

    /// The text from the cursor to the end of the next value.
    pub(super) fn peek_value(&mut self) -> Option<&str> {
        let length = loop {
            let mut values = serde_json::Deserializer::from_slice(self.ahead()).into_iter();
            let (value, length, ahead) = (values.next(), values.byte_offset(), self.ahead().len());
            match value {
                // A number may go on beyond what has been read.
                Some(Ok(IgnoredAny)) if length < ahead || self.read_on().is_none() => break length,
                Some(Err(error)) if !error.is_eof() && !self.ends_in_number() => return None,
                Some(Ok(IgnoredAny)) => {}
                _ => self.read_on()?,
            }
        };
        str::from_utf8(&self.ahead()[..length]).ok()
    }

    /// `serde_json` takes a number that is cut off after its sign, point or `e` for a wrong one.
    fn ends_in_number(&self) -> bool {
        self.buffer.last().is_some_and(|byte| b"-+.eE".contains(byte))
    }

    pub(super) fn value(&mut self) -> Option<String> {
        self.peek()?;
        self.peek_value().map(str::to_owned).inspect(|text| self.advance(text.len()))
    }

    /// Reads each member of the map or the list that these brackets enclose.
    pub(super) fn each(
        &mut self,
        ends: [u8; 2],
        mut read: impl FnMut(&mut Self) -> Option<()>,
    ) -> Option<()> {
        self.skip(ends[0])?;
        if self.peek()? != ends[1] {
            read(self)?;
            while self.skip(b',').is_some() {
                read(self)?;
            }
        }
        self.skip(ends[1])
    }
}
