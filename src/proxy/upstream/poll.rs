use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

/// Polls something that only this task's own work can make ready. Giving it the task's waker
/// would cost a second run of the task for each request.
#[inline]
pub fn without_waking<T>(poll: impl FnMut(&mut Context) -> Poll<T>) -> Poll<T> {
    // tokio's budget would otherwise answer "pending" and wake nobody.
    pin!(tokio::task::coop::unconstrained(poll_fn(poll))).poll(&mut Context::from_waker(Waker::noop()))
}
