//! Lets a body's next piece pass only under the rules of that moment.

use std::net::IpAddr;
use std::pin::Pin;
use std::task::{Context, Poll};

use super::watch::{Cut, PolicyWatch};
use crate::proxy::error::{FailureKind, Refusal};

type Judging = Pin<Box<dyn Future<Output = (Box<PolicyWatch>, Result<(), Cut>)>>>;

pub struct TransferWatch(State);

enum State {
    Passing(Box<PolicyWatch>),
    Judging(Judging),
    Cut(Box<PolicyWatch>, Cut),
    /// It was cut, and its owner has taken on the record.
    Reported,
}

#[derive(Debug, thiserror::Error)]
#[error("a change of rules has ended the transfer")]
pub struct Ended;

impl TransferWatch {
    pub fn new(watch: PolicyWatch) -> Self {
        Self(State::Passing(Box::new(watch)))
    }

    /// `address` is where the transfer goes, once that is known.
    pub fn poll_allowed(&mut self, cx: &mut Context, address: Option<IpAddr>) -> Poll<Result<(), Ended>> {
        loop {
            self.0 = match &mut self.0 {
                State::Passing(watch) if !watch.is_out_of_date() => return Poll::Ready(Ok(())),
                State::Passing(watch) => {
                    let mut watch = watch.clone();
                    watch.address = address;
                    State::Judging(Box::pin(async move {
                        let outcome = watch.judge_again().await;
                        (watch, outcome)
                    }))
                }
                State::Judging(judging) => match std::task::ready!(judging.as_mut().poll(cx)) {
                    (watch, Ok(())) => State::Passing(watch),
                    (watch, Err(cut)) => State::Cut(watch, cut),
                },
                State::Cut(..) | State::Reported => return Poll::Ready(Err(Ended)),
            };
        }
    }

    /// Why it was cut, if it was. The caller must then record that.
    pub fn take_refusal(&mut self) -> Option<Refusal> {
        let refusal = match &self.0 {
            State::Cut(_, Cut::Refused { refusal, .. }) => refusal.clone(),
            State::Cut(_, Cut::Reopen) => FailureKind::Unready.because(Ended.to_string()).into(),
            _ => return None,
        };
        self.0 = State::Reported;
        Some(refusal)
    }
}

impl Drop for TransferWatch {
    fn drop(&mut self) {
        if let State::Cut(watch, cut) = &self.0 {
            watch.record_cut(cut);
        }
    }
}
