use std::fmt;
use std::net::IpAddr;
use std::time::{Duration, Instant, SystemTime};

use arc_swap::ArcSwap;

use super::RequestContext;

/// Blocking that is switched off for a while. It outlasts a reload, but not a restart.
#[derive(Default)]
pub struct Pauses(ArcSwap<Vec<Pause>>);

#[derive(Clone, Debug, PartialEq)]
pub enum PauseScope {
    /// Apart from groups that set `default = "block"` themselves.
    Everyone,
    Group(String),
    Client(IpAddr),
}

/// It ends by whichever clock gets there first. The wall clock keeps running while a laptop sleeps,
/// and the other cannot be set back.
#[derive(Clone, Debug)]
pub struct Pause {
    pub scope: PauseScope,
    until: SystemTime,
    deadline: Instant,
}

impl Pause {
    pub fn time_left(&self) -> Duration {
        let by_wall_clock = self.until.duration_since(SystemTime::now()).unwrap_or_default();
        by_wall_clock.min(self.deadline.saturating_duration_since(Instant::now()))
    }
}

impl Pauses {
    pub const MAX_LENGTH: Duration = Duration::from_secs(24 * 3600);

    /// A length of zero ends the pause. Ending everyone's ends them all.
    pub fn set(&self, scope: &PauseScope, length: Duration) {
        let length = length.min(Self::MAX_LENGTH);
        let ends_all = *scope == PauseScope::Everyone && length.is_zero();
        self.0.rcu(|pauses| {
            let mut pauses: Vec<_> =
                pauses.iter().filter(|pause| pause.scope != *scope && !ends_all).cloned().collect();
            if !length.is_zero() {
                let (until, deadline) = (SystemTime::now() + length, Instant::now() + length);
                pauses.push(Pause { scope: scope.clone(), until, deadline });
            }
            pauses
        });
    }

    pub fn current(&self) -> Vec<Pause> {
        self.0.load().iter().filter(|pause| !pause.time_left().is_zero()).cloned().collect()
    }

    /// Forgets the pauses that have run out, and returns them.
    pub fn remove_ended(&self) -> Vec<Pause> {
        let mut ended = Vec::new();
        self.0.rcu(|pauses| {
            let running: Vec<_>;
            (ended, running) = pauses.iter().cloned().partition(|pause| pause.time_left().is_zero());
            running
        });
        ended
    }

    pub(super) fn covers(&self, context: &RequestContext) -> bool {
        self.0.load().iter().any(|pause| {
            let is_in_scope = match &pause.scope {
                PauseScope::Everyone => !context.profile.is_closed,
                PauseScope::Group(name) => context.group().is_some_and(|group| **group == **name),
                PauseScope::Client(address) => address.to_canonical() == context.client,
            };
            is_in_scope && !pause.time_left().is_zero()
        })
    }
}

impl fmt::Display for PauseScope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Everyone => f.write_str("everyone"),
            Self::Group(name) => write!(f, "group \"{name}\""),
            Self::Client(address) => address.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_that_either_clock_has_ended_stays_ended() {
        let hour = Duration::from_secs(3600);
        let set_back = Pause { scope: PauseScope::Everyone, until: SystemTime::now() + hour, deadline: Instant::now() };
        let slept = Pause { scope: PauseScope::Everyone, until: SystemTime::now(), deadline: Instant::now() + hour };
        let pauses = Pauses(ArcSwap::from_pointee(vec![set_back, slept]));
        assert!(pauses.current().is_empty());
        pauses.set(&PauseScope::Group("exam".into()), hour);
        assert_eq!((pauses.remove_ended().len(), pauses.0.load().len()), (2, 1));
    }
}
