use std::net::IpAddr;

use tokio::sync::watch;

use crate::canonical::Target;
use crate::policy::{Client, Inquiry, Policy};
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
    pub(super) sight: Sight,
}

/// How much of a tunnel's content is seen.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sight {
    /// Not HTTP, or not known yet.
    Nothing,
    /// Requests pass unread, which is right only while their host has no path rules.
    Hosts { is_tls: bool },
    /// Each request is judged. An allow rule with a path may have opened a host that is denied as a whole.
    Requests { is_tls: bool, is_host_denied: bool },
}

impl Passage {
    /// `changes` must date from before the first verdict.
    pub fn new(
        client: Client,
        targets: Vec<Target<'static>>,
        address: Option<IpAddr>,
        changes: watch::Receiver<()>,
    ) -> Self {
        Self { client, targets, address, changes, is_in_doubt: false, sight: Sight::Nothing }
    }

    /// Ends when a change of rules denies the tunnel, or means that it must be opened afresh.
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

    /// Whether its requests must be read, under any of its names.
    pub(super) async fn has_path_rules(&self, case: &mut Case, is_tls: bool) -> Result<bool, Failure> {
        let question = move |policy: &Policy, inquiry: &mut Inquiry, target: &Target| {
            if is_tls { policy.inspects(inquiry, target) } else { policy.has_path_rules(inquiry, target) }
        };
        for target in &self.targets {
            if case.ask(target, question).await? {
                return Ok(true);
            }
        }
        Ok(false)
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
        let may_inspect = self.targets.iter().any(|target| worker.live.snapshot().policy.may_inspect(target));
        match self.sight {
            Sight::Hosts { is_tls } if self.has_path_rules(&mut case, is_tls).await.unwrap_or(false) => return false,
            Sight::Requests { is_tls: true, .. } if !may_inspect => return false,
            Sight::Requests { is_tls, is_host_denied: true } => {
                return self.has_path_rules(&mut case, is_tls).await.unwrap_or(true);
            }
            _ => {}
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
