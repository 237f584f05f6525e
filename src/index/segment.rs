//! One index file: table, filter, directory, summary, footer.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, Ordering};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::key::DEPTHS;
use super::patterns::Patterns;
use super::ranges::{RangeRule, Ranges};
use super::table::Table;
use super::{Error, Wait};
use crate::filter::{Bits, Filter, Layout};

/// Raise it when the file's layout, or the rules that some list's text gives, change.
pub const FORMAT_VERSION: u64 = 3;
const MAGIC: u64 = u64::from_le_bytes(*b"bloomgat");

/// The sizes of the four sections, the checksum of the last three, the version and the magic number.
type Footer = [u64; 7];

#[derive(Serialize, Deserialize)]
pub(super) struct Summary {
    pub layout: Layout,
    /// For each depth of host, the kinds of `Claim` that the filter holds. Others need no probe.
    pub claims: [u16; DEPTHS],
    pub parts: u16,
    pub has_addresses: bool,
    pub ranges: Vec<RangeRule>,
    pub patterns: [Patterns; 2],
    pub notes: Vec<u8>,
}

pub struct Segment {
    pub(super) filter: Filter,
    pub(super) claims: [u16; DEPTHS],
    pub(super) table: Table,
    pub(super) ranges: Ranges,
    /// By [`super::key::Role`].
    pub(super) patterns: [Patterns; 2],
    pub(super) parts: u16,
    pub(super) has_addresses: bool,
    notes: Vec<u8>,
    size: u64,
    is_damaged: AtomicBool,
}

impl Segment {
    /// Reads and verifies all that stays in memory. Table blocks are verified each time they are read.
    /// `identity` is what the file was built with, so that no other file can pass for it.
    pub fn open(file: File, identity: u64) -> Result<Self, Error> {
        let size = file.metadata()?.len();
        let mut footer = Footer::default();
        let body = size.checked_sub(size_of::<Footer>() as u64).ok_or(Error::Damaged("it is cut short"))?;
        file.read_exact_at(bytemuck::bytes_of_mut(&mut footer), body)?;
        let [table_size, filter_size, directory_size, summary_size, stored_checksum, version, magic] = footer;
        let total = footer[..4].iter().try_fold(0u64, |sum, &size| sum.checked_add(size));
        if (magic, version, total) != (MAGIC, FORMAT_VERSION, Some(body)) {
            return Err(Error::Damaged("its footer is wrong"));
        }
        let mut bits = Bits::zeroed(filter_size as usize / Bits::BYTES_PER_LINE);
        let (mut directory, mut summary) = (vec![0; directory_size as usize], vec![0; summary_size as usize]);
        file.read_exact_at(bits.as_bytes_mut(), table_size)?;
        file.read_exact_at(&mut directory, table_size + filter_size)?;
        file.read_exact_at(&mut summary, body - summary_size)?;
        if checksum(identity, [bits.as_bytes(), &directory, &summary]) != stored_checksum {
            return Err(Error::Damaged("its filter or directory fails its checksum"));
        }
        let summary: Summary =
            postcard::from_bytes(&summary).map_err(|_| Error::Damaged("its summary is malformed"))?;
        Ok(Self {
            filter: Filter::from_parts(summary.layout, bits).ok_or(Error::Damaged("its filter has the wrong size"))?,
            claims: summary.claims,
            table: Table::new(file, identity, directory, table_size)?,
            has_addresses: summary.has_addresses,
            ranges: Ranges::new(summary.ranges),
            patterns: summary.patterns,
            parts: summary.parts,
            notes: summary.notes,
            size,
            is_damaged: AtomicBool::new(false),
        })
    }

    /// Visits each value of `key`, and returns whether it had any. `visit` gives `None` for one that is malformed.
    #[inline]
    pub(super) fn read(
        &self,
        key: &[u8],
        wait: Wait,
        mut visit: impl FnMut(&[u8]) -> Option<()>,
    ) -> Result<bool, Error> {
        let mut is_present = false;
        let read = self.table.get(key, wait, &mut |value| {
            is_present = true;
            visit(value)
        });
        if matches!(read, Err(Error::Damaged(_) | Error::Io(_))) {
            self.mark_damaged();
        }
        read.map(|()| is_present)
    }

    /// What the builder's caller stored beside the rules.
    pub fn notes(&self) -> &[u8] {
        &self.notes
    }

    pub fn parts(&self) -> usize {
        self.parts.into()
    }

    pub fn file(&self) -> &File {
        self.table.file()
    }

    /// Whether a read has failed since the file was opened.
    pub fn is_damaged(&self) -> bool {
        self.is_damaged.load(Ordering::Relaxed)
    }

    pub fn mark_damaged(&self) {
        self.is_damaged.store(true, Ordering::Relaxed);
    }

    pub fn filter(&self) -> &Filter {
        &self.filter
    }

    pub fn size_on_disk(&self) -> u64 {
        self.size
    }
}

/// Writes all that follows the table.
pub(super) fn write_tail(out: &mut impl Write, identity: u64, table_size: u64, sections: [&[u8]; 3]) -> io::Result<()> {
    let [filter, directory, summary] = sections.map(|section| section.len() as u64);
    let footer: Footer = [table_size, filter, directory, summary, checksum(identity, sections), FORMAT_VERSION, MAGIC];
    sections.into_iter().chain([bytemuck::bytes_of(&footer)]).try_for_each(|section| out.write_all(section))?;
    out.flush()
}

fn checksum(identity: u64, sections: [&[u8]; 3]) -> u64 {
    sections.iter().fold(identity, |seed, section| xxh3_64_with_seed(section, seed))
}
