use std::net::IpAddr;

use tokio::sync::watch;

use crate::canonical::Target;
use crate::policy::{
    self, Client, Denial, Policy, RequestContext, SniffedProtocol, Tunnel, TunnelAction, TunnelPolicy, TunnelState,
};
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
    pub(super) address_denial: Option<Box<Denial>>,
    pub(super) protocol: SniffedProtocol,
    pub(super) state: TunnelState,
    /// For each name, whether it has been logged as one that enforcing would block.
    pub(super) is_reported: [bool; Tunnel::MAX_NAMES],
    changes: watch::Receiver<()>,
    is_in_doubt: bool,
}

impl Passage {
    /// `changes` must date from before the first verdict.
    pub fn new(client: Client, targets: Vec<Target<'static>>, changes: watch::Receiver<()>) -> Self {
        Self {
            client,
            targets,
            address: None,
            address_denial: None,
            protocol: SniffedProtocol::Unknown,
            state: TunnelState { action: TunnelAction::Relay, is_denied: false },
            is_reported: [false; Tunnel::MAX_NAMES],
            changes,
            is_in_doubt: false,
        }
    }

    /// For a request that has switched protocols, and has had its record.
    pub fn switched(self, address: Option<IpAddr>, was_waived: bool) -> Self {
        Self { address, protocol: SniffedProtocol::Other, is_reported: [was_waived; Tunnel::MAX_NAMES], ..self }
    }

    /// `current` is how it has been handled so far, if it is open.
    pub(super) async fn decide(&self, case: &mut Case, current: Option<TunnelState>) -> Result<TunnelPolicy, Failure> {
        let (names, address_denial) = (self.targets.clone(), self.address_denial.clone());
        let (address, protocol) = (self.address, self.protocol);
        let question = move |policy: &Policy, context: &mut RequestContext, _: &Target| {
            let tunnel =
                Tunnel { names: &names, address, address_denial: address_denial.as_deref(), protocol, current };
            match policy.decide_tunnel(context, &tunnel) {
                // It has come under a list that has no copy. The client's next try is told so.
                Err(policy::Error::NoCopy(_)) if current.is_some() => {
                    Ok(TunnelPolicy { action: TunnelAction::Reopen, verdicts: Default::default() })
                }
                outcome => outcome,
            }
        };
        case.ask(&self.targets[0], question).await
    }

    /// Logs each name that enforcing would have stopped, once.
    pub(super) fn report_waivers(&mut self, case: &mut Case, policy: &TunnelPolicy) {
        for (name, target) in self.targets.iter().enumerate().take(policy.verdicts.len()) {
            if let Some(denial) = policy.would_block(name).filter(|_| !self.is_reported[name]) {
                self.is_reported[name] = true;
                case.waive(Some(denial.clone()));
                case.record("CONNECT", Some(target), 200, None);
                case.take_waiver();
            }
        }
    }

    /// Ends when a change of rules denies the tunnel, or means that it must be opened afresh.
    pub(super) async fn until_denied(&mut self, worker: &'static Worker) {
        // The flag keeps a change from being lost if this is dropped while it judges.
        while self.is_in_doubt || self.changes.changed().await.is_ok() {
            self.is_in_doubt = true;
            if !Box::pin(self.is_allowed(worker)).await {
                return;
            }
            self.is_in_doubt = false;
        }
    }

    async fn is_allowed(&mut self, worker: &'static Worker) -> bool {
        let mut case = Case::new(worker, self.client.clone());
        let has_lost_account = {
            let snapshot = worker.live.snapshot();
            self.client.user.as_ref().map_or(snapshot.settings().auth.required, |user| !snapshot.users.contains(user))
        };
        if has_lost_account {
            case.record("CONNECT", self.targets.first(), 0, Some(&Failure::unauthenticated().into()));
            return false;
        }
        // A failure decides nothing: its repair is another change.
        let Ok(policy) = self.decide(&mut case, Some(self.state)).await else { return true };
        match (policy.action, policy.denial()) {
            (TunnelAction::Relay | TunnelAction::Inspect, _) => {
                self.state = policy.state();
                self.report_waivers(&mut case, &policy);
                true
            }
            (TunnelAction::Reject, Some((name, denial))) => {
                case.record("CONNECT", Some(&self.targets[name]), 0, Some(&Refusal::Denied(denial.clone())));
                false
            }
            _ => false,
        }
    }
}
