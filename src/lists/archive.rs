//! Picks the lists out of a tar or zip archive.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufReader, Read};
use std::path::{Component, Path};

use anyhow::{Context, Result, ensure};

use super::layout::{MAX_FILES, Role, assign_roles};
use super::lines::{Limited, unpacked};

pub(super) type Visit<'v> = &'v mut dyn FnMut(&Role, &mut dyn Read) -> Result<()>;

pub(super) fn is_tar(start: &[u8]) -> bool {
    start.get(257..262) == Some(b"ustar") && start.contains(&0)
}

pub(super) fn is_zip(start: &[u8]) -> bool {
    start.starts_with(b"PK\x03\x04")
}

/// Goes through the archive twice: for its names, then for the chosen files. Returns the names passed over.
pub(super) fn read_tar(
    first_pass: &mut dyn Read,
    second_pass: &mut dyn Read,
    categories: &[String],
    visit: Visit,
) -> Result<Vec<String>> {
    let stored_as = tar_names(first_pass)?;
    let (roles, ignored) = assign_roles(stored_as.keys().cloned().collect(), categories)?;
    let mut wanted: HashMap<_, _> = roles.iter().rev().map(|role| (&stored_as[&role.name], role)).collect();
    for entry in tar::Archive::new(second_pass).entries()? {
        let entry = entry?;
        if let Some(role) = wanted.remove(&normalised(&entry.path()?)) {
            let size = entry.size();
            visit(role, &mut unpacked(entry, size)?).with_context(|| role.name.clone())?;
        }
    }
    Ok(ignored)
}

/// Returns the names passed over.
pub(super) fn read_zip(file: File, categories: &[String], visit: Visit) -> Result<Vec<String>> {
    let mut allowance = Limited::to_expansion((), file.metadata()?.len());
    let mut archive = zip::ZipArchive::new(BufReader::new(file)).context("the zip archive is damaged or cut short")?;
    ensure!(archive.len() <= MAX_FILES, "it holds over {MAX_FILES} files");
    let mut names = archive.file_names().map(|name| name.map(String::from)).collect::<Result<Vec<_>, _>>()?;
    names.retain(|name| !name.ends_with('/'));
    ensure!(
        !names.iter().any(|name| matches!(&**name, "[Content_Types].xml" | "mimetype")),
        "it is a spreadsheet or a document; save it as CSV or as plain text"
    );
    let (roles, ignored) = assign_roles(names, categories)?;
    for role in &roles {
        let entry = archive.by_name(&role.name).with_context(|| format!("cannot unpack {}", role.name))?;
        // Files that overlap could each unpack to the limit, so they share it.
        let mut limited = Limited { input: entry, left: allowance.left, fault: allowance.fault };
        visit(role, &mut limited).with_context(|| role.name.clone())?;
        allowance.left = limited.left;
    }
    Ok(ignored)
}

/// Each name in the archive, with the name that its content is stored under. They differ for links.
fn tar_names(input: &mut dyn Read) -> Result<HashMap<String, String>> {
    let (mut stored_as, mut links) = (HashMap::new(), Vec::new());
    let mut archive = tar::Archive::new(input);
    for entry in archive.entries()? {
        let entry = entry.context("the archive is damaged or cut short")?;
        let (path, kind) = (entry.path()?, entry.header().entry_type());
        match entry.link_name()? {
            Some(target) if kind.is_symlink() => {
                links.push((normalised(&path), normalised(&path.join("..").join(target))))
            }
            Some(target) if kind.is_hard_link() => links.push((normalised(&path), normalised(&target))),
            _ if kind.is_file() => drop(stored_as.insert(normalised(&path), normalised(&path))),
            _ => {}
        }
        ensure!(stored_as.len() + links.len() <= MAX_FILES, "it holds over {MAX_FILES} files");
    }
    // Reading on to the end verifies gzip's checksum.
    std::io::copy(&mut archive.into_inner(), &mut std::io::sink()).context("the archive is damaged or cut short")?;
    let stored: Vec<_> = stored_as.keys().cloned().collect();
    for (link, target) in links {
        for name in &stored {
            if let Some(rest) = name.strip_prefix(&target).filter(|rest| rest.is_empty() || rest.starts_with('/')) {
                stored_as.insert(format!("{link}{rest}"), name.clone());
            }
        }
        ensure!(stored_as.len() <= MAX_FILES, "it holds over {MAX_FILES} files");
    }
    Ok(stored_as)
}

fn normalised(path: &Path) -> String {
    let mut names = Vec::new();
    for component in path.components() {
        match component {
            Component::Normal(name) => names.push(name.to_string_lossy()),
            Component::ParentDir => drop(names.pop()),
            _ => {}
        }
    }
    names.join("/")
}
