//! What a worker does besides serving connections: it takes orders, keeps time, and passes on changes of rules.

use std::time::{Duration, Instant};

use tokio::net::TcpStream;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::{JoinHandle, spawn_local};

use super::accept::Listener;
use super::limits::Eviction;
use super::upstream::pool;
use super::worker::{Order, Worker};
use super::{accept, connection};
use crate::os::memory::release_heap_end;

const MAX_TICK: Duration = Duration::from_secs(1);
/// An eviction reads every connection's state, so those that are ordered within this time are done together.
const EVICTION_INTERVAL: Duration = Duration::from_millis(20);

pub async fn run(worker: &'static Worker, listeners: Vec<Listener>, mut orders: UnboundedReceiver<Order>) {
    let acceptors: Vec<_> =
        listeners.into_iter().map(|listener| spawn_local(accept::accept_forever(worker, listener))).collect();
    spawn_local(keep_time(worker));
    spawn_local(worker.intake.run());
    let mut changes = worker.live.changes();
    let (mut evictions, mut next_eviction) = (Vec::<Eviction>::new(), tokio::time::Instant::now());
    loop {
        let order = tokio::select! {
            order = orders.recv() => order,
            Ok(()) = changes.changed() => {
                worker.note_rules_changed();
                continue;
            }
            () = tokio::time::sleep_until(next_eviction), if !evictions.is_empty() => {
                for eviction in evictions.drain(..) {
                    worker.evict(eviction);
                }
                next_eviction = tokio::time::Instant::now() + EVICTION_INTERVAL;
                continue;
            }
        };
        match order {
            Some(Order::Serve(socket, arrival, permit)) => {
                if let Ok(socket) = TcpStream::from_std(socket) {
                    connection::spawn(worker, socket, *arrival, permit);
                }
            }
            Some(Order::Evict(eviction)) => {
                evictions.retain(|other| (other.client, other.reach) != (eviction.client, eviction.reach));
                evictions.push(eviction);
            }
            Some(Order::RelieveMemory) => worker.relieve_memory(),
            Some(Order::ClosePool) => pool::clear(),
            Some(Order::Drain) => {
                acceptors.iter().for_each(JoinHandle::abort);
                worker.wake_all();
            }
            Some(Order::Stop) | None => return,
        }
    }
}

async fn keep_time(worker: &'static Worker) {
    let mut last_sweep = Instant::now();
    loop {
        let period = {
            let snapshot = worker.live.snapshot();
            let timeouts = &snapshot.settings().timeouts;
            MAX_TICK.min(timeouts.head.min(timeouts.stall).min(timeouts.tunnel_idle) / 4)
        };
        tokio::time::sleep(period).await;
        worker.tick(period);
        if last_sweep.elapsed() >= MAX_TICK {
            last_sweep = Instant::now();
            pool::sweep();
            release_heap_end();
        }
    }
}
