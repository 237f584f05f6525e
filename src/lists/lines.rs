//! Bytes become numbered lines, in bounded memory.

use std::io::{self, BufRead, BufReader, Read};

use anyhow::{Result, ensure};

use crate::rules::SAMPLE_BYTES;

pub const MAX_LIST_BYTES: u64 = 4 << 30;
pub const MAX_LINE_BYTES: usize = 256 << 10;
/// Real lists compress by less than 30 to 1.
const MAX_EXPANSION: u64 = 100;

const OTHER_PACKINGS: [(&[u8], &str); 6] = [
    (b"\xfd7zXZ\0", "xz"),
    (b"\x28\xb5\x2f\xfd", "zstd"),
    (b"BZh", "bzip2"),
    (b"\x04\x22\x4d\x18", "lz4"),
    (b"7z\xbc\xaf", "7-Zip"),
    (b"Rar!\x1a", "RAR"),
];

/// Unpacks gzip, whatever the file is called. `size` is the stored size.
pub fn unpacked<'r>(input: impl Read + 'r, size: u64) -> io::Result<Box<dyn Read + 'r>> {
    let mut input = BufReader::new(input);
    let start = input.fill_buf()?;
    if let Some((_, name)) = OTHER_PACKINGS.iter().find(|(magic, _)| start.starts_with(magic)) {
        return Err(io::Error::other(format!("it is packed with {name}; unpack it, or use its gzip or zip version")));
    }
    if !start.starts_with(&[0x1f, 0x8b]) {
        return Ok(Box::new(input));
    }
    Ok(Box::new(Limited::to_expansion(flate2::bufread::MultiGzDecoder::new(input), size)))
}

/// Fails past its limit, where [`Read::take`] would pretend that the input had ended.
pub struct Limited<R> {
    pub input: R,
    pub left: u64,
    pub fault: &'static str,
}

impl<R> Limited<R> {
    /// For what is unpacked from `size` stored bytes.
    pub fn to_expansion(input: R, size: u64) -> Self {
        let left = size.saturating_mul(MAX_EXPANSION).clamp(16 << 20, MAX_LIST_BYTES);
        Self { input, left, fault: "it unpacks to over 100 times its size, or to over 4 GiB" }
    }
}

impl<R: Read> Read for Limited<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.input.read(buffer)?;
        self.left = self.left.checked_sub(read as u64).ok_or_else(|| io::Error::other(self.fault))?;
        Ok(read)
    }
}

pub struct Lines<R> {
    input: encoding_rs_io::DecodeReaderBytes<R, Vec<u8>>,
    buffer: Vec<u8>,
    is_at_end: bool,
}

impl<R: Read> Lines<R> {
    pub fn new(input: R) -> io::Result<Self> {
        let input = encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
        let mut lines = Self { input, buffer: Vec::new(), is_at_end: false };
        lines.fill()?;
        Ok(lines)
    }

    /// The start of the text, and whether that is all of it.
    pub fn sample(&self) -> (std::borrow::Cow<'_, str>, bool) {
        (String::from_utf8_lossy(&self.buffer), self.is_at_end)
    }

    /// The text as it comes, for a format that is not made of lines.
    pub fn into_text(self) -> impl BufRead {
        BufReader::new(io::Cursor::new(self.buffer).chain(self.input))
    }

    /// LF, CRLF and a lone CR each end a line.
    pub fn for_each(mut self, mut visit: impl FnMut(u64, &str) -> Result<()>) -> Result<()> {
        let (mut number, mut follows_cr) = (1, false);
        loop {
            if self.is_at_end {
                self.buffer.push(b'\n');
            }
            let complete = memchr::memrchr2(b'\n', b'\r', &self.buffer).map_or(0, |last| last + 1);
            let bytes = &self.buffer[..complete];
            let text = str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Into::into);
            let mut start = 0;
            for end in memchr::memchr2_iter(b'\n', b'\r', text.as_bytes()) {
                let is_cr = text.as_bytes()[end] == b'\r';
                if end - start > MAX_LINE_BYTES {
                    return too_long(number, end - start);
                }
                if end > start {
                    visit(number, &text[start..end])?;
                }
                number += u64::from(is_cr || end > start || !follows_cr);
                (start, follows_cr) = (end + 1, is_cr);
            }
            if self.is_at_end {
                return Ok(());
            }
            self.buffer.drain(..complete);
            too_long(number, self.buffer.len())?;
            self.fill()?;
        }
    }

    fn fill(&mut self) -> io::Result<()> {
        self.is_at_end = self.input.by_ref().take(SAMPLE_BYTES as u64).read_to_end(&mut self.buffer)? < SAMPLE_BYTES;
        Ok(())
    }
}

fn too_long(number: u64, length: usize) -> Result<()> {
    ensure!(length <= MAX_LINE_BYTES, "line {number} is over the limit of 256 KiB");
    Ok(())
}
