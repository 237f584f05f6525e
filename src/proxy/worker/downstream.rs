use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;

use super::activity::{Activity, Peer};
use super::state::Worker;

/// The client's side of a connection or of an HTTP/2 stream, as every stage sees it.
#[derive(Clone)]
pub struct Downstream {
    pub worker: &'static Worker,
    pub activity: Rc<Activity>,
}

impl Downstream {
    pub fn new(worker: &'static Worker, peer: Peer) -> Self {
        Self { worker, activity: Activity::new(peer, None) }
    }

    #[inline]
    pub fn peer(&self) -> Peer {
        self.activity.peer
    }

    #[inline]
    pub fn count_received(&self, bytes: usize) {
        self.activity.bytes_up.set(self.activity.bytes_up.get() + bytes as u64);
        self.worker.recorder.bytes_from_clients.fetch_add(bytes as u64, Relaxed);
    }

    #[inline]
    pub fn count_sent(&self, bytes: usize) {
        self.activity.bytes_down.set(self.activity.bytes_down.get() + bytes as u64);
        self.worker.recorder.bytes_to_clients.fetch_add(bytes as u64, Relaxed);
    }

    #[inline]
    fn must_wait_for_turn(&self) -> bool {
        self.worker.is_crowded() && self.activity.is_awaiting_request() && !self.worker.intake.admits(&self.activity)
    }

    /// Runs `work` as a task under the worker's eye, which times it, wakes it when rules change, and may drop it.
    /// It comes as a closure, since a future that is passed in would be stored twice.
    pub fn spawn_supervised<F: Future<Output = ()> + 'static>(self, work: impl FnOnce(Self) -> F + 'static) {
        let key = self.worker.activities.borrow_mut().insert(self.activity.clone());
        self.worker.note_growth();
        let this = scopeguard::guard(self, move |this| {
            this.activity.signals.abort.set(true);
            this.worker.activities.borrow_mut().remove(key);
        });
        tokio::task::spawn_local(async move {
            let mut work = pin!(work(this.clone()));
            poll_fn(|cx| {
                this.activity.waker.get_or_init(|| cx.waker().clone());
                if this.activity.signals.abort.get() {
                    return Poll::Ready(());
                }
                if this.must_wait_for_turn() { Poll::Pending } else { work.as_mut().poll(cx) }
            })
            .await;
        });
    }
}
