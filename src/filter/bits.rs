use bytemuck::{Pod, Zeroable};

pub(super) const LINE_BITS: usize = 512;

/// One cache line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C, align(64))]
pub(super) struct Line(pub [u32; 16]);

/// A filter's bits, aligned to cache lines.
pub struct Bits(Vec<Line>);

impl Bits {
    pub const BYTES_PER_LINE: usize = size_of::<Line>();

    pub fn zeroed(lines: usize) -> Self {
        let mut memory = Vec::with_capacity(lines);
        crate::os::memory::prefer_huge_pages(memory.spare_capacity_mut());
        memory.resize(lines, Line::default());
        Self(memory)
    }

    pub fn as_bytes(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }

    pub fn as_bytes_mut(&mut self) -> &mut [u8] {
        bytemuck::cast_slice_mut(&mut self.0)
    }

    #[inline]
    pub(super) fn lines(&self) -> &[Line] {
        &self.0
    }

    #[inline]
    pub(super) fn lines_mut(&mut self) -> &mut [Line] {
        &mut self.0
    }
}

pub(super) fn lines_for(keys: u64, bits_per_key: f64) -> usize {
    ((keys as f64 * bits_per_key / LINE_BITS as f64).ceil() as usize).max(1)
}
