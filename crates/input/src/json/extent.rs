//! Finds where a JSON value ends, by its quotes and brackets, 64 bytes at a time.

use wide::u8x16;

const BLOCK: usize = 64;

/// Follows an object, an array or a string across chunks.
#[derive(Default)]
pub(super) struct Extent {
    depth: usize,
    pub deepest: usize,
    in_string: bool,
    escaped: bool,
}

impl Extent {
    /// The length of the chunk's part of the value, if it ends there.
    pub fn find_end(&mut self, chunk: &[u8]) -> Option<usize> {
        let mut at = 0;
        while at < chunk.len() {
            let (end, used) = match chunk[at..].first_chunk::<BLOCK>() {
                Some(block) if self.depth > 0 => (self.block(block), BLOCK),
                _ => (self.byte(chunk[at]), 1),
            };
            if let Some(end) = end {
                return Some(at + end);
            }
            at += used;
        }
        None
    }

    fn byte(&mut self, byte: u8) -> Option<usize> {
        if std::mem::take(&mut self.escaped) {
            return None;
        }
        match byte {
            b'\\' => self.escaped = true,
            b'"' => self.in_string = !self.in_string,
            _ if self.in_string => {}
            b'}' | b']' | b',' if self.depth == 0 => return Some(0),
            b'{' | b'[' => self.open(),
            b'}' | b']' => self.depth -= 1,
            _ => return None,
        }
        (self.depth == 0 && !self.in_string).then_some(1)
    }

    fn open(&mut self) {
        self.depth += 1;
        self.deepest = self.deepest.max(self.depth);
    }

    fn block(&mut self, block: &[u8; BLOCK]) -> Option<usize> {
        let [mut quotes, mut backslashes, mut opens, mut closes] = [0_u64; 4];
        for (number, lane) in block.as_chunks::<16>().0.iter().enumerate() {
            let bits = |lane: u8x16, byte| {
                u64::from(lane.cmp_eq(u8x16::splat(byte)).move_mask() as u16) << (16 * number)
            };
            // One bit tells a square bracket from a curly one.
            let (lane, curled) = (u8x16::new(*lane), u8x16::new(*lane) | u8x16::splat(0x20));
            quotes |= bits(lane, b'"');
            backslashes |= bits(lane, b'\\');
            opens |= bits(curled, b'{');
            closes |= bits(curled, b'}');
        }
        let mut escaped = u64::from(std::mem::take(&mut self.escaped));
        while backslashes & !escaped != 0 {
            let first = (backslashes & !escaped).trailing_zeros();
            escaped |= 2 << first;
            backslashes &= !(1 << first);
            self.escaped = first == 63;
        }
        // Each quote flips all the bits from its own on.
        let flips =
            [1, 2, 4, 8, 16, 32].iter().fold(quotes & !escaped, |bits, by| bits ^ (bits << by));
        let in_string = if self.in_string { !flips } else { flips };
        self.in_string = in_string >> 63 == 1;
        let mut brackets = (opens | closes) & !in_string & !escaped;
        while brackets != 0 {
            let position = brackets.trailing_zeros();
            self.depth = self.depth + 2 * (opens >> position & 1) as usize - 1;
            self.deepest = self.deepest.max(self.depth);
            if self.depth == 0 {
                return Some(position as usize + 1);
            }
            brackets &= brackets - 1;
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_and_bytes_find_the_same_end() {
        for seed in 0..3000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let noise = (0..rng.usize(..400)).map(|_| b"\\\\\"\"{[]}  ab,"[rng.usize(..13)]);
            let text: Vec<u8> = b"[[".iter().copied().chain(noise).collect();
            let end_in_chunks_of = |size: usize| {
                let mut extent = Extent::default();
                text.chunks(size)
                    .enumerate()
                    .find_map(|(number, chunk)| Some(number * size + extent.find_end(chunk)?))
            };
            assert_eq!(end_in_chunks_of(1), end_in_chunks_of(150), "seed {seed}");
        }
    }
}
