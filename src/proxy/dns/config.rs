//! The machine's resolver settings, read again whenever their files change.

use std::collections::HashSet;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::proxy::error::is_shortage;

const FILES: [&str; 3] = ["/etc/nsswitch.conf", "/etc/resolv.conf", "/etc/hosts"];
/// The C library reads these too.
const VARIABLES: [&str; 3] = ["RES_OPTIONS", "LOCALDOMAIN", "HOSTALIASES"];
/// A longer file is a blocklist, and is left to the system.
const MAX_FILE_BYTES: u64 = 256 << 10;
const DNS_PORT: u16 = 53;

#[derive(Default)]
pub struct ResolverConfig {
    /// The names in the hosts file.
    pub local_names: HashSet<String>,
    /// `None` unless the system would do no more than ask DNS servers in the usual way.
    pub dns: Option<DnsSettings>,
}

#[derive(Debug, PartialEq)]
pub struct DnsSettings {
    pub server: SocketAddr,
    pub wants_ipv6: bool,
    search: Vec<String>,
    ndots: usize,
}

type Stamps = [Option<(u64, u64, i64, i64)>; FILES.len()];

#[derive(Default)]
pub struct ConfigWatcher(Mutex<Option<(Stamps, Arc<ResolverConfig>)>>);

impl ConfigWatcher {
    pub fn current(&self) -> Arc<ResolverConfig> {
        let stamps = read_stamps();
        let mut known = self.0.lock();
        if let Some((_, config)) = known.as_ref().filter(|(known, _)| *known == stamps) {
            return config.clone();
        }
        let config = match FILES.map(read) {
            [Ok(sources), Ok(resolv), Ok(hosts)] => Arc::new(ResolverConfig::parse(&sources, &resolv, &hosts)),
            // It may be readable next time.
            files if files.iter().any(|file| file.as_ref().is_err_and(is_shortage)) => return Arc::default(),
            _ => Arc::default(),
        };
        *known = Some((stamps, config.clone()));
        config
    }
}

impl ResolverConfig {
    fn parse(sources: &str, resolv: &str, hosts: &str) -> Self {
        let is_usual = cfg!(target_os = "linux") && VARIABLES.iter().all(|name| std::env::var_os(name).is_none());
        Self { local_names: names_in(hosts), dns: DnsSettings::parse(sources, resolv).filter(|_| is_usual) }
    }
}

fn read_stamps() -> Stamps {
    FILES.map(|path| std::fs::metadata(path).ok().map(|file| (file.ino(), file.len(), file.ctime(), file.ctime_nsec())))
}

/// A missing file is an empty one.
fn read(path: &str) -> io::Result<String> {
    match std::fs::metadata(path) {
        Ok(file) if file.len() > MAX_FILE_BYTES => Err(io::ErrorKind::FileTooLarge.into()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(String::new()),
        _ => Ok(String::from_utf8_lossy(&std::fs::read(path)?).into()),
    }
}

fn without_comments(text: &str) -> impl Iterator<Item = &str> {
    text.lines().filter_map(|line| line.split('#').next())
}

fn names_in(hosts: &str) -> HashSet<String> {
    without_comments(hosts).flat_map(|line| line.split_whitespace().skip(1)).map(str::to_ascii_lowercase).collect()
}

impl DnsSettings {
    fn parse(sources: &str, resolv: &str) -> Option<Self> {
        let sources = without_comments(sources).find_map(|line| line.trim().strip_prefix("hosts:"));
        if sources.is_some_and(|sources| !sources.split_whitespace().eq(["files", "dns"])) {
            return None;
        }
        let config = resolv_conf::Config::parse(resolv).ok()?;
        if config.use_vc || config.rotate || config.no_tld_query || !config.sortlist.is_empty() {
            return None;
        }
        let mut search: Vec<_> = config.get_last_search_or_domain().cloned().collect();
        if search.is_empty() {
            let own_name = rustix::system::uname().nodename().to_string_lossy().into_owned();
            search.extend(own_name.split_once('.').map(|(_, domain)| domain.into()));
        }
        let server = SocketAddr::new(IpAddr::from(config.nameservers.first()?), DNS_PORT);
        Some(Self { server, wants_ipv6: !config.no_aaaa, search, ndots: config.ndots as usize })
    }

    /// The full names to try, in the order that resolv.conf(5) gives.
    pub fn candidates(&self, name: &str) -> Vec<String> {
        if let Some(absolute) = name.strip_suffix('.') {
            return vec![absolute.into()];
        }
        let under = |domain: &String| format!("{name}.{domain}").trim_end_matches('.').to_ascii_lowercase();
        let mut names: Vec<_> = self.search.iter().map(under).collect();
        let place = if name.matches('.').count() >= self.ndots { 0 } else { names.len() };
        names.insert(place, name.into());
        names
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn search_domains_are_tried_in_the_systems_order_and_never_for_an_absolute_name() {
        let resolv = "nameserver 192.0.2.1\nsearch a.test B.test.\noptions ndots:2\n";
        let dns = DnsSettings::parse("hosts: files dns # usual", resolv).unwrap();
        assert_eq!(dns.candidates("api.x"), ["api.x.a.test", "api.x.b.test", "api.x"]);
        assert_eq!(dns.candidates("a.b.c"), ["a.b.c", "a.b.c.a.test", "a.b.c.b.test"]);
        assert_eq!(dns.candidates("api.x."), ["api.x"]);
    }

    #[test]
    fn any_other_source_or_transport_leaves_lookups_to_the_system() {
        let resolv = "nameserver 192.0.2.1\n";
        for sources in
            ["hosts: files resolve [!UNAVAIL=return] dns", "hosts: files mdns4_minimal dns", "hosts: dns files"]
        {
            assert_eq!(DnsSettings::parse(sources, resolv), None);
        }
        assert_eq!(DnsSettings::parse("", "nameserver 192.0.2.1\noptions use-vc"), None);
        assert_eq!(names_in("127.0.0.1 localhost Box # not.this\n"), ["localhost".into(), "box".into()].into());
    }
}
