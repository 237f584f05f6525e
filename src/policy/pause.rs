use std::net::IpAddr;
use std::time::{Duration, SystemTime};

use arc_swap::ArcSwap;

/// Blocking that is switched off for a while. It outlasts a reload, but not a restart.
#[derive(Default)]
pub struct Pauses(ArcSwap<Vec<Pause>>);

#[derive(Clone, Copy, Debug)]
pub struct Pause {
    /// `None` means everyone.
    pub client: Option<IpAddr>,
    /// Wall-clock time, which keeps running while a laptop sleeps.
    pub until: SystemTime,
}

impl Pauses {
    pub const LONGEST: Duration = Duration::from_secs(24 * 3600);

    /// A length of zero ends the pause. Ending everyone's also ends each client's.
    pub fn set(&self, client: Option<IpAddr>, length: Duration) {
        let (client, ends_all) = (client.map(|address| address.to_canonical()), client.is_none() && length.is_zero());
        self.0.rcu(|_| {
            let others = self.current().into_iter().filter(|pause| pause.client != client && !ends_all);
            others.chain([Pause { client, until: SystemTime::now() + length.min(Self::LONGEST) }]).collect::<Vec<_>>()
        });
    }

    pub fn current(&self) -> Vec<Pause> {
        self.0.load().iter().copied().filter(|pause| pause.until > SystemTime::now()).collect()
    }

    pub(super) fn covers(&self, client: IpAddr) -> bool {
        self.0
            .load()
            .iter()
            .any(|pause| pause.client.is_none_or(|paused| paused == client) && pause.until > SystemTime::now())
    }
}
