//! Which files make up a list, and which category each one belongs to.

use std::collections::BTreeSet;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::CachedDownload;
use super::fingerprint::Content;
use super::includes::included_by;
use super::lines::MAX_LIST_BYTES;
use crate::config::{Config, List, Source};
use crate::rules::Format;

const MAX_DEPTH: usize = 8;
const MAX_INCLUDES: usize = 1000;
pub(super) const MAX_FILES: usize = 20_000;

/// A list's files on disk.
pub struct Files {
    pub(super) members: Vec<Member>,
    pub(super) is_folder: bool,
    pub(super) ignored: Vec<String>,
}

pub(super) struct Member {
    pub path: PathBuf,
    pub metadata: Metadata,
    pub role: Role,
    /// What the file held when it was hashed. Reading it must find the same.
    pub content: Option<Content>,
}

/// What one file of a folder or an archive is for.
#[derive(Clone, Default)]
pub(super) struct Role {
    /// Its path within the folder or archive. Empty for a list that is one file.
    pub name: String,
    pub category: Option<String>,
    pub format: Option<Format>,
    /// The files that it includes are among the list's members.
    pub includes: Vec<String>,
}

impl Files {
    pub fn of(list: &List, config: &Config) -> Result<Self> {
        match &list.source {
            Source::Own(path) if path.metadata().is_err_and(|error| crate::os::files::is_absent(&error)) => {
                Ok(Self::none())
            }
            Source::Starter => Ok(Self::none()),
            Source::Path(path) => Self::at(path, &list.categories)?.with_includes(),
            Source::Own(path) => Self::at(path, &list.categories),
            Source::Subscription(subscription) => match CachedDownload::of(config, subscription) {
                copy if copy.exists() => Self::at(copy.path(), &list.categories),
                _ => Ok(Self::none()),
            },
        }
    }

    pub(super) fn at(path: &Path, categories: &[String]) -> Result<Self> {
        if !path.is_dir() {
            return Ok(Self { members: vec![Member::lone(path.into(), "")?], ..Self::none() });
        }
        let mut names = Vec::new();
        walk(path, "", &mut names)?;
        let (roles, ignored) = assign_roles(names, categories)?;
        let members = roles.into_iter().map(|role| Member::new(path.join(&role.name), role)).collect::<Result<_>>()?;
        Ok(Self { members, is_folder: true, ignored })
    }

    /// Adds each file that a lone file includes, directly or not, once. A download never gets here.
    fn with_includes(mut self) -> Result<Self> {
        let mut next = 0;
        while !self.is_folder && next < self.members.len() {
            let names = included_by(&self.members[next].path, &self.members[next].metadata);
            for name in &names {
                let path = self.members[next].path.with_file_name(name);
                let included = Member::lone(path, name).with_context(|| format!("it includes {name}"))?;
                if !self.members.iter().any(|other| other.identity() == included.identity()) {
                    self.members.push(included);
                }
                ensure!(self.members.len() <= MAX_INCLUDES, "it includes over {MAX_INCLUDES} files");
            }
            self.members[next].role.includes = names;
            next += 1;
        }
        Ok(self)
    }

    fn none() -> Self {
        Self { members: Vec::new(), is_folder: false, ignored: Vec::new() }
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.members.iter().map(|member| member.path.as_path())
    }

    /// Whether it is so large that indexing it takes a noticeable time.
    pub fn is_large(&self) -> bool {
        self.size() >= super::load::LARGE_BYTES
    }

    pub(super) fn size(&self) -> u64 {
        self.members.iter().map(|member| member.metadata.len()).sum()
    }
}

impl Member {
    fn new(path: PathBuf, role: Role) -> Result<Self> {
        let metadata = path.metadata().with_context(|| format!("cannot open {}", path.display()))?;
        ensure!(metadata.is_file(), "{} is not a regular file", path.display());
        ensure!(metadata.len() <= MAX_LIST_BYTES, "{} is over the limit of 4 GiB", path.display());
        Ok(Self { path, metadata, role, content: None })
    }

    /// A file that is in no folder of lists.
    fn lone(path: PathBuf, name: &str) -> Result<Self> {
        let format = squidguard_format(&path.file_name().unwrap_or_default().to_string_lossy());
        Self::new(path, Role { name: name.into(), format, ..Role::default() })
    }

    fn identity(&self) -> (u64, u64) {
        (self.metadata.dev(), self.metadata.ino())
    }
}

/// Hidden names are left out, which also passes over a ConfigMap's `..data` folders.
fn walk(folder: &Path, prefix: &str, names: &mut Vec<String>) -> Result<()> {
    ensure!(prefix.matches('/').count() <= MAX_DEPTH, "{} is over {MAX_DEPTH} folders deep", folder.display());
    for entry in folder.read_dir().with_context(|| format!("cannot open {}", folder.display()))? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.starts_with('.') {
        } else if entry.path().is_dir() {
            walk(&entry.path(), &format!("{prefix}{name}/"), names)?;
        } else {
            names.push(format!("{prefix}{name}"));
            ensure!(names.len() <= MAX_FILES, "it holds over {MAX_FILES} files");
        }
    }
    Ok(())
}

/// Picks the files to read from a folder's or an archive's names. Also returns those passed over.
pub(super) fn assign_roles(mut names: Vec<String>, chosen: &[String]) -> Result<(Vec<Role>, Vec<String>)> {
    names.sort();
    let (mut roles, mut ignored) = (Vec::new(), Vec::new());
    let categorised: BTreeSet<&str> =
        names.iter().filter(|name| squidguard_format(name).is_some()).map(|name| split(name).0).collect();
    let categories: Vec<_> = categorised.iter().copied().filter(|folder| !folder.is_empty()).collect();
    let is_named = |folder: &str, wanted: &str| {
        format!("/{folder}").to_lowercase().ends_with(&format!("/{}", wanted.to_lowercase()))
    };
    if let Some(missing) = chosen.iter().find(|wanted| !categories.iter().any(|folder| is_named(folder, wanted))) {
        let distance = |name: &&str| strsim::levenshtein(name, missing);
        let hint = short_names(&categories).into_iter().min_by_key(distance).filter(|name| distance(name) <= 3);
        let hint = hint.map_or(String::new(), |name| format!(" (did you mean \"{name}\"?)"));
        bail!("it has no category \"{missing}\"{hint}; {}", describe(&categories));
    }
    ensure!(
        !chosen.is_empty() || categories.len() < 2,
        "choose its `categories` (or add #one+two to the source); {}",
        describe(&categories)
    );
    for name in &names {
        let (folder, format) = (split(name).0, squidguard_format(name));
        let category = chosen.iter().find(|wanted| is_named(folder, wanted)).cloned();
        let is_beside_categories = categorised.iter().any(|other| !other.is_empty() && other.starts_with(folder));
        let is_plainly_a_list = chosen.is_empty()
            && [".txt", ".list", ".hosts", ".csv", ".conf", ".json"].iter().any(|end| name.ends_with(end));
        let is_metadata = matches!(split(name).1, "usage" | "global_usage")
            || (format.is_none() && is_beside_categories && !is_plainly_a_list);
        if !chosen.is_empty() && category.is_none() {
        } else if is_metadata || is_clutter(split(name).1) {
            ignored.push(name.clone());
        } else {
            let category =
                category.or_else(|| (format.is_some() && !folder.is_empty()).then(|| split(folder).1.into()));
            roles.push(Role { name: name.clone(), category, format, includes: Vec::new() });
        }
    }
    if let (None, Some(first)) = (roles.first(), ignored.first()) {
        bail!("it holds no list, only files such as {first} that are taken for backups or documents");
    }
    Ok((roles, ignored))
}

fn split(name: &str) -> (&str, &str) {
    name.rsplit_once('/').unwrap_or(("", name))
}

/// `domains`, `urls` and `expressions`, which mirrors split into `domains.0` or compress.
fn squidguard_format(name: &str) -> Option<Format> {
    match split(name).1.trim_end_matches(".gz").trim_end_matches(|c: char| c.is_ascii_digit()).trim_end_matches('.') {
        "domains" => Some(Format::Domains),
        "urls" => Some(Format::Squidguard),
        "expressions" => Some(Format::Expressions),
        _ => None,
    }
}

/// Documents, and what editors and downloads leave beside a list.
fn is_clutter(file: &str) -> bool {
    let file = file.to_lowercase();
    let (stem, extension) = file.rsplit_once('.').unwrap_or((&file, ""));
    file.starts_with(['.', '#'])
        || file.ends_with('~')
        || matches!(stem, "readme" | "license" | "licence" | "copying" | "changelog" | "desktop")
        || matches!(
            extension,
            "md" | "bak"
                | "old"
                | "orig"
                | "swp"
                | "tmp"
                | "part"
                | "crdownload"
                | "db"
                | "diff"
                | "dpkg-old"
                | "rpmsave"
        )
}

/// Without the folder, such as `blacklists/`, that they all share.
fn short_names<'c>(categories: &[&'c str]) -> Vec<&'c str> {
    let top = categories.first().and_then(|first| first.split_inclusive('/').next()).filter(|top| top.ends_with('/'));
    let top = top.filter(|top| categories.iter().all(|name| name.starts_with(top))).unwrap_or_default();
    categories.iter().map(|name| &name[top.len()..]).collect()
}

fn describe(categories: &[&str]) -> String {
    match categories {
        [] => "it is not a folder or archive of categories".into(),
        _ => format!("its categories are {}", short_names(categories).join(", ")),
    }
}
