//! In a crowd, requests that are under way go before new ones.
//!
//! Taken in the order of their arrival, a thousand requests would each begin before any ended. Every one would need
//! its own connection to the origin, and its state would have left the processor's cache by the time of its answer.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Poll, Waker};

use super::activity::{Activity, Turn};

/// How many requests may begin between two looks at the sockets.
const BATCH: usize = 16;

#[derive(Default)]
pub struct Intake {
    waiting: RefCell<VecDeque<Rc<Activity>>>,
    runner: Cell<Option<Waker>>,
}

impl Intake {
    /// Whether the connection may read its next request now. If not, it is woken when it may.
    #[inline]
    pub(super) fn admits(&self, activity: &Rc<Activity>) -> bool {
        match activity.turn.get() {
            Turn::Granted => {
                activity.turn.set(Turn::Unasked);
                return true;
            }
            Turn::Queued => {}
            Turn::Unasked => {
                activity.turn.set(Turn::Queued);
                self.waiting.borrow_mut().push_back(activity.clone());
                if let Some(runner) = self.runner.take() {
                    runner.wake();
                }
            }
        }
        false
    }

    pub async fn run(&self) {
        loop {
            poll_fn(|cx| {
                if !self.waiting.borrow().is_empty() {
                    return Poll::Ready(());
                }
                self.runner.set(Some(cx.waker().clone()));
                Poll::Pending
            })
            .await;
            self.release_batch();
            // This returns only after the sockets have been looked at.
            tokio::task::yield_now().await;
        }
    }

    fn release_batch(&self) {
        let mut waiting = self.waiting.borrow_mut();
        let count = waiting.len().min(BATCH);
        for activity in waiting.drain(..count) {
            activity.turn.set(Turn::Granted);
            activity.wake();
        }
    }
}
