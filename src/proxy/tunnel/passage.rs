use std::net::IpAddr;

use tokio::sync::watch;

use crate::canonical::Target;
use crate::policy::Client;
use crate::proxy::Worker;
use crate::proxy::answer::{Failure, Refusal};
use crate::proxy::case::Case;

/// What a tunnel was let through as, so that it can be judged again.
#[derive(Clone)]
pub struct Passage {
    pub client: Client,
    /// The one that was dialled, then any other name that the client gave.
    pub targets: Vec<Target<'static>>,
    pub(super) address: Option<IpAddr>,
    changes: watch::Receiver<()>,
    is_in_doubt: bool,
}

impl Passage {
    /// `changes` must date from before the first verdict.
    pub fn new(
        client: Client,
        targets: Vec<Target<'static>>,
        address: Option<IpAddr>,
        changes: watch::Receiver<()>,
    ) -> Self {
        Self { client, targets, address, changes, is_in_doubt: false }
    }

    /// Ends when a change of rules denies the tunnel.
    pub(super) async fn stays_allowed(&mut self, worker: &'static Worker) {
        // The flag keeps a change from being lost if this is dropped while it judges.
        while self.is_in_doubt || self.changes.changed().await.is_ok() {
            self.is_in_doubt = true;
            if !Box::pin(self.is_allowed(worker)).await {
                return;
            }
            self.is_in_doubt = false;
        }
    }

    pub(super) async fn next_change(&mut self) {
        let _ = self.changes.changed().await;
    }

    async fn is_allowed(&self, worker: &'static Worker) -> bool {
        let mut case = Case::new(worker, self.client.clone());
        let has_lost_account = {
            let snapshot = worker.live.snapshot();
            self.client
                .user
                .as_ref()
                .map_or(snapshot.settings().auth.required, |user| !snapshot.equipment.users.contains(user))
        };
        if has_lost_account {
            case.record("CONNECT", self.targets.first(), 0, Some(&Failure::unauthenticated().into()));
            return false;
        }
        for (target, address) in self.targets.iter().zip([self.address, None]) {
            let verdict = match (case.judge(target).await, address) {
                (Ok(pass), Some(address)) => case.clear(target, &pass, address).await.err(),
                (verdict, _) => verdict.err(),
            };
            // A failure decides nothing: its repair is another change.
            if let Some(refusal @ Refusal::Denied(_)) = verdict {
                case.record("CONNECT", Some(target), 0, Some(&refusal));
                return false;
            }
        }
        true
    }
}
