//! The tables that `df`, `free`, `/proc/swaps`, fstab and kubeadm print.

use super::lines::Row;
use super::stamp::{Stamp, full_date};
use crate::words::MIB;

/// A file system's bytes, or its inodes.
#[derive(Debug, Clone)]
pub(crate) struct Filesystem {
    pub device: String,
    pub mount: String,
    pub total: f64,
    pub free: f64,
    pub row: Row,
}

impl Filesystem {
    pub fn free_share(&self) -> f64 {
        self.free / self.total
    }
}

/// `1.5G`, `850Mi`, `0B` or `7,8Gi`. A bare number counts in `unit`.
fn amount(word: &str, unit: f64) -> Option<f64> {
    let digits = word.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let number: f64 = digits.replace(',', ".").parse().ok()?;
    let scale = match word[digits.len()..].chars().next() {
        None => unit,
        Some(letter) => 1024_f64.powi("BKMGTPE".find(letter.to_ascii_uppercase())? as i32),
    };
    Some(number.max(0.0) * scale)
}

/// With or without `-h`, `-i` and `-T`, in any language. File systems without a size are left out.
pub(crate) fn filesystems(rows: &[Row]) -> Vec<Filesystem> {
    let in_kibibytes =
        rows.iter().any(|row| row.text.contains("1K-") || row.text.contains("1024-"));
    let unit = if in_kibibytes { 1024.0 } else { 1.0 };
    let mut wrapped_device = "";
    let mut found = Vec::new();
    for row in rows {
        let words: Vec<&str> = row.text.split_whitespace().collect();
        let percent = words.iter().position(|word| word.ends_with('%')).filter(|at| *at >= 3);
        let Some(at) = percent else {
            // A long device name gets a line of its own.
            wrapped_device = words.first().copied().unwrap_or_default();
            continue;
        };
        if let (Some(total), Some(free)) =
            (amount(words[at - 3], unit), amount(words[at - 1], unit))
            && total > 0.0
        {
            let device = if at > 3 { words[0] } else { wrapped_device }.to_owned();
            let mount = words[at + 1..].join(" ");
            found.push(Filesystem { device, mount, total, free, row: row.clone() });
        }
    }
    found
}

/// Whether `path` is `folder`, or below it.
pub(crate) fn is_within(path: &str, folder: &str) -> bool {
    let rest = path.strip_prefix(folder.trim_end_matches('/'));
    !folder.is_empty() && rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

pub(crate) fn holding<'a>(all: &'a [Filesystem], path: &str) -> Option<&'a Filesystem> {
    all.iter()
        .filter(|filesystem| is_within(path, &filesystem.mount))
        .max_by_key(|filesystem| filesystem.mount.len())
}

#[derive(Debug, Clone)]
pub(crate) struct Memory {
    pub total: f64,
    pub available: f64,
    pub row: Row,
}

/// The numbers after a row's label, as `free -m` or `free -h` prints them.
fn amounts(row: &Row) -> Vec<f64> {
    let numbers = row.text.split_once([':', '：']).map_or("", |(_, numbers)| numbers);
    numbers.split_whitespace().filter_map(|word| amount(word, MIB)).collect()
}

pub(crate) fn memory(rows: &[Row]) -> Option<Memory> {
    let row = rows.iter().find(|row| amounts(row).len() >= 6)?;
    let numbers = amounts(row);
    // An old `free` has no "available", but a row that counts the caches as free.
    let without_caches = rows.iter().find(|row| row.text.starts_with("-/+"));
    let available = *amounts(without_caches.unwrap_or(row)).last()?;
    (numbers[0] > 0.0).then(|| Memory { total: numbers[0], available, row: row.clone() })
}

/// The active swap areas, by `/proc/swaps` or else by `free`. `None` if neither was collected.
pub(crate) fn swap_areas(swaps: &[Row], free: &[Row]) -> Option<Vec<Row>> {
    let areas: Vec<Row> = swaps
        .iter()
        .filter(|row| pattern!(r"\s\d+\s+\d+\s+-?\d+$").is_match(&row.text))
        .cloned()
        .collect();
    if !areas.is_empty() || swaps.iter().any(|row| row.text.starts_with("Filename")) {
        return Some(areas);
    }
    let row = free.iter().find(|row| amounts(row).len() == 3)?;
    Some((amounts(row)[0] > 0.0).then(|| row.clone()).into_iter().collect())
}

/// The lines of fstab that turn swap on at boot.
pub(crate) fn boot_swap(fstab: &[Row]) -> Vec<Row> {
    let is_swap = |row: &&Row| {
        let fields: Vec<&str> = row.text.split_whitespace().collect();
        let is_manual =
            fields.get(3).is_some_and(|all| all.split(',').any(|option| option == "noauto"));
        !row.text.starts_with('#') && fields.get(2) == Some(&"swap") && !is_manual
    };
    fstab.iter().filter(is_swap).cloned().collect()
}

/// A row of `kubeadm certs check-expiration`.
#[derive(Debug, Clone)]
pub(crate) struct Listed {
    pub name: String,
    /// In UTC.
    pub expires: Stamp,
    /// kubeadm's own verdict, which does not depend on a time zone.
    pub has_expired: bool,
    pub row: Row,
}

pub(crate) fn kubeadm_certificates(rows: &[Row]) -> Vec<Listed> {
    let listed = |row: &Row| {
        let layout = pattern!(r"^(\S+)\s+([A-Za-z]{3}\s+\d+,\s+\d{4}\s+\d+:\d+)\s+\S+\s+(\S+)");
        let found = layout.captures(&row.text)?;
        Some(Listed {
            name: found[1].to_owned(),
            expires: full_date(&found[2])?,
            has_expired: found[3].starts_with(['<', '-']),
            row: row.clone(),
        })
    };
    rows.iter().filter_map(listed).collect()
}
