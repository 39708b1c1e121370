//! How a file is saved, so that an edited one is saved the same way.

use std::io::{Read, Write};

use flate2::Compression;
use flate2::write::GzEncoder;

use crate::gzip::{self, GzipBudget};
use crate::text::{BYTE_ORDER_MARK, Plain, open};

/// A larger file is a dump, which is streamed and never held.
pub(super) const LARGEST_TEXT: u64 = 32 << 20;

#[derive(Debug, Clone, Copy)]
pub(super) struct Encoding {
    gzip: bool,
    /// Its byte-order mark, which may be none.
    mark: &'static [u8],
    /// Why its text cannot be edited and saved again.
    pub obstacle: Option<&'static str>,
}

const UTF16_LE: &[u8] = &[0xff, 0xfe];
const UTF16_BE: &[u8] = &[0xfe, 0xff];

fn read_all(bytes: impl Read) -> Option<Vec<u8>> {
    let mut all = Vec::new();
    bytes.take(LARGEST_TEXT + 1).read_to_end(&mut all).ok()?;
    (all.len() as u64 <= LARGEST_TEXT).then_some(all)
}

impl Encoding {
    /// `None` if it is too large, or broken.
    pub fn decode(saved: &[u8]) -> Option<(Self, String)> {
        let bytes = read_all(Plain::open(saved, &GzipBudget::default()).ok()?.bytes)?;
        let text = String::from_utf8_lossy(&read_all(open(&bytes[..]).ok()?)?).into_owned();
        let marks = [UTF16_LE, UTF16_BE, BYTE_ORDER_MARK.as_bytes()];
        let mark = marks.into_iter().find(|mark| bytes.starts_with(mark)).unwrap_or_default();
        let plain = Self { gzip: false, mark, obstacle: None };
        let obstacle = if plain.encode(&text) != bytes {
            Some("it is not valid UTF-8 or UTF-16; save it as UTF-8")
        } else {
            let has_bare_returns = text.contains('\r') && !text.contains('\n');
            has_bare_returns.then_some("its lines end in CR alone; save it with LF or CRLF")
        };
        Some((Self { gzip: saved.starts_with(gzip::MAGIC), mark, obstacle }, text))
    }

    pub fn encode(self, text: &str) -> Vec<u8> {
        let mut bytes = self.mark.to_vec();
        match self.mark {
            UTF16_LE => bytes.extend(text.encode_utf16().flat_map(u16::to_le_bytes)),
            UTF16_BE => bytes.extend(text.encode_utf16().flat_map(u16::to_be_bytes)),
            _ => bytes.extend_from_slice(text.as_bytes()),
        }
        if !self.gzip {
            return bytes;
        }
        let mut packer = GzEncoder::new(Vec::new(), Compression::default());
        packer.write_all(&bytes).and_then(|()| packer.finish()).expect("a Vec takes any write")
    }
}
