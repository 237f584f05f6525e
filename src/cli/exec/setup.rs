//! Turns a config into that of one command's private proxy.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::CLIENT;
use crate::config::{Access, Action, Clients, Config, InspectMode};
use crate::lists::own::{OwnRule, Scope};

const ALLOW_LIST: &str = "--allow";

pub fn make_private(config: &mut Config, allowed: &[String], scratch: &Path) -> Result<()> {
    config.secrets.require_all()?;
    let settings = &mut config.settings;
    settings.guard.clients = Clients(vec![CLIENT.into()]);
    settings.auth.required = false;
    settings.listeners.clear();
    settings.admin.history = 0;
    // Standard output is the command's.
    if settings.log.file.is_none() {
        settings.log.access = Access::Off;
    }
    if allowed.is_empty() {
        return Ok(());
    }
    let (mut text, mut needs_inspection) = (String::new(), false);
    for typed in allowed {
        let own = OwnRule::new(Action::Allow, typed, Scope::default()).with_context(|| format!("--allow {typed}"))?;
        text += &own.text;
        text.push('\n');
        needs_inspection |= own.rule.needs_request();
    }
    // What was asked for here holds, whatever the config is trying out.
    settings.enforce = true;
    if needs_inspection && settings.inspect.mode == InspectMode::Off {
        settings.inspect.mode = InspectMode::Listed;
    }
    for group in &mut settings.groups {
        group.enforce = None;
        if needs_inspection && group.inspect == Some(InspectMode::Off) {
            group.inspect = Some(InspectMode::Listed);
        }
    }
    let path = scratch.join("allow.txt");
    std::fs::write(&path, text)?;
    config.allow_only(ALLOW_LIST, path);
    Ok(())
}

/// The command gets a CA of its own, so that no lasting key is needed. Returns its certificate, if anything is inspected.
pub fn create_authority(config: &mut Config, scratch: &Path) -> Result<Option<PathBuf>> {
    if !config.settings.inspects_anyone() {
        return Ok(None);
    }
    config.settings.inspect.ca_cert = Some(scratch.join("ca.pem"));
    config.settings.inspect.ca_key = Some(scratch.join("ca-key.pem"));
    Ok(Some(crate::tls::create_authority(&config.settings)?.0))
}
