//! One request's or tunnel's dealings with the policy, from the client's identity to the record.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::header::HeaderValue;

use super::Worker;
use super::answer::{Failure, Refusal};
use crate::canonical::Target;
use crate::index::{self, Counts, Wait};
use crate::observe::{Outcome, Record};
use crate::policy::{Cleared, Client, Decision, Denial, Inquiry, Pass, Policy};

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
        let Some(credentials) = credentials.filter(|_| !snapshot.equipment.users.is_empty()) else {
            return if is_required { Err(Failure::unauthenticated()) } else { Ok(()) };
        };
        let (name, password) = basic_credentials(credentials).ok_or_else(Failure::unauthenticated)?;
        self.client.user = snapshot.equipment.users.recognise(&name, &password);
        if self.client.user.is_none() {
            let equipment = snapshot.equipment.clone();
            drop(snapshot);
            let turn = Box::pin(tokio::time::timeout(PASSWORD_QUEUE_WAIT, self.worker.proxy.password_checks.acquire()));
            let turn = turn.await.map_err(|_| Failure::overloaded("too many passwords are waiting to be checked"))?;
            let check = move || {
                // The turn lasts as long as the check, even if the client leaves.
                let _turn = turn;
                equipment.users.recognise(&name, &password).or_else(|| equipment.users.verify(&name, &password))
            };
            self.client.user =
                Some(tokio::task::spawn_blocking(check).await.ok().flatten().ok_or_else(Failure::unauthenticated)?);
        }
        Ok(())
    }

    #[inline]
    pub async fn judge(&mut self, target: &Target<'_>) -> Result<Pass, Refusal> {
        match self.ask(target, Policy::decide).await? {
            Decision::Deny(denial) => Err(Refusal::Denied(denial)),
            Decision::Pass(mut pass) => {
                self.waived = self.waived.take().or(pass.waived.take());
                self.allowed_by.clone_from(&pass.allowed_by);
                Ok(pass)
            }
        }
    }

    #[inline]
    pub async fn clear(&mut self, target: &Target<'_>, pass: &Pass, address: IpAddr) -> Result<Cleared, Refusal> {
        let pass = pass.clone();
        let question = move |policy: &Policy, inquiry: &mut Inquiry, target: &Target| {
            let mut pass = pass.clone();
            Ok((policy.clear(inquiry, target, &mut pass, address)?, pass.waived))
        };
        let (cleared, waived) = self.ask(target, question).await?;
        self.waived = self.waived.take().or(waived);
        cleared.map_err(Refusal::Denied)
    }

    /// Puts a question to the policy in force. One that must wait for the disk leaves the event loop.
    #[inline]
    pub async fn ask<T, Q>(&mut self, target: &Target<'_>, question: Q) -> Result<T, Failure>
    where
        T: Send + 'static,
        Q: Fn(&Policy, &mut Inquiry, &Target) -> Result<T, index::Error> + Send + 'static,
    {
        let (live, counts) = (self.worker.live, self.counts);
        let put = move |client: &Client, target: &Target, wait| {
            let snapshot = live.snapshot();
            if let Some(cause) = snapshot.why_incomplete() {
                return Err(Some(Failure::unready(cause)));
            }
            let mut inquiry = snapshot.policy.inquire(client, wait);
            inquiry.counts = counts;
            match question(&snapshot.policy, &mut inquiry, target) {
                Ok(answer) => Ok((answer, inquiry.counts, inquiry.group().cloned())),
                Err(index::Error::WouldWait) => Err(None),
                Err(error) => {
                    drop(live.catch_up());
                    Err(Some(Failure::unready(error.to_string())))
                }
            }
        };
        let mut outcome = put(&self.client, target, Wait::Forbidden);
        if matches!(outcome, Err(None)) {
            let (client, target) = (self.client.clone(), target.clone().into_owned());
            drop(outcome);
            outcome =
                tokio::task::spawn_blocking(move || put(&client, &target, Wait::Allowed)).await.unwrap_or(Err(None));
        }
        let answer;
        (answer, self.counts, self.group) = outcome
            .map_err(|failure| failure.unwrap_or_else(|| Failure::unready("the index cannot be read".into())))?;
        Ok(answer)
    }

    pub fn has_waiver(&self) -> bool {
        self.waived.is_some()
    }

    pub fn record(&self, method: &str, target: Option<&Target>, status: u16, refusal: Option<&Refusal>) {
        let (outcome, denial, error) = match (refusal, &self.waived) {
            (Some(Refusal::Denied(denial)), _) => (Outcome::Block, Some(denial), ""),
            (Some(Refusal::Failed(failure)), None) => (Outcome::Error, None, &*failure.cause),
            (Some(Refusal::Failed(failure)), Some(waived)) => (Outcome::WouldBlock, Some(waived), &*failure.cause),
            (None, Some(waived)) => (Outcome::WouldBlock, Some(waived), ""),
            (None, None) => (Outcome::Allow, None, ""),
        };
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
