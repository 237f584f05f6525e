//! Sorts any number of byte strings in bounded memory, by spilling sorted runs and merging them.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::head;

const LENGTH_BYTES: usize = size_of::<u32>();
const READ_BYTES: u64 = 128 << 10;

pub struct Sorter {
    budget: usize,
    /// Each record after its length.
    arena: Vec<u8>,
    /// A record's first 12 bytes, then its place in the arena. Sorting these touches no other memory.
    slots: Vec<u128>,
    folder: PathBuf,
    spilled: Option<BufWriter<File>>,
    runs: Vec<Range<u64>>,
}

impl Sorter {
    /// Runs go to a nameless file in `folder`, so that no crash leaves one behind.
    pub fn new(folder: &Path, budget: usize) -> Self {
        Self { budget, arena: Vec::new(), slots: Vec::new(), folder: folder.into(), spilled: None, runs: Vec::new() }
    }

    #[inline]
    pub fn push(&mut self, record: &[u8]) -> io::Result<()> {
        if self.arena.len() + size_of_val(&*self.slots) >= self.budget {
            self.spill()?;
        }
        self.slots.push(head(record) >> 32 << 32 | self.arena.len() as u128);
        self.arena.extend_from_slice(&(record.len() as u32).to_ne_bytes());
        self.arena.extend_from_slice(record);
        Ok(())
    }

    /// Visits every record in order, repeats included.
    pub fn finish(mut self, mut visit: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
        if self.runs.is_empty() {
            return drain_sorted(&mut self.slots, &self.arena, |framed| visit(&framed[LENGTH_BYTES..]));
        }
        self.spill()?;
        drop((self.arena, self.slots));
        let Some(file) = self.spilled.map(BufWriter::into_inner).transpose()? else { return Ok(()) };
        let mut heap = BinaryHeap::new();
        for range in self.runs {
            let mut run = Box::new(Run { file: &file, unread: range, buffer: Vec::new(), record: 0..0, head: 0 });
            if run.advance()? {
                heap.push(run);
            }
        }
        while let Some(mut run) = heap.peek_mut() {
            visit(run.record())?;
            if !run.advance()? {
                PeekMut::pop(run);
            }
        }
        Ok(())
    }

    fn spill(&mut self) -> io::Result<()> {
        let file = match &mut self.spilled {
            Some(file) => file,
            none => none.insert(BufWriter::with_capacity(256 << 10, tempfile::tempfile_in(&self.folder)?)),
        };
        drain_sorted(&mut self.slots, &self.arena, |framed| file.write_all(framed))?;
        let start = self.runs.last().map_or(0, |run| run.end);
        self.runs.push(start..start + self.arena.len() as u64);
        self.arena.clear();
        Ok(())
    }
}

fn drain_sorted(slots: &mut Vec<u128>, arena: &[u8], mut visit: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
    let framed = |slot: u128| {
        let from = &arena[slot as u32 as usize..];
        &from[..framed_length(from)]
    };
    slots.sort_unstable();
    for tied in slots.chunk_by_mut(|a, b| a >> 32 == b >> 32).filter(|tied| tied.len() > 1) {
        tied.sort_unstable_by_key(|&slot| &framed(slot)[LENGTH_BYTES..]);
    }
    for batch in slots.chunks(32) {
        // Finding a batch's records before using any lets their cache misses overlap.
        let records: arrayvec::ArrayVec<_, 32> = batch.iter().map(|&slot| framed(slot)).collect();
        records.into_iter().try_for_each(&mut visit)?;
    }
    slots.clear();
    Ok(())
}

/// Of the record that `bytes` begin with. If they are too few to tell, it is more than they are.
#[inline]
fn framed_length(bytes: &[u8]) -> usize {
    LENGTH_BYTES + bytes.first_chunk().map_or(0, |length| u32::from_ne_bytes(*length) as usize)
}

struct Run<'f> {
    file: &'f File,
    unread: Range<u64>,
    buffer: Vec<u8>,
    /// The current record's place in the buffer.
    record: Range<usize>,
    head: u128,
}

impl Run<'_> {
    #[inline]
    fn record(&self) -> &[u8] {
        &self.buffer[self.record.clone()]
    }

    #[inline]
    fn advance(&mut self) -> io::Result<bool> {
        let mut start = self.record.end;
        while start + framed_length(&self.buffer[start..]) > self.buffer.len() {
            if self.unread.is_empty() {
                return Ok(false);
            }
            self.buffer.drain(..start);
            start = 0;
            self.read_more()?;
        }
        self.record = start + LENGTH_BYTES..start + framed_length(&self.buffer[start..]);
        self.head = head(self.record());
        Ok(true)
    }

    fn read_more(&mut self) -> io::Result<()> {
        let (kept, length) = (self.buffer.len(), READ_BYTES.min(self.unread.end - self.unread.start));
        self.buffer.resize(kept + length as usize, 0);
        self.file.read_exact_at(&mut self.buffer[kept..], self.unread.start)?;
        self.unread.start += length;
        Ok(())
    }
}

/// Reversed, because the heap yields its greatest.
impl Ord for Run<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        other.head.cmp(&self.head).then_with(|| other.record().cmp(self.record()))
    }
}

impl PartialOrd for Run<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Run<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.record() == other.record()
    }
}

impl Eq for Run<'_> {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sorts_alike_in_memory_and_through_runs() {
        let mut random = fastrand::Rng::with_seed(2);
        let record = |_| {
            (0..random.usize(0..30)).map(|at| if at < 10 { random.u8(0..40) / 39 } else { random.u8(0..3) }).collect()
        };
        let mut records: Vec<Vec<u8>> = (0..5000).map(record).collect();
        let sorted_with = |budget| {
            let (mut sorter, mut sorted) = (Sorter::new(&std::env::temp_dir(), budget), Vec::new());
            for record in &records {
                sorter.push(record).unwrap();
            }
            let collect = |record: &[u8]| {
                sorted.push(record.to_vec());
                Ok(())
            };
            sorter.finish(collect).unwrap();
            sorted
        };
        let results = [1 << 20, 4096].map(sorted_with);
        records.sort();
        assert!(results.iter().all(|sorted| *sorted == records));
    }
}
