//! e2guardian's lists name other files with `.Include</path>`. Those are part of the list, and are watched with it.

use std::collections::BTreeMap;
use std::fs::{File, Metadata};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use super::fingerprint::stamp;
use super::lines::Lines;
use crate::rules::included_path;

/// A list's files are listed at every poll, so a large one is not searched.
const MAX_SEARCHED_BYTES: u64 = 1 << 20;

/// What each file named when it had this stamp.
static REMEMBERED: Mutex<BTreeMap<PathBuf, (u64, Vec<String>)>> = Mutex::new(BTreeMap::new());

/// The paths that a file includes, as it writes them. One that cannot be read has none; reading it will say why.
pub(super) fn included_by(path: &Path, metadata: &Metadata) -> Vec<String> {
    if metadata.len() >= MAX_SEARCHED_BYTES {
        return Vec::new();
    }
    if let Some((_, names)) = REMEMBERED.lock().get(path).filter(|(seen, _)| *seen == stamp(metadata)) {
        return names.clone();
    }
    let Ok(lines) = File::open(path).and_then(Lines::new) else { return Vec::new() };
    let mut names = Vec::new();
    let _ = lines.for_each(|_, line| {
        names.extend(included_path(line).map(String::from));
        Ok(())
    });
    REMEMBERED.lock().insert(path.into(), (stamp(metadata), names.clone()));
    names
}
