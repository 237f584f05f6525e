//! One request's or tunnel's dealings with the policy, from the client's identity to the record.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::header::HeaderValue;

use super::Worker;
use super::answer::{Failure, Refusal};
use super::origin::Route;
use crate::canonical::Target;
use crate::index::{self, Counts, Wait};
use crate::observe::{Outcome, Record};
use crate::policy::{self, AuthorizedAddress, Client, Decision, Denial, Pass, Policy, RequestContext};

const PASSWORD_QUEUE_WAIT: std::time::Duration = std::time::Duration::from_secs(10);

pub struct Case {
    pub worker: &'static Worker,
    pub client: Client,
    group: Option<Arc<str>>,
    counts: Counts,
    /// The first denial that a pause or `enforce = false` set aside.
    waived: Option<Denial>,
    allowed_by: Option<Arc<str>>,
    pub started: Instant,
}

impl Case {
    pub fn new(worker: &'static Worker, client: Client) -> Self {
        Self {
            worker,
            client,
            group: None,
            counts: Counts::default(),
            waived: None,
            allowed_by: None,
            started: Instant::now(),
        }
    }

    /// Reads `Proxy-Authorization`, where there are users.
    pub async fn identify(&mut self, credentials: Option<&HeaderValue>) -> Result<(), Failure> {
        let snapshot = self.worker.live.snapshot();
        let is_required = snapshot.settings().auth.required;
        let Some(credentials) = credentials.filter(|_| !snapshot.users.is_empty()) else {
            return if is_required { Err(Failure::unauthenticated()) } else { Ok(()) };
        };
        let (name, password) = basic_credentials(credentials).ok_or_else(Failure::unauthenticated)?;
        self.client.user = snapshot.users.recognise(&name, &password);
        if self.client.user.is_none() {
            let users = snapshot.users.clone();
            // A name that is nobody's may be a password in the wrong field.
            let account = if users.contains(&name) { format!("user \"{name}\"") } else { "an unknown user".into() };
            drop(snapshot);
            let turn = Box::pin(tokio::time::timeout(PASSWORD_QUEUE_WAIT, self.worker.proxy.password_checks.acquire()));
            let turn = turn.await.map_err(|_| Failure::overloaded("too many passwords are waiting to be checked"))?;
            let check = move || {
                // The turn lasts as long as the check, even if the client leaves.
                let _turn = turn;
                users.recognise(&name, &password).or_else(|| users.verify(&name, &password))
            };
            self.client.user = tokio::task::spawn_blocking(check).await.ok().flatten();
            if self.client.user.is_none() {
                let log = &self.worker.live.observer.messages.passwords;
                log.warn(format_args!("a wrong password for {account} came from {}", self.client.address));
                return Err(Failure::unauthenticated());
            }
        }
        Ok(())
    }

    #[inline]
    pub async fn judge(&mut self, target: &Target<'_>) -> Result<Pass, Refusal> {
        match self.ask(target, Policy::decide).await? {
            Decision::Deny(denial) => Err(Refusal::Denied(denial)),
            Decision::Pass(mut pass) => {
                self.waive(pass.waived.take());
                self.note_allowed_by(&pass);
                Ok(pass)
            }
        }
    }

    #[inline]
    pub async fn authorize(&mut self, route: &Route<'_>, address: IpAddr) -> Result<AuthorizedAddress, Refusal> {
        let is_allow_listed = route.pass.allowed_by.is_some();
        let question = move |policy: &Policy, context: &mut RequestContext, target: &Target| {
            policy.authorize_address(context, target, is_allow_listed, address)
        };
        self.ask(route.target, question).await?.map_err(Refusal::Denied)
    }

    /// Whether a connection that was dialled earlier may carry this request. If a list objects to its address,
    /// only a fresh lookup can tell whether the name has another.
    #[inline]
    pub async fn may_reuse(&mut self, route: &Route<'_>, address: IpAddr) -> Result<bool, Refusal> {
        match self.authorize(route, address).await {
            Ok(authorized) => Ok(authorized.waived.is_none()),
            Err(Refusal::Denied(_)) => Ok(false),
            Err(failure) => Err(failure),
        }
    }

    /// Puts a question to the policy in force. One that must wait for the disk leaves the event loop.
    #[inline]
    pub async fn ask<T, Q>(&mut self, target: &Target<'_>, question: Q) -> Result<T, Failure>
    where
        T: Send + 'static,
        Q: Fn(&Policy, &mut RequestContext, &Target) -> Result<T, policy::Error> + Send + 'static,
    {
        let (live, counts) = (self.worker.live, self.counts);
        let put = move |client: &Client, target: &Target, wait| {
            let snapshot = live.snapshot();
            let mut context = snapshot.policy.context(client, wait);
            context.counts = counts;
            (question(&snapshot.policy, &mut context, target), context.counts, context.group().cloned())
        };
        let mut outcome = put(&self.client, target, Wait::Forbidden);
        if matches!(outcome.0, Err(policy::Error::Index(index::Error::WouldWait))) {
            let (client, target) = (self.client.clone(), target.clone().into_owned());
            drop(outcome);
            let waited = tokio::task::spawn_blocking(move || put(&client, &target, Wait::Allowed)).await;
            outcome = waited.map_err(|_| Failure::unready("the index cannot be read".into()))?;
        }
        let answer;
        (answer, self.counts, self.group) = outcome;
        answer.map_err(|error| Failure::unready(live.describe(&error)))
    }

    /// Notes a denial that a pause or `enforce = false` set aside. A list's says more than the default's.
    pub fn waive(&mut self, denial: Option<Denial>) {
        if denial.is_some() && self.waived.as_ref().is_none_or(|first| first.by == policy::Decider::Default) {
            self.waived = denial;
        }
    }

    pub fn take_waiver(&mut self) -> Option<Denial> {
        self.waived.take()
    }

    pub fn note_allowed_by(&mut self, pass: &Pass) {
        self.allowed_by = pass.allowed_by.as_ref().map(|listing| listing.list.clone());
    }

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
        let (client, group, elapsed) = (&self.client, self.group.as_deref(), self.started.elapsed());
        self.worker.recorder.record(&Record {
            client,
            group,
            method,
            target,
            outcome,
            denial,
            error,
            status,
            elapsed,
            counts: self.counts,
            allowed_by: self.allowed_by.as_deref().filter(|_| outcome == Outcome::Allow),
        });
    }
}

fn basic_credentials(header: &HeaderValue) -> Option<(String, Vec<u8>)> {
    let (_, encoded) =
        header.to_str().ok()?.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))?;
    let mut name = BASE64_STANDARD.decode(encoded.trim()).ok()?;
    let password = name.split_off(memchr::memchr(b':', &name)? + 1);
    name.pop();
    Some((String::from_utf8(name).ok()?, password))
}
