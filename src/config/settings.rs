//! The config file's shape and defaults. `docs/settings.md` explains each key.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;

use super::list::ListTable;
use super::listener::{Listener, ListenerKind};
use super::secret::Secret;
use super::values::{
    Clients, Destination, ListenAddress, Parent, address_or_off, bounded, memory_size, names, one_or_many, parent,
    period,
};
use crate::canonical::Host;
use crate::filter::Kind;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    #[serde(deserialize_with = "one_or_many")]
    pub listen: Vec<ListenAddress>,
    #[serde(rename = "listener")]
    pub listeners: Vec<Listener>,
    pub state_dir: PathBuf,
    /// A state folder that `compile` has filled. It is only read.
    pub baked_dir: Option<PathBuf>,
    pub default: Verdict,
    pub enforce: bool,
    /// The lists of a client in no group, and of a group that names none.
    #[serde(deserialize_with = "names")]
    pub lists: Option<Vec<String>>,
    /// Zero means one for each core.
    #[serde(deserialize_with = "bounded::<_, 0, 1024>")]
    pub workers: usize,
    pub block_page: Option<PathBuf>,
    pub guard: Guard,
    pub filter: Filter,
    pub log: Log,
    pub admin: Admin,
    pub auth: Auth,
    pub inspect: Inspect,
    pub upstream: Upstream,
    pub limits: Limits,
    pub timeouts: Timeouts,
    pub shutdown: Shutdown,
    #[serde(rename = "list")]
    pub(super) list_tables: Vec<toml::Spanned<ListTable>>,
    #[serde(rename = "group")]
    pub groups: Vec<Group>,
}

impl Default for Settings {
    fn default() -> Self {
        let user_folder = dirs::state_dir().or_else(dirs::data_local_dir);
        Self {
            listen: vec![ListenAddress(([127, 0, 0, 1], 3128).into())],
            state_dir: user_folder.unwrap_or_else(|| "/var/lib".into()).join("bloomgate"),
            baked_dir: None,
            listeners: Vec::new(),
            default: Verdict::Allow,
            enforce: true,
            lists: None,
            workers: 0,
            block_page: None,
            guard: Guard::default(),
            filter: Filter::default(),
            log: Log::default(),
            admin: Admin::default(),
            auth: Auth::default(),
            inspect: Inspect::default(),
            upstream: Upstream::default(),
            limits: Limits::default(),
            timeouts: Timeouts::default(),
            shutdown: Shutdown::default(),
            list_tables: Vec::new(),
            groups: Vec::new(),
        }
    }
}

impl Settings {
    pub fn users_file(&self) -> PathBuf {
        self.auth.users_file.clone().unwrap_or_else(|| self.state_dir.join("users"))
    }

    pub fn inspection_for(&self, group: Option<&Group>) -> InspectMode {
        group.and_then(|group| group.inspect).unwrap_or(self.inspect.mode)
    }

    /// Whether any client's TLS may be decrypted.
    pub fn inspects_anyone(&self) -> bool {
        self.groups.iter().map(Some).chain([None]).any(|group| self.inspection_for(group) != InspectMode::Off)
    }

    pub fn has_transparent_listener(&self) -> bool {
        self.listeners.iter().any(|listener| listener.kind == ListenerKind::Transparent)
    }

    /// Whether a client can be a user with no password.
    pub fn takes_client_certificates(&self) -> bool {
        self.listeners.iter().any(|listener| listener.tls.as_ref().is_some_and(|tls| tls.client_ca.is_some()))
    }

    /// The inspection CA's certificate and its key.
    pub fn authority_files(&self) -> (PathBuf, PathBuf) {
        let own = || (self.state_dir.join("ca.pem"), self.state_dir.join("ca-key.pem"));
        self.inspect.ca_cert.clone().zip(self.inspect.ca_key.clone()).unwrap_or_else(own)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Allow,
    Block,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Guard {
    pub clients: Clients,
    pub private_destinations: Verdict,
    #[serde(deserialize_with = "one_or_many")]
    pub except: Vec<Destination>,
    pub allow_ports: Vec<u16>,
    /// If set, no other port is reached.
    pub ports: Option<Vec<u16>>,
}

impl Default for Guard {
    fn default() -> Self {
        Self {
            clients: Clients::local(),
            private_destinations: Verdict::Allow,
            except: Vec::new(),
            allow_ports: Vec::new(),
            ports: None,
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Filter {
    pub kind: Kind,
    pub false_positive_rate: f64,
}

impl Default for Filter {
    fn default() -> Self {
        Self { kind: Kind::Blocked, false_positive_rate: 0.001 }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Log {
    pub access: Access,
    pub file: Option<PathBuf>,
    pub queries: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Access {
    Off,
    #[default]
    Blocked,
    All,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Admin {
    #[serde(deserialize_with = "address_or_off")]
    pub listen: Option<SocketAddr>,
    /// Names, other than `localhost` and addresses, that the dashboard may be reached by.
    #[serde(deserialize_with = "one_or_many")]
    pub hosts: Vec<Destination>,
    #[serde(deserialize_with = "bounded::<_, 0, 100_000>")]
    pub history: usize,
}

impl Default for Admin {
    fn default() -> Self {
        Self { listen: Some(([127, 0, 0, 1], 3129).into()), hosts: Vec::new(), history: 1000 }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Auth {
    pub required: bool,
    pub users_file: Option<PathBuf>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Inspect {
    pub mode: InspectMode,
    #[serde(deserialize_with = "one_or_many")]
    pub hosts: Vec<Destination>,
    #[serde(deserialize_with = "one_or_many")]
    pub never: Vec<Destination>,
    pub ca_cert: Option<PathBuf>,
    pub ca_key: Option<PathBuf>,
    #[serde(deserialize_with = "one_or_many")]
    pub extra_roots: Vec<PathBuf>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum InspectMode {
    #[default]
    Off,
    Listed,
    All,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Upstream {
    #[serde(deserialize_with = "parent")]
    pub(super) proxy: Option<Secret>,
    /// `proxy`, once its secret has been read.
    #[serde(skip)]
    pub parent: Option<Parent>,
    #[serde(deserialize_with = "one_or_many")]
    pub bypass: Vec<Destination>,
}

impl Upstream {
    /// The parent proxy that traffic to this place goes through, if any.
    #[inline]
    pub fn parent_for(&self, host: &Host, port: u16) -> Option<&Parent> {
        self.parent.as_ref().filter(|_| !Destination::any_names(&self.bypass, host, port))
    }

    pub fn routes_alike(&self, other: &Self) -> bool {
        self.parent == other.parent && self.bypass == other.bypass
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    #[serde(deserialize_with = "bounded::<_, 1, 10_000_000>")]
    pub connections: usize,
    #[serde(deserialize_with = "bounded::<_, 1, 10_000_000>")]
    pub connections_per_client: usize,
    #[serde(deserialize_with = "bounded::<_, 8192, 1_048_576>")]
    pub head_bytes: usize,
    /// `None` means the cgroup's limit, and zero means none.
    #[serde(deserialize_with = "memory_size")]
    pub memory: Option<bytesize::ByteSize>,
}

impl Default for Limits {
    fn default() -> Self {
        Self { connections: 100_000, connections_per_client: 20_000, head_bytes: 64 << 10, memory: None }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Timeouts {
    #[serde(deserialize_with = "period")]
    pub resolve: Duration,
    #[serde(deserialize_with = "period")]
    pub connect: Duration,
    #[serde(deserialize_with = "period")]
    pub head: Duration,
    #[serde(deserialize_with = "period")]
    pub stall: Duration,
    #[serde(deserialize_with = "period")]
    pub tunnel_idle: Duration,
}

impl Default for Timeouts {
    fn default() -> Self {
        let [resolve, connect, head, stall, tunnel_idle] = [8, 10, 60, 15 * 60, 24 * 3600].map(Duration::from_secs);
        Self { resolve, connect, head, stall, tunnel_idle }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Shutdown {
    #[serde(with = "humantime_serde")]
    pub delay: Duration,
    #[serde(with = "humantime_serde")]
    pub drain: Duration,
}

impl Default for Shutdown {
    fn default() -> Self {
        Self { delay: Duration::ZERO, drain: Duration::from_secs(25) }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Group {
    pub name: String,
    #[serde(default)]
    pub clients: Clients,
    #[serde(default, deserialize_with = "one_or_many")]
    pub users: Vec<String>,
    /// `None` means the top-level `lists`.
    #[serde(default, deserialize_with = "names")]
    pub lists: Option<Vec<String>>,
    pub default: Option<Verdict>,
    pub enforce: Option<bool>,
    pub private_destinations: Option<Verdict>,
    pub ports: Option<Vec<u16>>,
    pub inspect: Option<InspectMode>,
}
