//! Undoes gzip, within the limits.

use std::io::{self, Read};

use flate2::read::MultiGzDecoder;

use crate::limits::{FREELY_DECOMPRESSED, MOST_DECOMPRESSED, MOST_EXPANSION};

pub(crate) const MAGIC: &[u8] = &[0x1f, 0x8b];

/// Tells a watcher how many bytes each read gives.
pub(crate) struct Counted<R, F>(pub R, pub F);

impl<R: Read, F: FnMut(u64)> Read for Counted<R, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|count| self.1(*count as u64))
    }
}

pub(crate) struct Gunzip<R> {
    /// Its limit only serves to count what it has taken.
    decoder: MultiGzDecoder<io::Take<R>>,
    given: u64,
}

impl<R: Read> Gunzip<R> {
    pub fn new(bytes: R) -> Self {
        Self { decoder: MultiGzDecoder::new(bytes.take(u64::MAX)), given: 0 }
    }
}

impl<R: Read> Read for Gunzip<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.decoder.read(buffer)?;
        self.given += count as u64;
        let taken = u64::MAX - self.decoder.get_ref().limit();
        if self.given
            > taken.saturating_mul(MOST_EXPANSION).clamp(FREELY_DECOMPRESSED, MOST_DECOMPRESSED)
        {
            let most = MOST_DECOMPRESSED >> 30;
            return Err(io::Error::other(format!(
                "it decompresses to over {MOST_EXPANSION} times its size, or over {most} GiB"
            )));
        }
        Ok(count)
    }
}
