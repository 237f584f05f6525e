//! Judges a tunnel or a long transfer again whenever the rules change.

use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use hyper::Method;

use super::transaction::Transaction;
use crate::canonical::Target;
use crate::observe::{Closing, Traffic};
use crate::policy::{
    self, Client, Decider, Denial, Policy, RequestContext, SniffedProtocol, Tunnel, TunnelAction, TunnelPolicy,
    TunnelState,
};
use crate::proxy::error::{Failure, Refusal};
use crate::proxy::worker::Worker;
use crate::rules::FetchContext;

/// What something was let through as.
#[derive(Clone)]
pub struct PolicyWatch {
    pub worker: &'static Worker,
    pub client: Client,
    /// The one that was dialled, then any other name that the client gave.
    pub names: Vec<Target<'static>>,
    pub address: Option<IpAddr>,
    pub address_denial: Option<Box<Denial>>,
    pub sni: Option<Rc<str>>,
    pub protocol: SniffedProtocol,
    pub state: TunnelState,
    /// For each name, whether it has been logged as one that enforcing would block.
    pub is_reported: [bool; Tunnel::MAX_NAMES],
    /// Its client knows of no proxy. The first of two names is then the address that the last one stood for.
    pub is_transparent: bool,
    method: Method,
    fetch: FetchContext<'static>,
    id: u64,
    started: Instant,
    group: Option<Arc<str>>,
    /// The rules that it was last judged by.
    rules_generation: u64,
}

/// Why it cannot go on.
pub(super) enum Cut {
    Refused {
        name: usize,
        refusal: Refusal,
    },
    /// Nothing denies it, and the client will try again.
    Reopen,
}

impl PolicyWatch {
    pub fn of_tunnel(transaction: &Transaction, destination: Target<'static>) -> Self {
        Self { protocol: SniffedProtocol::Unknown, ..Self::of_request(transaction, Method::CONNECT, vec![destination]) }
    }

    /// For a request that has passed, and is still under way.
    pub fn of_request(transaction: &Transaction, method: Method, names: Vec<Target<'static>>) -> Self {
        Self {
            worker: transaction.worker,
            client: transaction.client.clone(),
            names,
            address: transaction.address,
            address_denial: None,
            sni: transaction.sni.clone(),
            protocol: SniffedProtocol::Other,
            state: TunnelState { action: TunnelAction::Relay, is_denied: false },
            is_reported: [transaction.waived.is_some(); Tunnel::MAX_NAMES],
            is_transparent: false,
            method,
            fetch: transaction.fetch.clone(),
            id: transaction.id,
            started: transaction.started,
            group: transaction.group.clone(),
            rules_generation: transaction.rules_generation,
        }
    }

    /// For a later verdict or record on the same tunnel.
    pub fn transaction(&self) -> Transaction {
        let mut transaction = Transaction::new(self.worker, self.client.clone());
        transaction.id = self.id;
        transaction.address = self.address;
        transaction.sni = self.sni.clone();
        transaction.fetch = self.fetch.clone();
        transaction.group = self.group.clone();
        transaction
    }

    /// `current` is how it has been handled so far, if it is open.
    pub async fn decide(
        &mut self,
        transaction: &mut Transaction,
        current: Option<TunnelState>,
    ) -> Result<TunnelPolicy, Failure> {
        let (names, address_denial) = (self.names.clone(), self.address_denial.clone());
        let (address, protocol) = (self.address, self.protocol);
        let question = move |policy: &Policy, context: &mut RequestContext, _: &Target| {
            let tunnel =
                Tunnel { names: &names, address, address_denial: address_denial.as_deref(), protocol, current };
            match policy.decide_tunnel(context, &tunnel) {
                // It has come under a list that has no copy. The client's next try is told so.
                Err(policy::Error::NoCopy(_)) if current.is_some() => Ok(TunnelPolicy {
                    action: TunnelAction::Reopen,
                    verdicts: Default::default(),
                    needs_second_name: false,
                }),
                outcome => outcome,
            }
        };
        let policy = transaction.ask(&self.names[0], question).await?;
        self.group = transaction.group.clone();
        Ok(policy)
    }

    /// Takes on a policy that lets it go on. Each name that enforcing would have stopped is logged, once.
    pub fn adopt(&mut self, transaction: &mut Transaction, policy: &TunnelPolicy) {
        self.state = policy.state();
        for (name, target) in self.names.iter().enumerate().take(policy.verdicts.len()) {
            if let Some(denial) = policy.would_block(name).filter(|_| !self.is_reported[name]) {
                self.is_reported[name] = true;
                transaction.waived = Some(denial.clone());
                transaction.record(self.method.as_str(), Some(target), 200, None);
                transaction.waived = None;
            }
        }
    }

    /// For a tunnel that is to be dialled again, under the name in its first bytes.
    pub fn keep_second_name(&mut self) {
        self.names.remove(0);
        self.is_reported = [self.is_reported[1], false];
    }

    /// Ends when a change of rules denies it, or means that it must be opened afresh.
    pub async fn until_denied(&mut self) {
        loop {
            self.worker.rules_changed_since(self.rules_generation).await;
            if let Err(cut) = Box::pin(self.judge_again()).await {
                return self.record_cut(&cut);
            }
        }
    }

    #[inline]
    pub(super) fn is_out_of_date(&self) -> bool {
        self.rules_generation != self.worker.rules_generation()
    }

    pub(super) async fn judge_again(&mut self) -> Result<(), Cut> {
        let mut transaction = self.transaction();
        let snapshot = transaction.snapshot();
        let has_lost_account = match &self.client.user {
            Some(user) => !self.client.has_certificate && !snapshot.users.contains(user),
            None => snapshot.settings().auth.required,
        };
        if has_lost_account {
            return Err(Cut::Refused { name: 0, refusal: Failure::unauthenticated().into() });
        }
        // A failure decides nothing: its repair is another change.
        if let Ok(policy) = self.decide(&mut transaction, Some(self.state)).await {
            match (policy.action, policy.denial()) {
                (TunnelAction::Relay | TunnelAction::Inspect, _) => self.adopt(&mut transaction, &policy),
                // The next connection will go by its name.
                (_, Some((0, Denial { by: Decider::Default, .. })))
                    if self.is_transparent && policy.verdicts.get(1).is_some_and(|named| !named.is_denial()) =>
                {
                    return Err(Cut::Reopen);
                }
                (TunnelAction::Reject, Some((name, denial))) => {
                    return Err(Cut::Refused { name, refusal: Refusal::Denied(denial.clone()) });
                }
                _ => return Err(Cut::Reopen),
            }
        }
        // Only now, so that a change is not lost if this is dropped while it judges.
        self.rules_generation = transaction.rules_generation;
        Ok(())
    }

    pub(super) fn record_cut(&self, cut: &Cut) {
        if let Cut::Refused { name, refusal } = cut {
            self.transaction().record(self.method.as_str(), Some(&self.names[*name]), 0, Some(refusal));
        }
    }

    pub fn record_close(&self, traffic: Traffic) {
        self.worker.recorder.record_close(&Closing {
            id: self.id,
            client: &self.client,
            group: self.group.as_deref(),
            method: self.method.as_str(),
            target: &self.names[if self.is_transparent { self.names.len() - 1 } else { 0 }],
            address: self.address,
            sni: self.sni.as_deref(),
            started: self.started,
            traffic,
        });
    }
}
