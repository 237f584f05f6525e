//! Cuts CSV into cells.

use csv_core::ReadRecordResult;

use crate::rules::Unreadable;

const MAX_RECORD_BYTES: usize = 1 << 20;

/// Joins lines into records, since a quoted cell may hold a line break.
pub struct Records {
    reader: Box<csv_core::Reader>,
    pub delimiter: u8,
    text: Vec<u8>,
    ends: Vec<usize>,
    pub is_open: bool,
}

impl Records {
    pub fn new(delimiter: u8) -> Self {
        let reader = Box::new(csv_core::ReaderBuilder::new().delimiter(delimiter).build());
        Self { reader, delimiter, text: Vec::new(), ends: Vec::new(), is_open: false }
    }

    pub fn feed(&mut self, line: &str) -> Result<Option<Vec<String>>, Unreadable> {
        // Some feeds put a space between quoted cells, which would make the next quote plain text.
        let line =
            if self.delimiter == b',' && line.starts_with('"') { &line.replace("\", \"", "\",\"") } else { line };
        let input = [line.as_bytes(), b"\n"].concat();
        let (text_start, ends_start) = (self.text.len(), self.ends.len());
        if text_start + ends_start > MAX_RECORD_BYTES {
            return Err(Unreadable::OpenQuote);
        }
        self.text.resize(text_start + input.len(), 0);
        self.ends.resize(ends_start + input.len(), 0);
        let (result, _, written, ended) =
            self.reader.read_record(&input, &mut self.text[text_start..], &mut self.ends[ends_start..]);
        self.text.truncate(text_start + written);
        self.ends.truncate(ends_start + ended);
        self.is_open = result != ReadRecordResult::Record;
        if self.is_open {
            return Ok(None);
        }
        let mut start = 0;
        let cell = |end| {
            String::from_utf8_lossy(&self.text[std::mem::replace(&mut start, end)..end])
                .trim()
                .trim_matches('"')
                .to_owned()
        };
        let row = self.ends.drain(..).map(cell).collect();
        self.text.clear();
        Ok(Some(row))
    }
}
