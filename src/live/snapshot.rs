use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Result, ensure};

use super::Page;
use crate::config::{InspectMode, Settings, Source};
use crate::lists::Copy;
use crate::policy::{Policy, Users};
use crate::tls::Inspector;

/// Rules and settings that were loaded together.
pub struct Snapshot {
    pub policy: Policy,
    pub equipment: Arc<Equipment>,
    /// Whether every list is in force. Until then nothing passes.
    pub is_complete: bool,
}

/// What the settings name, other than lists.
pub struct Equipment {
    pub users: Users,
    pub inspector: Option<Inspector>,
    pub block_page: Page,
    /// Differs for each reading of the config. Pooled connections of another may have taken another route.
    pub edition: u64,
}

impl Snapshot {
    #[inline]
    pub fn settings(&self) -> &Settings {
        &self.policy.config.settings
    }

    pub fn why_incomplete(&self) -> Option<String> {
        let config = &self.policy.config;
        (!self.is_complete).then(|| match self.policy.compiled.awaited(config).map(|list| (&list.name, &list.source)) {
            Some((name, Source::Subscription(subscription))) => {
                let cause = Copy::of(config, subscription).status().last_error;
                format!("list \"{name}\" has no copy yet: {}", cause.as_deref().unwrap_or("it is being downloaded"))
            }
            _ => "the lists are being loaded".into(),
        })
    }
}

impl Equipment {
    pub fn load(settings: &Settings) -> Result<Self> {
        static EDITIONS: AtomicU64 = AtomicU64::new(0);
        let users = Users::load(&settings.users_file())?;
        ensure!(
            !(settings.auth.required && users.is_empty()),
            "`auth.required` is set, but {} has no users; add one with `bloomgate user add NAME`",
            settings.users_file().display()
        );
        Ok(Self {
            users,
            inspector: (settings.inspect.mode == InspectMode::Listed).then(|| Inspector::load(settings)).transpose()?,
            block_page: Page::load(settings.block_page.as_deref())?,
            edition: EDITIONS.fetch_add(1, Relaxed),
        })
    }
}
