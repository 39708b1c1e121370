//! Parses items on every core, and gives them back in order. Few are in memory at a time.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, sync_channel};

use crate::error::Flaw;
use crate::objects::{Kept, Shared, TypeMeta};
use crate::text::Syntax;
use crate::{Item, Piece, yaml};

/// Small, so that a batch is still in the processor's cache when its turn comes.
const BATCH_BYTES: usize = 64 << 10;
const MOST_BATCHES: usize = 64;
/// Counted for each item, so that a batch of tiny ones is small too.
const OVERHEAD: usize = 512;

pub(super) struct Parsed {
    /// As JSON.
    pub item: Item,
    /// With no kind if neither it, its list nor its shape has given one.
    pub of: TypeMeta,
    pub kept: Result<Option<Kept>, Flaw>,
}

/// An item, and the type of its list's items as far as that is known. `None` outside a list.
type Job = (Item, Option<Arc<TypeMeta>>);

pub(super) struct Workers {
    shared: Arc<Shared>,
    gathered: (Vec<Job>, usize),
    under_way: VecDeque<(Receiver<Vec<Parsed>>, usize)>,
}

impl Workers {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self { shared, gathered: Default::default(), under_way: VecDeque::new() }
    }

    pub fn give(&mut self, job: Job) {
        self.gathered.1 += job.0.text.len() + OVERHEAD;
        self.gathered.0.push(job);
        if self.gathered.1 >= BATCH_BYTES {
            let ((batch, bytes), shared) =
                (std::mem::take(&mut self.gathered), self.shared.clone());
            let (answer, answered) = sync_channel(1);
            // Nobody listens once an earlier item has failed.
            rayon::spawn(move || drop(answer.send(parse_all(batch, &shared))));
            self.under_way.push_back((answered, bytes));
        }
    }

    /// The oldest batch, if enough are under way to keep every core busy.
    pub fn take_surplus(&mut self) -> Option<Vec<Parsed>> {
        let bytes: usize = self.under_way.iter().map(|(_, bytes)| bytes).sum();
        let is_full =
            bytes > 0 && bytes > BATCH_BYTES * (rayon::current_num_threads() * 4).min(MOST_BATCHES);
        self.under_way.pop_front_if(|_| is_full)?.0.recv().ok()
    }

    /// The oldest batch, if there is any.
    pub fn take(&mut self) -> Option<Vec<Parsed>> {
        match self.under_way.pop_front() {
            Some((answered, _)) => answered.recv().ok(),
            None => Some(parse_all(std::mem::take(&mut self.gathered).0, &self.shared))
                .filter(|all| !all.is_empty()),
        }
    }

    pub fn abandon(&mut self) {
        (self.gathered, self.under_way) = Default::default();
    }
}

fn parse_all(batch: Vec<Job>, shared: &Shared) -> Vec<Parsed> {
    batch.into_iter().map(|(item, list)| parse(item, list.as_deref(), shared)).collect()
}

pub(super) fn parse(mut item: Item, list: Option<&TypeMeta>, shared: &Shared) -> Parsed {
    let mut of = TypeMeta::default();
    let mut keep = || {
        if item.syntax == Syntax::Yaml {
            item = yaml::item_as_json(std::mem::take(&mut item.text), item.line)?;
        }
        let piece = Piece { json: &item.text, line: item.line };
        if !piece.json.starts_with(b"{") {
            item.text.clear();
            return Ok(None);
        }
        of = TypeMeta::of(piece, list)?;
        shared.parse(&of, piece)
    };
    let kept = keep();
    Parsed { item, of, kept }
}
