//! One request or tunnel, from the client's identity to its record.

use std::cell::OnceCell;
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::Guard;

use crate::canonical::Target;
use crate::index::{self, Counts, Wait};
use crate::live::Snapshot;
use crate::observe::{Outcome, Record, Traffic};
use crate::policy::{
    self, AuthorizedAddress, Client, Decider, Decision, Denial, Listing, Pass, Policy, RequestContext, TransparentRoute,
};
use crate::proxy::error::{Failure, FailureKind, Refusal};
use crate::proxy::worker::Worker;
use crate::rules::FetchContext;

pub struct Transaction {
    pub worker: &'static Worker,
    pub client: Client,
    pub id: u64,
    pub started: Instant,
    /// The worker's when this began. A later one means that its verdicts may be out of date.
    pub rules_generation: u64,
    /// Where it was sent, unless that was to a parent.
    pub address: Option<IpAddr>,
    /// The name in the ClientHello.
    pub sni: Option<Rc<str>>,
    /// What the request's method and headers say.
    pub fetch: FetchContext<'static>,
    pub traffic: Traffic,
    /// How long the answer's head took, if the record comes later.
    time_to_head: Option<Duration>,
    /// The first denial that a pause or `enforce = false` set aside.
    pub waived: Option<Denial>,
    pub allowed_by: Option<Listing>,
    pub(super) group: Option<Arc<str>>,
    counts: Counts,
    snapshot: OnceCell<Guard<Arc<Snapshot>>>,
}

impl Transaction {
    #[inline]
    pub fn new(worker: &'static Worker, client: Client) -> Self {
        Self {
            worker,
            client,
            id: worker.new_id(),
            started: Instant::now(),
            rules_generation: worker.rules_generation(),
            address: None,
            sni: None,
            fetch: FetchContext::UNKNOWN.clone(),
            traffic: Traffic::default(),
            time_to_head: None,
            waived: None,
            allowed_by: None,
            group: None,
            counts: Counts::default(),
            snapshot: OnceCell::new(),
        }
    }

    /// A copy to record later, once the answer's body has passed.
    pub fn at_head(&self) -> Self {
        Self {
            client: self.client.clone(),
            sni: self.sni.clone(),
            fetch: FetchContext::UNKNOWN.clone(),
            time_to_head: Some(self.started.elapsed()),
            waived: self.waived.clone(),
            allowed_by: self.allowed_by.clone(),
            group: self.group.clone(),
            snapshot: OnceCell::new(),
            ..*self
        }
    }

    /// The same one throughout, so that the verdict, the guard and the route agree.
    #[inline]
    pub fn snapshot(&self) -> &Arc<Snapshot> {
        self.snapshot.get_or_init(|| self.worker.live.snapshot())
    }

    /// Before a long wait, which must not keep old rules in memory.
    #[inline]
    pub fn release_snapshot(&mut self) {
        self.snapshot.take();
    }

    #[inline]
    pub async fn judge(&mut self, target: &Target<'_>) -> Result<Pass, Refusal> {
        match self.ask(target, Policy::decide).await? {
            Decision::Deny(denial) => Err(Refusal::Denied(denial)),
            Decision::Pass(mut pass) => {
                self.waive(pass.waived.take());
                self.allowed_by.clone_from(&pass.allowed_by);
                Ok(pass)
            }
        }
    }

    /// Judges an address that a passed target leads to.
    #[inline]
    pub async fn authorize(
        &mut self,
        target: &Target<'_>,
        pass: &Pass,
        address: IpAddr,
    ) -> Result<Result<AuthorizedAddress, Denial>, Failure> {
        let is_allow_listed = pass.allowed_by.is_some();
        let question = move |policy: &Policy, context: &mut RequestContext, target: &Target| {
            policy.authorize_address(context, target, is_allow_listed, address)
        };
        self.ask(target, question).await
    }

    /// For a transparent client that dialled `address` and named something else. A denial comes back as a refusal.
    pub async fn route_transparent(
        &mut self,
        named: &Target<'_>,
        address: IpAddr,
    ) -> Result<TransparentRoute, Refusal> {
        let question = move |policy: &Policy, context: &mut RequestContext, named: &Target| {
            policy.route_transparent(context, named, address)
        };
        match self.ask(named, question).await? {
            TransparentRoute::Denied(denial) => {
                self.address = Some(address);
                Err(Refusal::Denied(denial))
            }
            route => Ok(route),
        }
    }

    /// Puts a question to the policy. One that must wait, as for the disk, leaves the event loop.
    #[inline]
    pub(super) async fn ask<T, Q>(&mut self, target: &Target<'_>, question: Q) -> Result<T, Failure>
    where
        T: Send + 'static,
        Q: Fn(&Policy, &mut RequestContext, &Target) -> Result<T, policy::Error> + Send + 'static,
    {
        let counts = self.counts;
        let put = move |policy: &Policy, client: &Client, fetch: &FetchContext, target: &Target, wait| {
            let mut context = policy.context(client, wait).with_fetch(fetch);
            context.counts = counts;
            (question(policy, &mut context, target), context.counts, context.group().cloned())
        };
        let answer;
        (answer, self.counts, self.group) = 'answered: {
            match put(&self.snapshot().policy, &self.client, &self.fetch, target, Wait::Forbidden) {
                (Err(policy::Error::Index(index::Error::WouldWait)), ..) => {}
                outcome => break 'answered outcome,
            }
            let (snapshot, client) = (self.snapshot().clone(), self.client.clone());
            let (fetch, target) = (self.fetch.clone(), target.clone().into_owned());
            let waited =
                tokio::task::spawn_blocking(move || put(&snapshot.policy, &client, &fetch, &target, Wait::Allowed));
            waited.await.map_err(|_| FailureKind::Unready.because("the index cannot be read"))?
        };
        answer.map_err(|error| FailureKind::Unready.because(self.worker.live.describe(&error)))
    }

    /// Notes a denial that a pause or `enforce = false` set aside. A list's says more than the default's.
    #[inline]
    pub fn waive(&mut self, denial: Option<Denial>) {
        if denial.is_some() && self.waived.as_ref().is_none_or(|first| first.by == Decider::Default) {
            self.waived = denial;
        }
    }

    /// `status` is zero where no answer was sent.
    pub fn record(&self, method: &str, target: Option<&Target>, status: u16, refusal: Option<&Refusal>) {
        let (outcome, denial, error) = match (refusal, &self.waived) {
            (Some(Refusal::Denied(denial)), _) => (Outcome::Block, Some(denial), ""),
            (Some(Refusal::Failed(failure)), None) => (Outcome::Error, None, &*failure.cause),
            (Some(Refusal::Failed(failure)), Some(waived)) => (Outcome::WouldBlock, Some(waived), &*failure.cause),
            (None, Some(waived)) => (Outcome::WouldBlock, Some(waived), ""),
            (None, None) => (Outcome::Allow, None, ""),
        };
        if let Some(Refusal::Failed(failure)) = refusal
            && failure.is_at_parent
        {
            self.worker.live.observer.messages.parent.warn(&failure.cause);
        }
        self.worker.recorder.record(&Record {
            id: self.id,
            client: &self.client,
            group: self.group.as_deref(),
            method,
            target,
            address: self.address,
            sni: self.sni.as_deref(),
            outcome,
            denial,
            allowed_by: self.allowed_by.as_ref().filter(|_| outcome == Outcome::Allow),
            error,
            status,
            elapsed: self.time_to_head.unwrap_or_else(|| self.started.elapsed()),
            traffic: self.traffic,
            counts: self.counts,
        });
    }
}
