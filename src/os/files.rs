use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::Context;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Fills `buffer` if the data is in the page cache. Returns false if that would wait for a disk.
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
pub fn read_cached(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<bool> {
    #[cfg(target_os = "linux")]
    if super::use_linux_calls() {
        use std::os::unix::fs::FileExt;
        let wanted = buffer.len();
        return match rustix::io::preadv2(
            file,
            &mut [io::IoSliceMut::new(buffer)],
            offset,
            rustix::io::ReadWriteFlags::NOWAIT,
        ) {
            Ok(read) => Ok(read == wanted),
            // tmpfs has no non-blocking read, and no disk either.
            Err(rustix::io::Errno::OPNOTSUPP) if rustix::fs::fstatfs(file)?.f_type as i64 == 0x0102_1994 => {
                file.read_exact_at(buffer, offset).map(|()| true)
            }
            Err(_) => Ok(false),
        };
    }
    Ok(false)
}

/// Raises the limit on open files as far as is allowed, and returns it.
pub fn raise_descriptor_limit() -> u64 {
    let limit = getrlimit(Resource::Nofile);
    // macOS reports no maximum, yet refuses more than 10,240.
    for wanted in [limit.maximum.unwrap_or(u64::MAX).min(1 << 20), 10_240] {
        if Some(wanted) > limit.current
            && setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), ..limit }).is_ok()
        {
            return wanted;
        }
    }
    limit.current.unwrap_or(u64::MAX)
}

/// Who may read a new file.
#[derive(Clone, Copy)]
pub enum Readers {
    Owner = 0o600,
    Anyone = 0o644,
}

/// Replaces a file whole or not at all.
pub fn write_atomically(path: &Path, content: &[u8], readers: Readers) -> io::Result<()> {
    let mut draft = Draft::beside(path, readers)?;
    io::Write::write_all(draft.file.as_file_mut(), content)?;
    draft.publish(path).map(drop)
}

/// A file that gets its name only when it is complete. Its lock tells it from a dead process's.
pub struct Draft {
    file: tempfile::NamedTempFile,
}

impl Draft {
    const PREFIX: &str = ".draft-";

    pub fn beside(path: &Path, readers: Readers) -> io::Result<Self> {
        let folder = folder_of(path);
        std::fs::create_dir_all(folder)?;
        let _folder_lock = lock(folder)?;
        Self::sweep(folder);
        let mode = std::os::unix::fs::PermissionsExt::from_mode(readers as u32);
        let file = tempfile::Builder::new().prefix(Self::PREFIX).permissions(mode).tempfile_in(folder)?;
        let _ = file.as_file().lock_shared();
        Ok(Self { file })
    }

    pub fn file(&self) -> &File {
        self.file.as_file()
    }

    pub fn path(&self) -> &Path {
        self.file.path()
    }

    pub fn publish(self, path: &Path) -> io::Result<File> {
        self.file().sync_data()?;
        Ok(self.file.persist(path)?)
    }

    /// Removes the drafts of processes that died. The caller holds the folder's lock.
    pub fn sweep(folder: &Path) {
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            if entry.file_name().to_string_lossy().starts_with(Self::PREFIX) {
                remove_unless_locked(&entry.path());
            }
        }
    }
}

/// Excludes other processes until the result is dropped, where the file system has locks.
pub fn lock(path: &Path) -> io::Result<File> {
    let file = File::open(path)?;
    let _ = file.lock();
    Ok(file)
}

/// Takes turns at editing a file that is replaced by rename, and so cannot hold a lock itself.
pub fn lock_beside(path: &Path) -> anyhow::Result<File> {
    let (folder, path) = (folder_of(path), folder_of(path).join(".edit.lock"));
    let locked = std::fs::create_dir_all(folder).and_then(|()| std::fs::write(&path, "")).and_then(|()| lock(&path));
    locked.with_context(|| format!("cannot write to {}", folder.display()))
}

/// A small text file, as any editor saves it. A missing one is empty.
pub fn read_text(path: &Path) -> anyhow::Result<String> {
    String::from_utf8(read_bytes(path)?).with_context(|| format!("cannot read {}", path.display()))
}

/// As [`read_text`], but with any bytes that are not UTF-8 left as they are.
pub fn read_bytes(path: &Path) -> anyhow::Result<Vec<u8>> {
    let mut decoder = encoding_rs_io::DecodeReaderBytesBuilder::new();
    decoder.utf8_passthru(true).strip_bom(true);
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| decoder.build(file).read_to_end(&mut bytes)) {
        Err(error) if !is_absent(&error) => Err(error).with_context(|| format!("cannot read {}", path.display())),
        _ => Ok(bytes),
    }
}

/// As opposed to being there and unreadable.
pub fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."))
}

pub fn remove_unless_locked(path: &Path) {
    if let Ok(file) = File::open(path)
        && file.try_lock().is_ok()
    {
        let _ = std::fs::remove_file(path);
    }
}
