use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustls::ServerConfig;

use super::Page;
use crate::config::{Listener, Settings};
use crate::policy::{Policy, Users};
use crate::tls::{Inspector, Verifier, server_config};

/// All that is in force at one moment.
pub struct Snapshot {
    pub policy: Policy,
    pub users: Arc<Users>,
    pub resources: Arc<Resources>,
}

/// What the settings name, other than lists and users.
pub struct Resources {
    pub inspector: Option<Arc<Inspector>>,
    pub verifier: Verifier,
    pub block_page: Page,
    /// One for each `[[listener]]` that the process started with, in that order.
    pub listeners: Vec<ListenerSetup>,
    /// Rises when a new connection to an origin would take another route or trust other roots.
    /// A pooled connection of an earlier generation is not used again.
    pub generation: u64,
}

#[derive(Clone)]
pub struct ListenerSetup {
    pub settings: Listener,
    pub tls: Option<Arc<ServerConfig>>,
}

impl Snapshot {
    #[inline]
    pub fn settings(&self) -> &Settings {
        &self.policy.config.settings
    }
}

impl Resources {
    pub fn load(settings: &Settings) -> Result<Self> {
        let inspector = if settings.inspects_anyone() { Some(Arc::new(Inspector::load(settings)?)) } else { None };
        let mut listeners = Vec::new();
        for listener in &settings.listeners {
            let tls = listener.tls.as_ref().map(server_config).transpose();
            let tls = tls.with_context(|| format!("listener {}", listener.address.0))?;
            listeners.push(ListenerSetup { settings: listener.clone(), tls });
        }
        Ok(Self {
            inspector,
            verifier: Verifier::load(settings)?,
            block_page: Page::load(settings.block_page.as_deref())?,
            listeners,
            generation: 0,
        })
    }

    /// Keeps the certificates and the pooled connections of `old`, where they still hold.
    pub(super) fn succeeding(mut self, settings: &Settings, old: &Snapshot) -> Self {
        let is_same_inspector = match (&self.inspector, &old.resources.inspector) {
            (Some(new), Some(old)) => new.is_same_as(old),
            (new, old) => new.is_none() && old.is_none(),
        };
        let is_same_route = self.verifier.is_same_as(&old.resources.verifier)
            && settings.upstream.routes_alike(&old.settings().upstream);
        // One that the config has dropped stays as it was until the restart.
        let mut listeners = old.resources.listeners.clone();
        for running in &mut listeners {
            if let Some(at) = self.listeners.iter().position(|new| new.settings.is_same_socket(&running.settings)) {
                *running = self.listeners.remove(at);
            }
        }
        Self {
            listeners,
            inspector: if is_same_inspector { old.resources.inspector.clone() } else { self.inspector },
            verifier: self.verifier,
            block_page: self.block_page,
            generation: old.resources.generation + u64::from(!is_same_route),
        }
    }
}

/// For a config that is new. Once it runs, removing the last user shuts everyone out, as was asked.
pub fn load_users(settings: &Settings) -> Result<Users> {
    let users = Users::none()?.reloaded(&settings.users_file())?;
    ensure!(
        !settings.auth.required || !users.is_empty() || settings.takes_client_certificates(),
        "`auth.required` is set, but {} has no users; add one with `bloomgate user add NAME`",
        settings.users_file().display()
    );
    Ok(users)
}
