//! Vector instructions, chosen at run time. Other processors use the portable probe.
#![allow(unsafe_code)]

pub(super) use imp::{Vectors, prefetch};

#[cfg(target_arch = "x86_64")]
mod imp {
    use std::arch::x86_64::*;

    use crate::filter::bits::Line;
    use crate::filter::blocked::{Lanes, SALTS};

    /// The best probe for some lanes that this processor can run.
    #[derive(Clone, Copy, Debug)]
    pub struct Vectors(unsafe fn(&Line, u32) -> bool);

    impl Vectors {
        /// The best first.
        pub(in crate::filter) fn available(lanes: Lanes) -> impl Iterator<Item = Self> {
            let widest = (lanes == Lanes::Sixteen && is_x86_feature_detected!("avx512f"))
                .then_some(Self(has_sixteen_bits_at_once));
            let wide = Self(if lanes == Lanes::Eight { has_eight_bits } else { has_sixteen_bits });
            widest.into_iter().chain(is_x86_feature_detected!("avx2").then_some(wide))
        }

        #[inline]
        pub(in crate::filter) fn has_bits(self, line: &Line, hash: u32) -> bool {
            // SAFETY: `available` gives out only probes whose instructions it has detected.
            unsafe { self.0(line, hash) }
        }
    }

    #[target_feature(enable = "avx512f")]
    fn has_sixteen_bits_at_once(line: &Line, hash: u32) -> bool {
        let bits = _mm512_srli_epi32(_mm512_mullo_epi32(_mm512_set1_epi32(hash as i32), bytemuck::cast(SALTS)), 27);
        _mm512_testn_epi32_mask(bytemuck::cast(*line), _mm512_sllv_epi32(_mm512_set1_epi32(1), bits)) == 0
    }

    #[target_feature(enable = "avx2")]
    fn has_eight_bits(line: &Line, hash: u32) -> bool {
        let [salts, _]: [__m256i; 2] = bytemuck::cast(SALTS);
        let bit = _mm256_srli_epi32(_mm256_mullo_epi32(_mm256_set1_epi32(hash as i32), salts), 26);
        // A shift by 32 or more gives zero, so each bit lands in exactly one half.
        are_set(line, bit, _mm256_xor_si256(bit, _mm256_set1_epi32(32)))
    }

    #[target_feature(enable = "avx2")]
    fn has_sixteen_bits(line: &Line, hash: u32) -> bool {
        let [low, high]: [__m256i; 2] = bytemuck::cast(SALTS);
        let bit = |salts| _mm256_srli_epi32(_mm256_mullo_epi32(_mm256_set1_epi32(hash as i32), salts), 27);
        are_set(line, bit(low), bit(high))
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    fn are_set(line: &Line, low_bits: __m256i, high_bits: __m256i) -> bool {
        let [low, high]: [__m256i; 2] = bytemuck::cast(*line);
        let missing = |words, bits| _mm256_andnot_si256(words, _mm256_sllv_epi32(_mm256_set1_epi32(1), bits));
        let missing = _mm256_or_si256(missing(low, low_bits), missing(high, high_bits));
        _mm256_testz_si256(missing, missing) != 0
    }

    #[inline]
    pub(in crate::filter) fn prefetch(lines: &[Line], at: usize) {
        // SAFETY: every x86-64 processor has SSE, and a prefetch cannot fault on any address.
        unsafe { _mm_prefetch(lines.as_ptr().wrapping_add(at).cast(), _MM_HINT_T0) }
    }
}

#[cfg(not(target_arch = "x86_64"))]
mod imp {
    use crate::filter::bits::Line;
    use crate::filter::blocked::Lanes;

    #[derive(Clone, Copy, Debug)]
    pub enum Vectors {}

    impl Vectors {
        pub(in crate::filter) fn available(_: Lanes) -> impl Iterator<Item = Self> {
            std::iter::empty()
        }

        pub(in crate::filter) fn has_bits(self, _: &Line, _: u32) -> bool {
            match self {}
        }
    }

    /// A load whose result nothing waits for.
    pub(in crate::filter) fn prefetch(lines: &[Line], at: usize) {
        std::hint::black_box(lines.get(at).map(|line| line.0[0]));
    }
}
