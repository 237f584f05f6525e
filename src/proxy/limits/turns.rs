use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::{Mutex as Queue, OwnedMutexGuard};

/// Work that is done one piece at a time, with clients taking turns.
#[derive(Default)]
pub struct Turns {
    /// Each client has at most one place in this queue. Its other work waits in its own.
    shared: Arc<Queue<()>>,
    by_client: Mutex<HashMap<IpAddr, Weak<Queue<()>>>>,
}

impl Turns {
    /// Waits until this client's earlier work is done.
    pub async fn among_own(&self, client: IpAddr) -> OwnedMutexGuard<()> {
        self.queue_of(client).lock_owned().await
    }

    /// Waits for the other clients. Only the holder of a client's own turn may join them.
    pub async fn among_all(&self, _own_turn: &OwnedMutexGuard<()>) -> OwnedMutexGuard<()> {
        self.shared.clone().lock_owned().await
    }

    fn queue_of(&self, client: IpAddr) -> Arc<Queue<()>> {
        let mut by_client = self.by_client.lock();
        if let Some(queue) = by_client.get(&client).and_then(Weak::upgrade) {
            return queue;
        }
        if by_client.len() == by_client.capacity() {
            by_client.retain(|_, queue| queue.strong_count() > 0);
        }
        let queue = Arc::default();
        by_client.insert(client, Arc::downgrade(&queue));
        queue
    }
}
