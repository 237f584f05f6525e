use std::sync::Arc;

use anyhow::{Result, ensure};

use super::Page;
use crate::config::{InspectMode, Settings};
use crate::policy::{Policy, Users};
use crate::tls::{Inspector, Verifier};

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
    /// Rises when a new connection to an origin would take another route or trust other roots.
    /// A pooled connection of an earlier generation is not used again.
    pub generation: u64,
}

impl Snapshot {
    #[inline]
    pub fn settings(&self) -> &Settings {
        &self.policy.config.settings
    }
}

impl Resources {
    pub fn load(settings: &Settings) -> Result<Self> {
        let inspector = match settings.inspect.mode {
            InspectMode::Off => None,
            InspectMode::Listed => Some(Arc::new(Inspector::load(settings)?)),
        };
        Ok(Self {
            inspector,
            verifier: Verifier::load(settings)?,
            block_page: Page::load(settings.block_page.as_deref())?,
            generation: 0,
        })
    }

    /// Keeps the certificates and the pooled connections of `old`, where they still hold.
    pub(super) fn succeeding(self, settings: &Settings, old: &Snapshot) -> Self {
        let is_same_inspector = match (&self.inspector, &old.resources.inspector) {
            (Some(new), Some(old)) => new.is_same_as(old),
            (new, old) => new.is_none() && old.is_none(),
        };
        let is_same_route = self.verifier.is_same_as(&old.resources.verifier)
            && settings.upstream.routes_alike(&old.settings().upstream);
        Self {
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
        !(settings.auth.required && users.is_empty()),
        "`auth.required` is set, but {} has no users; add one with `bloomgate user add NAME`",
        settings.users_file().display()
    );
    Ok(users)
}
