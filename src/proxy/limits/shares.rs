use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::net::IpAddr;

use parking_lot::Mutex;

/// How much of something is held, in all and by each client.
#[derive(Default)]
pub(super) struct Holdings {
    pub total: usize,
    by_client: HashMap<IpAddr, usize>,
}

impl Holdings {
    pub fn of(&self, client: IpAddr) -> usize {
        self.by_client.get(&client).copied().unwrap_or(0)
    }

    pub fn heaviest(&self) -> Option<IpAddr> {
        self.by_client.iter().max_by_key(|(_, held)| **held).map(|(client, _)| *client)
    }

    pub fn add(&mut self, client: IpAddr) {
        self.total += 1;
        *self.by_client.entry(client).or_default() += 1;
    }

    pub fn remove(&mut self, client: IpAddr) {
        self.total -= 1;
        if let Entry::Occupied(mut held) = self.by_client.entry(client) {
            *held.get_mut() -= 1;
            if *held.get() == 0 {
                held.remove();
            }
        }
    }
}

/// A fixed number of places. A client may hold no more than it leaves free, so some are left for a newcomer.
pub struct Shares {
    capacity: usize,
    holdings: Mutex<Holdings>,
}

pub struct Share {
    shares: &'static Shares,
    client: IpAddr,
}

impl Shares {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, holdings: Mutex::default() }
    }

    pub fn try_acquire(&'static self, client: IpAddr) -> Option<Share> {
        let mut holdings = self.holdings.lock();
        if holdings.of(client) >= self.capacity - holdings.total {
            return None;
        }
        holdings.add(client);
        Some(Share { shares: self, client })
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.shares.holdings.lock().remove(self.client);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn greedy_clients_leave_room_for_the_next() {
        let shares: &Shares = Box::leak(Box::new(Shares::new(64)));
        let take_all = |n| Vec::from_iter(std::iter::from_fn(|| shares.try_acquire([10, 0, 0, n].into())));
        let held = [1, 2, 3, 4].map(take_all);
        assert_eq!(held.each_ref().map(Vec::len), [32, 16, 8, 4]);
        drop(held);
        assert_eq!(take_all(4).len(), 32);
    }
}
