//! Keeps a filtered app, or a page that a browser visits, from reading history or unblocking itself.
//!
//! The token travels in a header and never in a cookie. A browser adds cookies to other sites' requests,
//! and shares them with every port of a host.

use anyhow::{Context, Result, ensure};
use hyper::{Request, header};

use crate::canonical::{Host, split_authority};
use crate::config::{Destination, Settings};
use crate::live::Live;
use crate::os::files::{Readers, lock_beside, read_text, write_atomically};

pub struct Token(String);

impl Token {
    /// `None` if no proxy has made one yet.
    pub fn read(settings: &Settings) -> Result<Option<Self>> {
        let path = settings.state_dir.join("admin-token");
        let text = read_text(&path)?.trim().to_owned();
        let is_sound =
            text.len() >= 16 && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        ensure!(
            text.is_empty() || is_sound,
            "{} must hold 16 or more letters and digits; delete it to get a new token",
            path.display()
        );
        Ok(is_sound.then_some(Self(text)))
    }

    pub fn read_or_create(settings: &Settings) -> Result<Self> {
        if let Some(token) = Self::read(settings)? {
            return Ok(token);
        }
        let path = settings.state_dir.join("admin-token");
        let _lock = lock_beside(&path)?;
        let token = Self::read(settings)?.map_or_else(Self::unknown_to_anyone, Ok)?;
        write_atomically(&path, format!("{}\n", token.0).as_bytes(), Readers::Owner)
            .with_context(|| format!("cannot write {}", path.display()))?;
        Ok(token)
    }

    pub fn unknown_to_anyone() -> Result<Self> {
        Ok(Self(crate::os::random::<24>()?.map(|byte| format!("{byte:02x}")).concat()))
    }

    pub fn reveal(&self) -> &str {
        &self.0
    }

    pub(super) fn is_in<B>(&self, request: &Request<B>) -> bool {
        let offered =
            request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        offered.is_some_and(|(scheme, token)| {
            scheme.eq_ignore_ascii_case("bearer")
                && aws_lc_rs::constant_time::verify_slices_are_equal(token.as_bytes(), self.0.as_bytes()).is_ok()
        })
    }
}

pub(super) fn host_of<B>(request: &Request<B>) -> Option<(Host<'static>, u16)> {
    let (host, port) = split_authority(request.headers().get(header::HOST)?.to_str().ok()?).ok()?;
    Some((host.into_owned(), port.unwrap_or(80)))
}

/// Anyone can point a name of their own at this address, and so make their pages this site's.
pub(super) fn is_own_name(live: &Live, host: &Host, port: u16) -> bool {
    let is_listed = |entry: &Destination| entry.covers(host, None, port, false);
    host.address().is_some()
        || host.as_str() == "localhost"
        || live.snapshot().settings().admin.hosts.iter().any(is_listed)
}

pub(super) fn is_cross_site<B>(request: &Request<B>) -> bool {
    let text = |name: &str| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
    text("sec-fetch-site").is_some_and(|site| site != "same-origin" && site != "none")
        || text("origin").is_some_and(|origin| origin.split_once("://").map(|(_, authority)| authority) != text("host"))
}
