//! Who gets a place when places are short, and whose connections make way. An HTTP/2 stream counts as a
//! connection, since it may need one to its origin.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::shares::Holdings;
use crate::config::Limits;

/// A client with fewer places never loses one that is in use.
pub const MIN_HEAVY_PLACES: usize = 16;
/// Light clients may pass the limit by this much while a heavy one's connections are being ended.
const MAX_OVERDRAFT: usize = 16;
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

impl Eviction {
    /// Of a few of `held` connections.
    pub fn among(held: usize, client: Option<IpAddr>, reach: Reach) -> Self {
        Self { client, reach, count: held.div_ceil(EVICTED_ONE_IN) }
    }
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
        may_evict: bool,
    ) -> (Result<ConnectionPermit, Shortage>, Option<Eviction>) {
        let mut state = self.state.lock();
        let (own, capacity) = (state.places.of(client), limits.connections.min(self.affordable));
        if own >= limits.connections_per_client {
            return (Err(Shortage::ClientConnections), Some(state.eviction(Some(client), Reach::Idle)));
        }
        if state.places.total >= capacity && !may_evict {
            return (Err(Shortage::Connections), None);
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

    fn eviction(&self, client: Option<IpAddr>, reach: Reach) -> Eviction {
        let held = client.map_or(self.places.total, |client| self.places.of(client));
        Eviction::among(held, client, reach)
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
        let admit = |client, may_evict| admission.admit(client, &Limits::default(), may_evict);
        let _held: Vec<_> = (0..64).map(|_| admit(heavy, true).0.unwrap()).collect();
        let of_heavy = |reach| Some(Eviction { client: Some(heavy), reach, count: 2 });

        let (place, eviction) = admit(heavy, true);
        assert_eq!((place.err(), eviction), (Some(Shortage::Connections), of_heavy(Reach::Quiet)));
        let (place, eviction) = admit(light, true);
        assert_eq!((place.err(), eviction), (None, of_heavy(Reach::Any)));

        let (place, eviction) = admit(light, false);
        assert_eq!((place.err(), eviction), (Some(Shortage::Connections), None));
    }
}
