//! Puts the file, the environment and the flags together, and checks what spans several keys.

use std::fmt;
use std::io::Read;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};

use super::list::ListTable;
use super::{Action, List, ListenAddress, Secrets, Settings, Source, environment};
use crate::os::files::read_text;

const MAX_CONFIG_BYTES: u64 = 4 << 20;
const MAX_LISTS: usize = 4096;

/// What the command line asked for. A reload asks again.
#[derive(Clone, Debug, Default)]
pub struct Request {
    pub config: Option<PathBuf>,
    pub lists: Vec<String>,
    pub listen: Vec<ListenAddress>,
    pub state_dir: Option<PathBuf>,
}

impl Request {
    /// The config file to read, if any.
    pub fn file(&self) -> Option<PathBuf> {
        let named = self.config.clone().or_else(|| environment::variable("CONFIG").map(PathBuf::from));
        if named.is_none() && self.lists.is_empty() { find_file() } else { named }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Origin {
    File(PathBuf),
    /// Lists were named, and no file was read.
    Defaults,
    /// There was nothing to go on, so the starter list serves.
    Demo,
}

impl Origin {
    /// The file's path, as another process would know it.
    pub fn absolute(&self) -> Option<String> {
        let Self::File(path) = self else { return None };
        Some(std::path::absolute(path).ok()?.display().to_string())
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
            Self::Defaults => f.write_str("none (default settings)"),
            Self::Demo => f.write_str("none found (default settings and the demo list)"),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Config {
    pub origin: Origin,
    pub settings: Settings,
    pub lists: Vec<List>,
    pub secrets: Secrets,
    /// A hash of the file's text, by which a reload tells whether it has changed.
    pub digest: u64,
    /// It is a file that sets nothing.
    pub is_blank: bool,
}

impl Config {
    pub fn load(request: &Request) -> Result<Self> {
        let mut config = match request.file() {
            Some(path) => Self::read(&path)?,
            None => Self {
                origin: Origin::Defaults,
                settings: Settings::default(),
                lists: Vec::new(),
                secrets: Secrets::default(),
                digest: 0,
                is_blank: false,
            },
        };
        environment::apply(&mut config.settings)?;
        let upstream = &mut config.settings.upstream;
        if let Some(text) = upstream.proxy.as_ref().and_then(|proxy| config.secrets.reveal(proxy, "`upstream.proxy`")) {
            upstream.parent = Some(text.parse().map_err(|fault| anyhow!("the secret for `upstream.proxy`: {fault}"))?);
        }
        if let Some(folder) = &request.state_dir {
            config.settings.state_dir.clone_from(folder);
        }
        if !request.listen.is_empty() {
            config.settings.listen.clone_from(&request.listen);
        }
        for (name, action) in [("LISTS", Action::Block), ("ALLOW_LISTS", Action::Allow)] {
            for source in environment::items(&environment::variable(name).unwrap_or_default()) {
                config.add(source, action).with_context(|| format!("BLOOMGATE_{name}"))?;
            }
        }
        request.lists.iter().try_for_each(|source| config.add(source, Action::Block))?;
        if config.origin == Origin::Defaults && config.lists.is_empty() {
            config.origin = Origin::Demo;
            config.lists.push(List::built_in("starter", Source::Starter, Action::Block));
        }
        config.validate().with_context(|| format!("config {}", config.origin))?;
        for action in [Action::Allow, Action::Block] {
            let source = Source::Own(config.own_rules_file(action));
            config.lists.push(List::built_in(&format!("my-{}", action.as_str()), source, action));
        }
        Ok(config)
    }

    /// Enough to find a running proxy and its token, from a config that does not load. It has no lists.
    pub fn salvage(request: &Request) -> Result<Self> {
        let path = request.file().context("there is no config")?;
        let text = read_text(&path)?;
        let table = toml::de::DeTable::parse_recoverable(&text).0.into_inner();
        let mut settings = Settings::default();
        if let Some(folder) = table.get("state_dir").and_then(|value| value.get_ref().as_str()) {
            settings.state_dir = locate(&path, folder.as_ref());
        }
        if let Some(address) = table.get("admin").and_then(|admin| admin.get_ref().get("listen")?.get_ref().as_str()) {
            settings.admin.listen = address.parse().ok().map(|address: ListenAddress| address.0);
        }
        environment::apply(&mut settings)?;
        Ok(Self {
            origin: Origin::File(path),
            settings,
            lists: Vec::new(),
            secrets: Secrets::default(),
            digest: 0,
            is_blank: false,
        })
    }

    pub fn own_rules_file(&self, action: Action) -> PathBuf {
        self.settings.state_dir.join(format!("my-{}.txt", action.as_str()))
    }

    /// The config's own file, and those that are read with it. Lists and users are not among them.
    pub fn files(&self) -> Vec<PathBuf> {
        let mut files = self.secrets.files.clone();
        if let Origin::File(path) = &self.origin {
            files.push(path.clone());
        }
        files.extend(self.settings.block_page.clone());
        let secured = self.settings.listeners.iter().flat_map(|listener| &listener.tls);
        files.extend(secured.flat_map(|tls| tls.files().cloned()));
        if self.settings.inspects_anyone() {
            files.extend(<[PathBuf; 2]>::from(self.settings.authority_files()));
            files.extend(self.settings.inspect.extra_roots.clone());
        }
        files
    }

    fn read(path: &Path) -> Result<Self> {
        let mut text = String::new();
        std::fs::File::open(path)
            .and_then(|file| {
                encoding_rs_io::DecodeReaderBytes::new(file).take(MAX_CONFIG_BYTES).read_to_string(&mut text)
            })
            .with_context(|| format!("cannot read the config {}", path.display()))?;
        ensure!((text.len() as u64) < MAX_CONFIG_BYTES, "the config {} is over the limit of 4 MiB", path.display());
        let place = |offset: usize| {
            format!("{}, line {}", path.display(), text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1)
        };
        // toml's own rendering quotes the line, which may hold a password.
        let mut settings: Settings = toml::from_str(&text).map_err(|error| {
            anyhow!("{}: {}", place(error.span().map_or(0, |span| span.start)), advised(error.message()))
        })?;
        let locate = |relative: &Path| locate(path, relative);
        let Settings { state_dir, baked_dir, block_page, log, auth, inspect, listeners, .. } = &mut settings;
        let optional =
            [baked_dir, block_page, &mut log.file, &mut auth.users_file, &mut inspect.ca_cert, &mut inspect.ca_key];
        optional
            .into_iter()
            .flatten()
            .chain([state_dir])
            .chain(&mut inspect.extra_roots)
            .chain(listeners.iter_mut().flat_map(|listener| &mut listener.tls).flat_map(|tls| tls.files_mut()))
            .for_each(|path| *path = locate(path));
        settings.upstream.proxy = settings.upstream.proxy.map(|proxy| proxy.located(locate));
        ensure!(settings.list_tables.len() <= MAX_LISTS, "the config {} has over {MAX_LISTS} lists", path.display());
        let mut lists = Vec::new();
        let mut secrets = Secrets::default();
        for table in std::mem::take(&mut settings.list_tables) {
            let start = table.span().start;
            lists.push(table.into_inner().resolve(&locate, &mut secrets, &lists).with_context(|| place(start))?);
        }
        Ok(Self {
            origin: Origin::File(path.into()),
            settings,
            lists,
            secrets,
            digest: xxhash_rust::xxh3::xxh3_64(text.as_bytes()),
            is_blank: text.lines().map(str::trim).all(|line| line.is_empty() || line.starts_with('#')),
        })
    }

    fn add(&mut self, source: &str, action: Action) -> Result<()> {
        let table = ListTable::from_argument(source, action);
        self.lists.push(table.resolve(&Path::to_path_buf, &mut self.secrets, &self.lists)?);
        Ok(())
    }

    fn validate(&self) -> Result<()> {
        let Settings { listen, listeners, filter, inspect, .. } = &self.settings;
        let is_taken = |admin: &SocketAddr| admin.port() != 0 && listen.iter().any(|own| own.0 == *admin);
        ensure!(
            !self.settings.admin.listen.as_ref().is_some_and(is_taken),
            "`listen` names the admin port; change it, or `listen` in [admin]"
        );
        ensure!(!listen.is_empty() || !listeners.is_empty(), "`listen` needs at least one address");
        let mut taken: Vec<_> = listen.iter().map(|own| own.0).chain(self.settings.admin.listen).collect();
        for listener in listeners {
            let address = listener.address.0;
            listener.validate().with_context(|| format!("listener {address}"))?;
            ensure!(
                address.port() == 0 || !taken.contains(&address),
                "listener {address} has the address of `listen`, the admin port or another listener; \
                 to serve on [[listener]]s alone, set listen = []"
            );
            taken.push(address);
        }
        ensure!((1e-9..=0.1).contains(&filter.false_positive_rate), "`false_positive_rate` must be from 1e-9 to 0.1");
        ensure!(inspect.ca_cert.is_some() == inspect.ca_key.is_some(), "`ca_cert` and `ca_key` must be set together");
        self.validate_groups()
    }
}

/// Relative paths start at the config file.
fn locate(config: &Path, path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), dirs::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => config.parent().unwrap_or(config).join(path),
    }
}

/// Adds the likely cause to the parser's message for two common slips.
fn advised(message: &str) -> String {
    match message {
        "invalid type: map, expected a sequence" => {
            format!("{message}; write [[list]] and [[group]] with two brackets")
        }
        _ if message.contains("unicode") || message.contains("escape") => {
            format!("{message}; put text that has backslashes in 'single quotes'")
        }
        _ => message.into(),
    }
}

fn find_file() -> Option<PathBuf> {
    let folders = [
        Some("config".into()),
        dirs::config_dir().map(|folder| folder.join("bloomgate")),
        Some("/etc/bloomgate".into()),
    ];
    folders
        .into_iter()
        .flatten()
        .map(|folder: PathBuf| folder.join("bloomgate.toml"))
        .find(|path| path.symlink_metadata().is_ok())
}
