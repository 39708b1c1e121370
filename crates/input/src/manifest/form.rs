//! How a file is saved, so that an edited one is saved the same way.

use std::io::{Read, Write};

use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;

/// A larger file is a dump, which is streamed and never held.
pub(super) const LARGEST_TEXT: u64 = 32 << 20;

const MARK: char = '\u{feff}';

#[derive(Debug, Clone, Copy)]
pub(super) struct Form {
    gzip: bool,
    encoding: Encoding,
    has_mark: bool,
    /// Its lines end in a carriage return alone.
    returns_only: bool,
}

#[derive(Debug, Clone, Copy)]
enum Encoding {
    Utf8,
    Utf16 {
        big_endian: bool,
    },
    /// Some legacy encoding, with each byte kept as one character.
    Bytes,
}

/// Where [`Encoding::Bytes`] keeps the bytes above ASCII: among characters that YAML allows.
const PRIVATE_USE: u32 = 0xe000;

impl Form {
    /// `None` if it is too large, or broken.
    pub fn decode(saved: &[u8]) -> Option<(Self, String)> {
        let (gzip, mut unpacked) = (saved.starts_with(&[0x1f, 0x8b]), Vec::new());
        if gzip {
            MultiGzDecoder::new(saved).take(LARGEST_TEXT + 1).read_to_end(&mut unpacked).ok()?;
        }
        let bytes = Some(if gzip { &unpacked } else { saved });
        let bytes = bytes.filter(|bytes| bytes.len() as u64 <= LARGEST_TEXT)?;
        let utf16 = |big_endian, unit: fn([u8; 2]) -> u16| {
            let (pairs, []) = bytes.as_chunks() else { return None };
            let units: Vec<u16> = pairs.iter().copied().map(unit).collect();
            Some((Encoding::Utf16 { big_endian }, String::from_utf16(&units).ok()?))
        };
        let (encoding, mut text) = match (bytes, str::from_utf8(bytes)) {
            ([0xff, 0xfe, ..], _) => utf16(false, u16::from_le_bytes)?,
            ([0xfe, 0xff, ..], _) => utf16(true, u16::from_be_bytes)?,
            (_, Ok(text)) => (Encoding::Utf8, text.to_owned()),
            _ => {
                let lift = |byte: &u8| u32::from(*byte) + PRIVATE_USE * u32::from(!byte.is_ascii());
                (Encoding::Bytes, bytes.iter().map(lift).filter_map(char::from_u32).collect())
            }
        };
        let (has_mark, returns_only) =
            (text.starts_with(MARK), text.contains('\r') && !text.contains('\n'));
        if has_mark {
            text.remove(0);
        }
        if returns_only {
            text = text.replace('\r', "\n");
        }
        Some((Self { gzip, encoding, has_mark, returns_only }, text))
    }

    pub fn encode(self, text: &str) -> Vec<u8> {
        let mut text = if self.returns_only { text.replace('\n', "\r") } else { text.to_owned() };
        if self.has_mark {
            text.insert(0, MARK);
        }
        let bytes = match self.encoding {
            Encoding::Utf8 => text.into_bytes(),
            Encoding::Utf16 { big_endian } => {
                let bytes = if big_endian { u16::to_be_bytes } else { u16::to_le_bytes };
                text.encode_utf16().flat_map(bytes).collect()
            }
            Encoding::Bytes => text.chars().map(|character| character as u8).collect(),
        };
        if !self.gzip {
            return bytes;
        }
        let mut packer = GzEncoder::new(Vec::new(), Compression::default());
        packer.write_all(&bytes).and_then(|()| packer.finish()).expect("a Vec takes any write")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_is_saved_as_it_was() {
        let marked = "\u{feff}a: é\r\n";
        let utf16 = |bytes: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(bytes).collect();
        let files: [Vec<u8>; 5] = [
            marked.into(),
            utf16(u16::to_le_bytes),
            utf16(u16::to_be_bytes),
            b"a: 1\rb: 2\r".to_vec(),
            b"a: 1 # \x93caf\xe9\x94\n".to_vec(),
        ];
        for saved in files {
            let (form, text) = Form::decode(&saved).unwrap();
            assert!(text.starts_with("a: ") && text.ends_with('\n'), "{text:?}");
            assert_eq!(form.encode(&text), saved);
        }
    }
}
