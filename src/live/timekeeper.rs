//! What time alone changes: pauses end, own rules expire, and lists come into their hours.

use std::time::SystemTime;

use super::Live;
use crate::lists::own;

#[derive(Default)]
pub(super) struct Timekeeper {
    within_hours: Vec<bool>,
    /// The expiry times that have passed, and whose rules are still in the index.
    expired: Vec<SystemTime>,
}

impl Timekeeper {
    /// Has open tunnels judged again if a verdict may have changed. Returns whether own rules were edited.
    pub fn tick(&mut self, live: &Live) -> bool {
        let snapshot = live.current.load_full();
        let (config, compiled) = (&snapshot.policy.config, &snapshot.policy.compiled);
        let now = SystemTime::now();
        let ended = live.pauses.remove_ended();
        for pause in &ended {
            live.observer.messages.pauses.info(format_args!("the pause for {} has ended", pause.scope));
        }
        let schedules = config.lists.iter().filter_map(|list| list.schedule.as_ref());
        let within_hours: Vec<_> = schedules.map(|hours| hours.includes(now.try_into().unwrap_or_default())).collect();
        let expired: Vec<_> =
            compiled.parts.iter().filter_map(|part| part.scope.until).filter(|until| *until <= now).collect();
        let has_new_expiry = expired.iter().any(|until| !self.expired.contains(until));
        if !ended.is_empty() || within_hours != self.within_hours || has_new_expiry {
            live.changes.send_replace(());
        }
        *self = Self { within_hours, expired };
        if !has_new_expiry {
            return false;
        }
        let log = &live.observer.messages.own_rules;
        match own::remove_expired(config, now) {
            Ok(rules) => {
                for own in rules {
                    log.info(format_args!(
                        "the own rule to {} {}{} has expired",
                        own.action.as_str(),
                        own.text,
                        own.scope.audience()
                    ));
                }
            }
            Err(error) => log.warn(format_args!("own rules have expired, but are still in their file: {error:#}")),
        }
        true
    }
}
