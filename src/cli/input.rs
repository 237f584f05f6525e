//! A stream of questions, answered line by line: in bulk for a file, and at once for a program that waits.

use std::io::{Read, Write, stdout};

use anyhow::Result;

/// A longer line is cut to one byte over this, so that the answer can say so.
pub const MAX_LINE_BYTES: usize = 256 << 10;

/// `answer` appends to the output. Blank lines are passed over.
pub fn answer_lines(input: impl Read, mut answer: impl FnMut(&str, &mut Vec<u8>) -> Result<()>) -> Result<()> {
    let mut input = encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
    let (mut chunk, mut pending, mut output) = (vec![0; 64 << 10], Vec::new(), Vec::new());
    loop {
        let read = input.read(&mut chunk)?;
        let last_break = memchr::memrchr2(b'\n', b'\r', &chunk[..read]);
        let complete = if read == 0 { pending.len() } else { last_break.map_or(0, |at| pending.len() + at + 1) };
        pending.extend_from_slice(&chunk[..read]);
        let text = str::from_utf8(&pending[..complete])
            .map_or_else(|_| String::from_utf8_lossy(&pending[..complete]), Into::into);
        let mut start = 0;
        let outcome = memchr::memchr2_iter(b'\n', b'\r', text.as_bytes()).chain([text.len()]).try_for_each(|end| {
            let line = text[std::mem::replace(&mut start, end + 1)..end].trim();
            if line.is_empty() { Ok(()) } else { answer(line, &mut output) }
        });
        stdout().write_all(&output)?;
        outcome?;
        if read == 0 {
            return Ok(());
        }
        output.clear();
        pending.drain(..complete);
        pending.truncate(MAX_LINE_BYTES + 1);
    }
}
