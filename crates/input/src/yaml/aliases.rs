//! Keeps what aliases stand for in proportion to the input.

use crate::limits::{FREELY_ALIASED, MOST_ALIASING};

/// The bytes that further aliases may stand for. One serves all documents and files of an input.
#[derive(Debug, Clone, Copy)]
pub(crate) struct AliasBudget(usize);

impl Default for AliasBudget {
    fn default() -> Self {
        Self(FREELY_ALIASED)
    }
}

impl AliasBudget {
    /// For a part of the input that is parsed alone.
    pub const EMPTY: Self = Self(0);

    pub fn count_written(&mut self, bytes: usize) {
        self.0 = self.0.saturating_add(bytes.saturating_mul(MOST_ALIASING));
    }

    /// Fails with the cause.
    pub fn count_alias(&mut self, bytes: usize) -> Result<(), String> {
        let cause = || {
            let free = FREELY_ALIASED >> 20;
            format!(
                "the input's YAML aliases expand to over {free} MiB plus {MOST_ALIASING} times the size of the YAML itself"
            )
        };
        self.0 = self.0.checked_sub(bytes).ok_or_else(cause)?;
        Ok(())
    }
}
