//! Finds which of thousands of short texts are in a URL.
//!
//! Each is filed under its rarest four bytes, and a small bitmap clears nearly every place in the URL.
//! No place waits on the one before, as it would in an automaton, so the processor works on many at once.

pub struct LiteralPrefilter {
    /// Sorted by the first three bytes of their windows.
    literals: Vec<Literal>,
    starts: Vec<u32>,
    bitmap: Vec<u64>,
    shift: u32,
}

struct Literal {
    text: Box<[u8]>,
    /// Where in the text its window is.
    offset: usize,
    owner: u32,
}

impl LiteralPrefilter {
    /// Each text has at least three bytes.
    pub fn new(texts: Vec<(Vec<u8>, u32)>) -> Self {
        let bits = (texts.len() * 64).next_power_of_two().clamp(64, 1 << 26);
        let mut own =
            Self { literals: Vec::new(), starts: Vec::new(), bitmap: vec![0; bits / 64], shift: 32 - bits.ilog2() };
        let mut shares = vec![0u8; bits];
        for window in texts.iter().flat_map(|(text, _)| text.array_windows()) {
            shares[own.bit(*window)] = shares[own.bit(*window)].saturating_add(1);
        }
        for (text, owner) in texts {
            // What few rules share is likely to be in few URLs, and more so if it is not a plain word.
            let commonness = |(_, window): &(usize, &[u8; 4])| {
                (shares[own.bit(**window)], window.iter().all(u8::is_ascii_alphabetic))
            };
            let offset = text.array_windows().enumerate().min_by_key(commonness).map_or(0, |(offset, _)| offset);
            let [first, second, third, ref rest @ ..] = text[offset..] else { continue };
            for fourth in rest.first().map_or(0..=u8::MAX, |&only| only..=only) {
                let bit = own.bit([first, second, third, fourth]);
                own.bitmap[bit / 64] |= 1 << (bit % 64);
            }
            own.literals.push(Literal { text: text.into(), offset, owner });
        }
        own.literals.sort_by_key(|literal| start(&literal.text[literal.offset..]));
        own.starts = own.literals.iter().map(|literal| start(&literal.text[literal.offset..])).collect();
        own
    }

    pub fn is_empty(&self) -> bool {
        self.literals.is_empty()
    }

    /// Tells the owner of each literal, once for each place where it is.
    #[inline]
    pub fn find(&self, url: &[u8], mut found: impl FnMut(u32)) {
        let mut confirm = |at: usize| {
            let wanted = start(&url[at..]);
            let first = self.starts.partition_point(|&start| start < wanted);
            for (literal, _) in
                self.literals[first..].iter().zip(&self.starts[first..]).take_while(|(_, start)| **start == wanted)
            {
                if at.checked_sub(literal.offset).is_some_and(|from| url[from..].starts_with(&literal.text)) {
                    found(literal.owner);
                }
            }
        };
        for (at, window) in url.array_windows().enumerate() {
            let bit = self.bit(*window);
            if self.bitmap[bit / 64] >> (bit % 64) & 1 == 1 {
                confirm(at);
            }
        }
        url.len().checked_sub(3).into_iter().for_each(confirm);
    }

    #[inline]
    fn bit(&self, window: [u8; 4]) -> usize {
        (u32::from_le_bytes(window).wrapping_mul(0x9e37_79b1) >> self.shift) as usize
    }
}

fn start(text: &[u8]) -> u32 {
    text.first_chunk().map_or(0, |&[first, second, third]| u32::from_be_bytes([0, first, second, third]))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn finds_what_a_plain_search_finds() {
        let mut random = fastrand::Rng::with_seed(6);
        let mut text = |lengths: std::ops::Range<usize>| {
            (0..random.usize(lengths)).map(|_| random.u8(b'a'..b'e')).collect::<Vec<_>>()
        };
        let texts: Vec<_> = (0..60).map(|owner| (text(3..8), owner)).collect();
        let literals = LiteralPrefilter::new(texts.clone());
        for url in (0..2000).map(|_| text(0..30)) {
            let mut found = BTreeSet::new();
            literals.find(&url, |owner| _ = found.insert(owner));
            let expected = texts.iter().filter(|(text, _)| memchr::memmem::find(&url, text).is_some());
            assert_eq!(found, expected.map(|(_, owner)| *owner).collect());
        }
    }
}
