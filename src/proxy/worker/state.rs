use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::collections::HashMap;
use std::future::poll_fn;
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::Duration;

use slab::Slab;

use super::activity::Activity;
use super::intake::Intake;
use super::shared::Shared;
use crate::live::Live;
use crate::observe::Recorder;
use crate::proxy::limits::{Eviction, MIN_HEAVY_PLACES, Pressure, Reach};

/// Memory is measured each time that this many connections or buffers may have been added.
const GROWTHS_PER_MEASURE: u32 = 64;

/// So many connections on one worker.
const CROWD: usize = 256;

pub struct Worker {
    pub shared: &'static Shared,
    pub live: &'static Live,
    pub recorder: &'static Recorder,
    pub number: usize,
    pub intake: Intake,
    pub(super) activities: RefCell<Slab<Rc<Activity>>>,
    /// Rises whenever a verdict may have changed.
    rules_generation: Cell<u64>,
    next_id: Cell<u64>,
    growths: Cell<u32>,
}

impl Worker {
    pub fn new(shared: &'static Shared, number: usize) -> Self {
        Self {
            shared,
            live: shared.live,
            recorder: &shared.live.observer.recorders[number],
            number,
            intake: Intake::default(),
            activities: RefCell::default(),
            rules_generation: Cell::new(0),
            // A random start keeps ids apart across workers and restarts.
            next_id: Cell::new(fastrand::u64(..)),
            growths: Cell::new(0),
        }
    }

    #[inline]
    pub fn is_crowded(&self) -> bool {
        self.recorder.connections.load(Relaxed) > CROWD
    }

    /// For the access log.
    #[inline]
    pub fn new_id(&self) -> u64 {
        self.next_id.replace(self.next_id.get().wrapping_add(1))
    }

    #[inline]
    pub fn rules_generation(&self) -> u64 {
        self.rules_generation.get()
    }

    /// Only for a supervised task, which is woken on each change.
    pub fn rules_changed_since(&self, generation: u64) -> impl Future<Output = ()> {
        poll_fn(move |_| if self.rules_generation() == generation { Poll::Pending } else { Poll::Ready(()) })
    }

    pub fn note_rules_changed(&self) {
        self.rules_generation.set(self.rules_generation.get() + 1);
        self.wake_all();
    }

    pub fn wake_all(&self) {
        for (_, activity) in self.activities.borrow().iter() {
            activity.wake();
        }
    }

    /// A flood can take memory faster than any timer would see.
    #[inline]
    pub fn note_growth(&self) {
        self.growths.set((self.growths.get() + 1) % GROWTHS_PER_MEASURE);
        if self.growths.get() == 0 {
            self.relieve_memory();
        }
    }

    /// Idle tunnels cost next to nothing, so the client at fault is the one with the most that hold buffers.
    pub fn relieve_memory(&self) {
        let reach = match self.shared.measure_memory() {
            Pressure::Normal => return,
            Pressure::High => Reach::Idle,
            Pressure::Critical => Reach::Buffered,
        };
        let mut buffered = HashMap::<IpAddr, usize>::new();
        for (_, activity) in self.activities.borrow().iter().filter(|(_, activity)| activity.is_within(Reach::Buffered))
        {
            *buffered.entry(activity.peer.address).or_default() += 1;
        }
        // The other workers have about as many.
        let workers = self.shared.mailboxes.len();
        let total = buffered.values().sum::<usize>() * workers;
        let heaviest = buffered.into_iter().map(|(client, held)| (held * workers, client)).max();
        match heaviest.filter(|(held, _)| *held >= MIN_HEAVY_PLACES.max(2 * workers)) {
            Some((held, client)) => {
                self.shared.memory.blame(client);
                self.evict(Eviction::among(held, Some(client), reach));
            }
            None => self.evict(Eviction::among(total, None, reach)),
        }
    }

    /// Counts `period` as passed for every connection.
    pub fn tick(&self, period: Duration) {
        let (snapshot, is_draining) = (self.live.snapshot(), self.shared.is_draining());
        let mut activities = self.activities.borrow_mut();
        for (_, activity) in activities.iter() {
            activity.tick(period, &snapshot.settings().timeouts, is_draining);
        }
        if activities.len() < activities.capacity() / 4 {
            activities.shrink_to_fit();
        }
    }

    /// Carries out this worker's part of an eviction.
    pub fn evict(&self, eviction: Eviction) {
        let activities = self.activities.borrow();
        let mut candidates: Vec<_> = activities
            .iter()
            .map(|(_, activity)| activity)
            .filter(|activity| eviction.client.is_none_or(|client| client == activity.peer.address))
            .filter(|activity| activity.is_within(eviction.reach))
            .collect();
        let count = eviction.count.div_ceil(self.shared.mailboxes.len());
        if count < candidates.len() {
            candidates.select_nth_unstable_by_key(count, |activity| {
                Reverse((activity.quiet(), activity.backpressure.is_blocked(), activity.is_awaiting_request()))
            });
        }
        for activity in candidates.into_iter().take(count) {
            activity.evict();
        }
    }
}
