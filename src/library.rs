//! The library's interface.

use std::net::{IpAddr, Ipv4Addr};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use crate::canonical::Target;
use crate::config::{Config, Request};
use crate::index::Wait;
use crate::lists;
use crate::policy::{Client, Decision, Policy};
use crate::rules::FetchContext;

/// Lists that have been loaded, with the settings that say how they apply. It can be shared between threads.
///
/// It does not follow its files: load it again to see a change. Loading is quick while the lists are unchanged,
/// since their index stays in the state folder. `BLOOMGATE_` variables apply, as they do to the proxy.
pub struct Rules {
    policy: Policy,
}

/// What the proxy would do with a request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It would be sent on.
    Allow,
    /// It would be refused.
    Block {
        /// The list's name, or `default` or `guard`.
        list: String,
        /// The rule in its canonical form, or the guard's reason.
        rule: String,
    },
}

impl Rules {
    /// Loads block lists, in any format that bloomgate reads. Their index is kept in `state_dir`.
    pub fn from_lists(
        paths: impl IntoIterator<Item = impl AsRef<Path>>,
        state_dir: impl Into<PathBuf>,
    ) -> Result<Self> {
        let mut lists = Vec::new();
        for path in paths {
            let path = std::path::absolute(path)?;
            lists.push(path.to_str().with_context(|| format!("{} is not UTF-8", path.display()))?.to_owned());
        }
        ensure!(!lists.is_empty(), "no list was given");
        Self::load(&Request { lists, state_dir: Some(state_dir.into()), ..Request::default() })
    }

    /// Loads a config file and its lists. Nothing is downloaded: run `bloomgate update` for that.
    pub fn from_config(path: impl Into<PathBuf>) -> Result<Self> {
        Self::load(&Request { config: Some(path.into()), ..Request::default() })
    }

    fn load(request: &Request) -> Result<Self> {
        let config = Config::load(request)?;
        let compiled = lists::compile(&config, None, &|_| {})?;
        if let Some(list) = compiled.missing(&config).find(|list| config.enforces(list)) {
            bail!("list \"{}\" has no copy yet; run `bloomgate update`", list.name);
        }
        Ok(Self { policy: Policy::new(config.into(), compiled, Vec::new(), Default::default()) })
    }

    /// Judges a URL or a `host:port` for a client on this machine, as `bloomgate check` does.
    ///
    /// It is taken for a GET with no headers. The path of an https URL counts only where the config turns inspection on. Names are not resolved.
    /// It fails if the URL is not valid, or if the index cannot be read.
    pub fn judge(&self, url: &str) -> Result<Verdict> {
        self.judge_for(Ipv4Addr::LOCALHOST.into(), None, url)
    }

    /// Judges it for a client, whose address and user choose its group.
    pub fn judge_for(&self, address: IpAddr, user: Option<&str>, url: &str) -> Result<Verdict> {
        let mut context = self
            .policy
            .context(&Client::new(address, user.map(Into::into)), Wait::Allowed)
            .with_fetch(FetchContext::PLAIN_GET);
        let (decision, _) = self.policy.decide_url(&mut context, &Target::parse(url)?)?;
        Ok(match decision {
            Decision::Pass(_) => Verdict::Allow,
            Decision::Deny(denial) => Verdict::Block { list: denial.list().into(), rule: denial.rule },
        })
    }
}
