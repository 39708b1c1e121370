//! Takes the indentation off JSON's lines. It is over half of kubectl's output, and the parser
//! would pass it one byte at a time.

use wide::u8x16;

const LANE: usize = 16;

fn positions(lane: &[u8; LANE], byte: u8) -> u32 {
    u8x16::from_array(*lane).simd_eq(u8x16::splat(byte)).to_bitmask()
}

/// The lines stay as many. No string can hold a line break, so none changes.
pub(crate) fn without_margins(json: &[u8]) -> Vec<u8> {
    let (mut rest, mut lean, mut length) = (json, vec![0; json.len()], 0);
    while let Some(lane) = rest.first_chunk::<LANE>() {
        lean[length..length + LANE].copy_from_slice(lane);
        let breaks = positions(lane, b'\n');
        let taken = (breaks.trailing_zeros() as usize + 1).min(LANE);
        (length, rest) = (length + taken, &rest[taken..]);
        if breaks != 0
            && let Some(([a, b, c], _)) = rest.as_chunks::<LANE>().0.split_first_chunk()
        {
            let spaces = [c, b, a]
                .iter()
                .fold(0_u64, |all, lane| all << LANE | u64::from(positions(lane, b' ')));
            rest = &rest[spaces.trailing_ones() as usize..];
        }
    }
    lean.truncate(length);
    lean.extend_from_slice(rest);
    lean
}
