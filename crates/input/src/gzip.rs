//! Undoes gzip, within the limits.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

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

/// One count for all the files of an input, so that gzip inside an archive cannot multiply the limit.
#[derive(Clone, Default)]
pub(crate) struct GzipBudget {
    stored: Arc<AtomicU64>,
    decompressed: Arc<AtomicU64>,
}

impl GzipBudget {
    /// For bytes as they come from a file or a pipe.
    pub fn count_stored<R: Read>(&self, bytes: R) -> impl Read + use<R> {
        let stored = self.stored.clone();
        Counted(bytes, move |count| {
            stored.fetch_add(count, Relaxed);
        })
    }

    pub fn gunzip<R: Read>(&self, bytes: R) -> impl Read + use<R> {
        Gunzip { decoder: MultiGzDecoder::new(bytes), budget: self.clone() }
    }
}

struct Gunzip<R> {
    decoder: MultiGzDecoder<R>,
    budget: GzipBudget,
}

impl<R: Read> Read for Gunzip<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.decoder.read(buffer)?;
        let total = self.budget.decompressed.fetch_add(count as u64, Relaxed) + count as u64;
        let allowed = self.budget.stored.load(Relaxed).saturating_mul(MOST_EXPANSION);
        if total > allowed.clamp(FREELY_DECOMPRESSED, MOST_DECOMPRESSED) {
            let most = MOST_DECOMPRESSED >> 30;
            return Err(io::Error::other(format!(
                "it decompresses to over {MOST_EXPANSION} times its size, or over {most} GiB"
            )));
        }
        Ok(count)
    }
}
