//! Takes the indentation off JSON's lines. It is over half of kubectl's output, and all that
//! follows would copy, scan and pass it.

use std::io::{self, BufRead, Read};

use wide::u8x16;

const BLOCK: usize = 64;

/// The lines stay as many. No string can hold a line break, so none changes.
pub(crate) struct Unindented<R> {
    text: R,
    in_margin: bool,
    lean: Vec<u8>,
    unread: std::ops::Range<usize>,
}

impl<R: BufRead> Unindented<R> {
    pub fn new(text: R) -> Self {
        Self { text, in_margin: false, lean: Vec::new(), unread: 0..0 }
    }
}

impl<R: BufRead> BufRead for Unindented<R> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.unread.is_empty() {
            let chunk = self.text.fill_buf()?;
            let size = chunk.len();
            if size == 0 {
                break;
            }
            self.lean.resize(self.lean.len().max(size), 0);
            self.unread = 0..trim(chunk, &mut self.in_margin, &mut self.lean);
            self.text.consume(size);
        }
        Ok(&self.lean[self.unread.clone()])
    }

    fn consume(&mut self, count: usize) {
        self.unread.start += count;
    }
}

impl<R: BufRead> Read for Unindented<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(buffer)?;
        self.consume(count);
        Ok(count)
    }
}

/// Returns the length of what it has put in `lean`, which is as long as `chunk` at least.
fn trim(chunk: &[u8], in_margin: &mut bool, lean: &mut [u8]) -> usize {
    let (mut read, mut length) = (0, 0);
    // A block and the next, so that each copy can be of one size, and be cut by the one after.
    while let Some(window) = chunk[read..].first_chunk::<{ 2 * BLOCK }>() {
        let block = &window.as_chunks::<BLOCK>().0[0];
        let (breaks, spaces) = (positions(block, b'\n'), positions(block, b' '));
        // Adding a bit at the start of a run of spaces carries through it.
        let margins = spaces & !spaces.wrapping_add(breaks << 1 | u64::from(*in_margin));
        *in_margin = (margins | breaks) >> 63 == 1;
        let mut kept = !margins;
        while kept != 0 {
            let start = kept.trailing_zeros() as usize;
            lean[length..length + BLOCK].copy_from_slice(&window[start..start + BLOCK]);
            let past = kept.wrapping_add(1 << start);
            length += past.trailing_zeros() as usize - start;
            kept &= past;
        }
        read += BLOCK;
    }
    for &byte in &chunk[read..] {
        if !(*in_margin && byte == b' ') {
            (lean[length], *in_margin) = (byte, byte == b'\n');
            length += 1;
        }
    }
    length
}

fn positions(block: &[u8; BLOCK], byte: u8) -> u64 {
    block.as_chunks::<16>().0.iter().rev().fold(0, |later, lane| {
        later << 16 | u64::from(u8x16::new(*lane).cmp_eq(u8x16::splat(byte)).move_mask() as u16)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_spaces_that_begin_a_line_go_wherever_chunks_end() {
        for seed in 0..1000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let piece =
                |_| ["\n", " ", " ", "a"][rng.usize(..4)].repeat([1, 2, 70][rng.usize(..3)]);
            let text = format!("{{{}", String::from_iter((0..40).map(piece)));
            let lines = Vec::from_iter(text.split('\n').map(|line| line.trim_start_matches(' ')));
            let chunks = io::BufReader::with_capacity(rng.usize(1..600), text.as_bytes());
            let trimmed = io::read_to_string(Unindented::new(chunks)).unwrap();
            assert_eq!(trimmed, lines.join("\n"), "seed {seed}");
        }
    }
}
