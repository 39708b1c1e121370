//! Keeps a history in a folder of recordings, within a size and an age.
//!
//! Each file begins with all that the history then holds, so the oldest can be deleted at any time.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use nodeloss_client::clock::span;
use nodeloss_incident::{Entry, History, recording};
use nodeloss_model::{Span, Time};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use crate::Error;

/// A file holds about one part in this many of the size and of the age that are allowed.
const PARTS: u32 = 16;
const LONGEST_FILE: Span = Span::secs(24 * 3600);
/// A new file can be large, so a full disk is not tried at every change.
const RETRY: Span = Span::secs(10);

/// Where to record, and how much to keep.
#[derive(Debug, Clone)]
pub struct Retention {
    pub folder: PathBuf,
    pub max_bytes: u64,
    pub max_age: Duration,
}

pub(super) struct Recorder {
    retention: Retention,
    current: Option<Current>,
    /// When a write last failed, unless one has succeeded since.
    failed: Option<Time>,
    failing: Gauge,
    size: Gauge,
    written: Counter,
}

struct Current {
    file: File,
    name: String,
    began: Time,
    /// Beyond what it began with.
    added_bytes: u64,
}

impl Recorder {
    /// Returns the history that the newest file holds too, so that a loss under way is followed on.
    pub fn start(retention: Retention, registry: &mut Registry) -> Result<(Self, History), Error> {
        match fs::create_dir_all(&retention.folder) {
            Err(error) if error.kind() != ErrorKind::StorageFull => {
                return Err(Error::Record(retention.folder, error));
            }
            _ => {}
        }
        let (failing, size, written) = Default::default();
        let recorder = Self { retention, current: None, failed: None, failing, size, written };
        let help = "1 while the recorder cannot write";
        registry.register("nodeloss_recorder_failing", help, recorder.failing.clone());
        let help = "The size of the recordings that are kept";
        registry.register("nodeloss_recorder_size_bytes", help, recorder.size.clone());
        let help = "Bytes written to recordings";
        registry.register("nodeloss_recorder_written_bytes", help, recorder.written.clone());
        let history = recorder.newest().unwrap_or_default();
        Ok((recorder, history))
    }

    fn newest(&self) -> Option<History> {
        let folder = &self.retention.folder;
        let read = |name: &String| {
            let path = folder.join(name);
            let read = recording::read(&path.to_string_lossy(), File::open(&path).ok()?);
            read.inspect_err(|error| tracing::warn!(%error, "cannot go on from a recording")).ok()
        };
        let names = recording::files_in(folder).ok()?;
        names.iter().rev().filter_map(read).find(|history| history.last_look().is_some())
    }

    /// `history` already includes `news`. A failure is logged and counted, and never stops the caller.
    pub fn record(&mut self, history: &History, news: &[Entry], now: Time) {
        if news.is_empty() || self.failed.is_some_and(|at| (at..at + RETRY).contains(&now)) {
            return;
        }
        let folder = self.retention.folder.display().to_string();
        match (self.write(history, news, now), self.failed.take()) {
            (Ok(()), None) => {}
            (Ok(()), Some(_)) => tracing::info!(folder, "recording again"),
            (Err(error), earlier) => {
                if earlier.is_none() {
                    tracing::error!(folder, %error, "cannot record");
                }
                // Its last line may be cut short, so nothing can follow it.
                (self.current, self.failed) = (None, Some(now));
            }
        }
        self.failing.set(self.failed.is_some().into());
    }

    fn write(&mut self, history: &History, news: &[Entry], now: Time) -> io::Result<()> {
        let Retention { folder, max_bytes, max_age } = self.retention.clone();
        let longest = LONGEST_FILE.min(span(max_age / PARTS));
        if let Some(mut current) = self.current.take().filter(|it| folder.join(&it.name).exists()) {
            let mut text = Vec::new();
            recording::write_entries(&mut text, news)?;
            self.make_room(text.len(), Some(&current.name))?;
            self.append(&mut current.file, &text)?;
            current.added_bytes += text.len() as u64;
            let is_full = current.added_bytes >= max_bytes / u64::from(PARTS)
                || now - current.began >= longest;
            // A file that began at a gap's start would end it, since it begins with a look.
            if !is_full || !matches!(news.last(), Some(Entry::Watched(_))) {
                self.current = Some(current);
                return Ok(());
            }
        }
        let mut text = Vec::new();
        recording::write_header(&mut text)?;
        recording::write_entries(&mut text, &history.entries())?;
        fs::create_dir_all(&folder)?;
        self.make_room(text.len(), None)?;
        let name = recording::file_name(now);
        let mut file = File::create_new(folder.join(&name))?;
        self.append(&mut file, &text).inspect_err(|_| drop(fs::remove_file(folder.join(&name))))?;
        self.current = Some(Current { file, name, began: now, added_bytes: 0 });
        Ok(())
    }

    fn append(&self, file: &mut File, text: &[u8]) -> io::Result<()> {
        file.write_all(text)?;
        self.written.inc_by(text.len() as u64);
        self.size.inc_by(text.len() as i64);
        file.sync_data()
    }

    /// Deletes what is too old, and then the oldest until `bytes` more fit.
    fn make_room(&self, bytes: usize, current: Option<&str>) -> io::Result<()> {
        let Retention { folder, max_bytes, max_age } = &self.retention;
        let mut files = Vec::new();
        for name in recording::files_in(folder)? {
            // Another recorder may share the folder, and have just deleted it.
            files.extend(fs::metadata(folder.join(&name)).ok().map(|metadata| (name, metadata)));
        }
        let mut total: u64 = files.iter().map(|(_, metadata)| metadata.len()).sum();
        let kept = files.extract_if(.., |(name, _)| Some(name.as_str()) == current);
        if kept.map(|(_, metadata)| metadata.len()).sum::<u64>() + bytes as u64 > *max_bytes {
            return Err(io::Error::other("this incident alone is larger than --record-max-size"));
        }
        for (name, metadata) in files {
            let age = SystemTime::now().duration_since(metadata.modified()?).unwrap_or_default();
            if total + bytes as u64 > *max_bytes || age > *max_age {
                fs::remove_file(folder.join(name))?;
                total -= metadata.len();
            }
        }
        self.size.set(total as i64);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use nodeloss_incident::Stamp;

    use super::*;

    const DAY: Duration = Duration::from_secs(24 * 3600);

    fn start(folder: &Path, max_bytes: u64) -> (Recorder, History) {
        let retention = Retention { folder: folder.to_owned(), max_bytes, max_age: DAY };
        Recorder::start(retention, &mut Registry::default()).unwrap()
    }

    /// A look at this second, as a history that has seen nothing else.
    fn look(recorder: &mut Recorder, second: i64) {
        let (mut text, news) = (Vec::new(), [Entry::Watched(Stamp(Time::secs(second)))]);
        recording::write_header(&mut text)
            .and_then(|()| recording::write_entries(&mut text, &news))
            .unwrap();
        recorder.record(&recording::read("a test", &text[..]).unwrap(), &news, Time::secs(second));
    }

    fn last_looks(folder: &Path) -> Vec<i64> {
        let read = |name: String| recording::read(&name, File::open(folder.join(&name)).unwrap());
        let names = recording::files_in(folder).unwrap().into_iter();
        names.map(|name| read(name).unwrap().last_look().unwrap().0 / 1000).collect()
    }

    #[test]
    fn the_oldest_go_first_and_other_files_stay() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("incident.jsonl"), "kept").unwrap();
        let (mut recorder, _) = start(folder.path(), 4000);
        for second in 1..=300 {
            look(&mut recorder, second);
            let names = recording::files_in(folder.path()).unwrap();
            let size = names.iter().map(|name| folder.path().join(name).metadata().unwrap().len());
            assert!(size.sum::<u64>() <= 4000);
        }
        let looks = last_looks(folder.path());
        assert!(looks.is_sorted() && looks[0] > 200 && looks.ends_with(&[300]), "{looks:?}");
        assert!(recorder.size.get() > 3000 && folder.path().join("incident.jsonl").exists());

        let oldest = folder.path().join(&recording::files_in(folder.path()).unwrap()[0]);
        File::open(&oldest).unwrap().set_modified(SystemTime::now() - DAY * 2).unwrap();
        look(&mut start(folder.path(), 1 << 20).0, 301);
        assert_eq!(last_looks(folder.path()), [&looks[1..], &[301]].concat());
    }

    #[test]
    fn it_goes_on_after_a_kill_at_any_byte() {
        let folder = tempfile::tempdir().unwrap();
        let (mut recorder, _) = start(folder.path(), 1 << 20);
        (1..=3).for_each(|second| look(&mut recorder, second));
        let whole = fs::read(folder.path().join(&recorder.current.unwrap().name)).unwrap();
        let next = folder.path().join(recording::file_name(Time::secs(4)));
        for length in 0..whole.len() {
            fs::write(&next, &whole[..length]).unwrap();
            recording::read(&next.to_string_lossy(), &whole[..length]).unwrap();
            assert!(start(folder.path(), 1 << 20).1.last_look().is_some());
        }
        let torn = String::from_utf8(whole).unwrap().replacen("02Z", "\0\0\0", 1);
        fs::write(&next, torn.replace("03Z", "05Z")).unwrap();
        assert_eq!(start(folder.path(), 1 << 20).1.last_look(), Some(Time::secs(5)));
    }

    #[test]
    fn a_failure_shows_until_it_can_write_again() {
        let parent = tempfile::tempdir().unwrap();
        let folder = parent.path().join("recordings");
        let (mut recorder, _) = start(&folder, 1 << 20);
        look(&mut recorder, 1);
        fs::remove_dir_all(&folder).and_then(|()| fs::write(&folder, "")).unwrap();
        look(&mut recorder, 2);
        fs::remove_file(&folder).unwrap();
        look(&mut recorder, 3);
        assert_eq!(recorder.failing.get(), 1);
        look(&mut recorder, 12);
        assert_eq!((recorder.failing.get(), last_looks(&folder)), (0, vec![12]));

        let (mut cramped, _) = start(&folder, 10);
        look(&mut cramped, 13);
        assert_eq!((cramped.failing.get(), last_looks(&folder)), (1, vec![12]));
    }
}
