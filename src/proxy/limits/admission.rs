//! Who gets a place when places are short, and whose connections make way. An HTTP/2 stream counts as a
//! connection, since it may need one to its origin.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::memory::Pressure;
use super::shares::Holdings;
use crate::config::Limits;

/// A client with fewer places never loses one that is in use.
const MIN_HEAVY_PLACES: usize = 16;
/// Light clients may pass the limit by this much while a heavy one's connections are being ended.
const MAX_OVERDRAFT: usize = 8;
/// An eviction takes one in this many, so that the next few newcomers need none.
const EVICTED_ONE_IN: usize = 32;
/// Finding the heaviest client reads every client's count.
const HEAVIEST_LIFE: Duration = Duration::from_millis(100);

pub struct Admission {
    /// As many as there are descriptors for.
    affordable: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    places: Holdings,
    heaviest: Option<(IpAddr, Instant)>,
}

pub struct ConnectionPermit {
    admission: &'static Admission,
    client: IpAddr,
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Shortage {
    #[error("this client has reached `limits.connections_per_client`")]
    ClientConnections,
    #[error("`limits.connections` or the limit on open files has been reached")]
    Connections,
    #[error("`limits.memory` has nearly been reached")]
    Memory,
}

/// An order to end connections, the quietest first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Eviction {
    /// `None` means anyone's.
    pub client: Option<IpAddr>,
    pub reach: Reach,
    pub count: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reach {
    /// Those that have waited a while for a request.
    Idle,
    /// Also tunnels that have been silent for a while, and transfers that the client has stopped reading.
    Quiet,
    /// Any that holds buffers.
    Buffered,
    Any,
}

impl Admission {
    pub fn new(affordable: usize) -> Self {
        Self { affordable, state: Mutex::default() }
    }

    /// An eviction may come with either outcome.
    pub fn admit(
        &'static self,
        client: IpAddr,
        limits: &Limits,
        pressure: Pressure,
    ) -> (Result<ConnectionPermit, Shortage>, Option<Eviction>) {
        let mut state = self.state.lock();
        let (own, capacity) = (state.places.of(client), limits.connections.min(self.affordable));
        if own >= limits.connections_per_client {
            return (Err(Shortage::ClientConnections), Some(state.eviction(Some(client), Reach::Idle)));
        }
        if state.sheds(client, pressure) {
            return (Err(Shortage::Memory), None);
        }
        let mut eviction = None;
        if state.places.total >= capacity {
            let heavy = state.heavy_client();
            let is_light = heavy.is_some_and(|heavy| state.places.of(heavy) > 2 * (own + 1));
            let reach = match heavy {
                Some(_) if is_light => Reach::Any,
                Some(_) => Reach::Quiet,
                None => Reach::Idle,
            };
            eviction = Some(state.eviction(heavy, reach));
            if !is_light || state.places.total >= capacity + MAX_OVERDRAFT {
                return (Err(Shortage::Connections), eviction);
            }
        }
        state.places.add(client);
        (Ok(ConnectionPermit { admission: self, client }), eviction)
    }

    /// Whether this client is refused new work for want of memory.
    #[inline]
    pub fn sheds(&self, client: IpAddr, pressure: Pressure) -> bool {
        pressure != Pressure::Normal && self.state.lock().sheds(client, pressure)
    }

    pub fn eviction_for_memory(&self, pressure: Pressure) -> Eviction {
        let mut state = self.state.lock();
        let heavy = state.heavy_client();
        state.eviction(heavy, if pressure == Pressure::Critical { Reach::Buffered } else { Reach::Idle })
    }

    pub fn places_taken(&self) -> usize {
        self.state.lock().places.total
    }
}

impl State {
    /// The client with the most places, unless that is few.
    fn heavy_client(&mut self) -> Option<IpAddr> {
        if self.heaviest.is_none_or(|(_, found)| found.elapsed() > HEAVIEST_LIFE) {
            self.heaviest = self.places.heaviest().map(|client| (client, Instant::now()));
        }
        let (client, _) = self.heaviest?;
        (self.places.of(client) >= MIN_HEAVY_PLACES).then_some(client)
    }

    fn sheds(&mut self, client: IpAddr, pressure: Pressure) -> bool {
        match pressure {
            Pressure::Normal => false,
            Pressure::High => {
                self.heavy_client().is_some_and(|heavy| self.places.of(heavy) <= 2 * self.places.of(client))
            }
            Pressure::Critical => true,
        }
    }

    fn eviction(&self, client: Option<IpAddr>, reach: Reach) -> Eviction {
        let held = client.map_or(self.places.total, |client| self.places.of(client));
        Eviction { client, reach, count: held.div_ceil(EVICTED_ONE_IN) }
    }
}

impl Drop for ConnectionPermit {
    fn drop(&mut self) {
        self.admission.state.lock().places.remove(self.client);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shortage_falls_on_the_heavy_client() {
        let admission: &Admission = Box::leak(Box::new(Admission::new(64)));
        let (heavy, light) = (IpAddr::from([10, 0, 0, 1]), IpAddr::from([10, 0, 0, 2]));
        let admit = |client, pressure| admission.admit(client, &Limits::default(), pressure);
        let _held: Vec<_> = (0..64).map(|_| admit(heavy, Pressure::Normal).0.unwrap()).collect();
        let of_heavy = |reach| Some(Eviction { client: Some(heavy), reach, count: 2 });

        let (place, eviction) = admit(heavy, Pressure::Normal);
        assert_eq!((place.err(), eviction), (Some(Shortage::Connections), of_heavy(Reach::Quiet)));
        let (place, eviction) = admit(light, Pressure::Normal);
        assert_eq!((place.err(), eviction), (None, of_heavy(Reach::Any)));

        assert_eq!([heavy, light].map(|client| admission.sheds(client, Pressure::High)), [true, false]);
        assert_eq!(admit(light, Pressure::Critical).0.err(), Some(Shortage::Memory));
    }
}
