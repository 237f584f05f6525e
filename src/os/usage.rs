//! How much memory this process uses, and how much its cgroup allows. Systems with no `/proc` report none.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

/// cgroup v1 writes "no limit" as a number near `i64::MAX`.
const UNLIMITED: u64 = 1 << 60;

/// Its files stay open, so that it works when descriptors have run out.
pub struct MemoryMeter {
    limit: Option<u64>,
    pages: Option<File>,
    /// Version 2 charges socket buffers to the cgroup too.
    cgroup_stat: Option<File>,
}

impl MemoryMeter {
    pub fn open() -> Self {
        let membership = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let tightest = tightest_limit(&membership, Path::new("/sys/fs/cgroup"));
        Self {
            limit: tightest.as_ref().map(|(limit, _)| *limit),
            pages: File::open("/proc/self/statm").ok(),
            cgroup_stat: tightest
                .filter(|(_, file)| file.ends_with("memory.max"))
                .and_then(|(_, file)| File::open(file.with_file_name("memory.stat")).ok()),
        }
    }

    pub fn limit(&self) -> Option<u64> {
        self.limit
    }

    /// Leaves out pages of files, which the system can take back.
    pub fn used(&self) -> u64 {
        let mut buffer = [0; 512];
        let mut pages = start_of(&self.pages, &mut buffer).split(' ').skip(1).flat_map(str::parse::<u64>);
        let (resident, of_files) = (pages.next().unwrap_or(0), pages.next().unwrap_or(0));
        let sockets = start_of(&self.cgroup_stat, &mut buffer).lines().find_map(|line| line.strip_prefix("sock "));
        let sockets = sockets.and_then(|bytes| bytes.parse().ok()).unwrap_or(0);
        resident.saturating_sub(of_files) * rustix::param::page_size() as u64 + sockets
    }
}

fn start_of<'b>(file: &Option<File>, buffer: &'b mut [u8]) -> &'b str {
    let length = file.as_ref().and_then(|file| file.read_at(buffer, 0).ok()).unwrap_or(0);
    str::from_utf8(&buffer[..length]).unwrap_or_default()
}

/// The lowest limit of the process's cgroup and those above it, and the file that sets it.
/// In a container the cgroup's own folder is often the root.
fn tightest_limit(membership: &str, root: &Path) -> Option<(u64, PathBuf)> {
    let mut limits = Vec::new();
    for line in membership.lines() {
        let (mount, file, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => ("", "memory.max", group),
            [_, "memory", group] => ("memory", "memory.limit_in_bytes", group),
            _ => continue,
        };
        for folder in Path::new(group.trim_start_matches('/')).ancestors() {
            let file = root.join(mount).join(folder).join(file);
            if let Ok(limit @ ..UNLIMITED) = std::fs::read_to_string(&file).unwrap_or_default().trim().parse() {
                limits.push((limit, file));
            }
        }
    }
    limits.into_iter().min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_is_the_lowest_on_the_way_up_in_either_version() {
        let root = tempfile::tempdir().unwrap();
        for (file, text) in [
            ("pod/memory.max", "201326592\n"),
            ("pod/proxy/memory.max", "max\n"),
            ("memory/memory.limit_in_bytes", "9223372036854771712\n"),
            ("memory/job/memory.limit_in_bytes", "1000\n"),
        ] {
            std::fs::create_dir_all(root.path().join(file).parent().unwrap()).unwrap();
            std::fs::write(root.path().join(file), text).unwrap();
        }
        let limit = |membership| tightest_limit(membership, root.path()).map(|(limit, _)| limit);
        assert_eq!(limit("0::/pod/proxy\n"), Some(192 << 20));
        assert_eq!(limit("5:cpu:/pod\n4:memory:/job\n0::/\n"), Some(1000));
        assert_eq!(limit("4:memory:/\n0::/other\n"), None);
    }
}
