//! Takes the indentation off JSON's lines. It is over half of kubectl's output, and the parser
//! would pass it one byte at a time.

use std::cell::RefCell;

use wide::u8x16;

const BLOCK: usize = 64;
/// Larger objects are too rare to keep room for.
const LARGEST: usize = 1 << 20;

thread_local! {
    static SCRATCH: RefCell<Vec<u8>> = RefCell::new(vec![0; LARGEST + BLOCK]);
}

fn positions(block: &[u8; BLOCK], byte: u8) -> u64 {
    block.as_chunks::<16>().0.iter().rev().fold(0, |later, lane| {
        later << 16 | u64::from(u8x16::from_array(*lane).simd_eq(u8x16::splat(byte)).to_bitmask())
    })
}

/// The lines stay as many. No string can hold a line break, so none changes. The last few lines
/// keep their margins.
pub(crate) fn trim_margins(json: &mut Vec<u8>) {
    if json.len() > LARGEST {
        return;
    }
    SCRATCH.with_borrow_mut(|lean| {
        let (mut read, mut length, mut in_margin) = (0, 0, false);
        // A block and the next, so that each copy can be of one size, and be cut by the one after.
        while let Some(window) = json[read..].first_chunk::<{ 2 * BLOCK }>() {
            let block = &window.as_chunks::<BLOCK>().0[0];
            let (breaks, spaces) = (positions(block, b'\n'), positions(block, b' '));
            // Adding a bit at the start of a run of spaces carries through it.
            let margins = spaces & !spaces.wrapping_add(breaks << 1 | u64::from(in_margin));
            in_margin = (margins | breaks) >> 63 == 1;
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
        json[..length].copy_from_slice(&lean[..length]);
        json.drain(length..read);
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_spaces_that_begin_a_line_go() {
        for seed in 0..1000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let piece =
                |_| ["\n", " ", " ", "a"][rng.usize(..4)].repeat([1, 2, 70][rng.usize(..3)]);
            let text: String = (0..40).map(piece).chain(["z".repeat(2 * BLOCK)]).collect();
            let text = format!("{{{text}");
            let lines = Vec::from_iter(text.split('\n').map(|line| line.trim_start_matches(' ')));
            let mut trimmed = text.clone().into_bytes();
            trim_margins(&mut trimmed);
            assert_eq!(String::from_utf8(trimmed).unwrap(), lines.join("\n"), "seed {seed}");
        }
    }
}
