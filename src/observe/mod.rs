//! One record for each request becomes a log line, counts and recent history.

mod destinations;
mod entry;
mod history;
pub mod metrics;
mod record;
mod sink;
mod tally;
mod text;
mod throttle;

use std::fs::File;
use std::io::{IsTerminal, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::SystemTime;

use anyhow::{Context, Result};
pub use destinations::{Destinations, Visits};
pub use entry::Entry;
pub use history::Ranking;
use history::{History, Ring};
use parking_lot::Mutex;
pub use record::{Closing, Outcome, Record, Traffic};
pub use sink::Sink;
pub use tally::Tally;
pub use text::{count, printable};
pub use throttle::Throttle;

use crate::config::{Access, Settings};

/// bloomgate refused these as surely as it does a listed site, so they are logged with the blocks.
const BAD_REQUEST_STATUSES: [u16; 2] = [400, 431];

/// Every worker's records together.
pub struct Observer {
    pub recorders: Vec<Recorder>,
    pub access_log: Arc<Sink>,
    pub started: SystemTime,
    pub messages: Messages,
}

/// The kinds of message that clients and administrators can cause.
#[derive(Default)]
pub struct Messages {
    pub pauses: Throttle,
    pub own_rules: Throttle,
    pub passwords: Throttle,
    pub parent: Throttle,
    pub certificates: Throttle,
    pub overload: Throttle,
    pub listeners: Throttle,
}

/// One worker's records. Only readers ever contend with it.
#[repr(align(128))]
pub struct Recorder {
    state: Mutex<State>,
    access_log: Arc<Sink>,
    pub connections: AtomicUsize,
    pub tunnels: AtomicUsize,
    pub refused_connections: AtomicU64,
    pub bytes_from_clients: AtomicU64,
    pub bytes_to_clients: AtomicU64,
}

#[derive(Default)]
struct State {
    tally: Tally,
    history: History,
    access: Access,
    shows_queries: bool,
    is_text: bool,
    destinations: Option<Arc<Mutex<Destinations>>>,
}

impl Observer {
    pub fn new(workers: usize) -> Result<Self> {
        let access_log = Sink::start("access-log", Box::new(std::io::stdout()))?;
        let recorder = |_| Recorder {
            state: Mutex::default(),
            access_log: access_log.clone(),
            connections: 0.into(),
            tunnels: 0.into(),
            refused_connections: 0.into(),
            bytes_from_clients: 0.into(),
            bytes_to_clients: 0.into(),
        };
        Ok(Self {
            recorders: (0..workers).map(recorder).collect(),
            access_log,
            started: SystemTime::now(),
            messages: Messages::default(),
        })
    }

    /// Opens the log file afresh, so that it can be rotated. On an error nothing changes.
    pub fn configure(&self, settings: &Settings) -> Result<()> {
        let log = &settings.log;
        self.access_log.redirect(Self::open_log(settings)?);
        for mut state in self.states() {
            (state.access, state.shows_queries) = (log.access, log.queries);
            state.is_text = log.file.is_none() && std::io::stdout().is_terminal();
            state.history.resize(settings.admin.history);
        }
        Ok(())
    }

    pub fn open_log(settings: &Settings) -> Result<Box<dyn Write + Send>> {
        let Some(path) = settings.log.file.as_ref().filter(|_| settings.log.access != Access::Off) else {
            return Ok(Box::new(std::io::stdout()));
        };
        let file = File::options().create(true).append(true).mode(0o640).open(path);
        Ok(Box::new(file.with_context(|| format!("cannot open the access log {}", path.display()))?))
    }

    /// From now on, every record is summed up by its destination too.
    pub fn collect_destinations(&self) -> Arc<Mutex<Destinations>> {
        let destinations = Arc::<Mutex<Destinations>>::default();
        for mut state in self.states() {
            state.destinations = Some(destinations.clone());
        }
        destinations
    }

    pub fn tally(&self) -> Tally {
        self.states().fold(Tally::default(), |sum, state| sum.plus(&state.tally))
    }

    /// The newest first.
    pub fn recent(&self, only_blocks: bool, containing: &str, limit: usize) -> Vec<Entry> {
        let (wanted, mut entries) = (containing.to_lowercase(), Vec::new());
        let rings = if only_blocks { &[Ring::Blocks][..] } else { &[Ring::Blocks, Ring::Others] };
        for recorder in &self.recorders {
            for &ring in rings {
                // A page at a time, and searched with no lock held, so that requests hardly wait.
                let (mut before, mut found) = (u64::MAX, Vec::new());
                while found.len() < limit && before > 0 {
                    let page;
                    (page, before) = recorder.state.lock().history.page(ring, before);
                    found.extend(page.into_iter().filter(|entry| history::mentions(entry, &wanted)));
                }
                entries.append(&mut found);
            }
        }
        entries.sort_by_key(|entry| std::cmp::Reverse(entry.time));
        entries.truncate(limit);
        entries
    }

    /// The most blocked hosts, and the most blocked clients.
    pub fn most_blocked(&self) -> (Ranking<String>, Ranking<std::net::IpAddr>) {
        let (mut hosts, mut clients) = (Ranking::default(), Ranking::default());
        for state in self.states() {
            hosts.absorb(&state.history.hosts);
            clients.absorb(&state.history.clients);
        }
        (hosts, clients)
    }

    fn states(&self) -> impl Iterator<Item = parking_lot::MutexGuard<'_, State>> {
        self.recorders.iter().map(|recorder| recorder.state.lock())
    }
}

impl Recorder {
    pub fn record(&self, record: &Record) {
        let now = SystemTime::now();
        let State { tally, history, access, shows_queries, is_text, destinations } = &mut *self.state.lock();
        tally.count(record, now);
        if let Some(destinations) = destinations {
            destinations.lock().count(record);
        }
        let is_bad_request = record.outcome == Outcome::Error && BAD_REQUEST_STATUSES.contains(&record.status);
        let is_logged = match access {
            Access::Off => false,
            Access::Blocked => record.denial.is_some() || is_bad_request,
            Access::All => true,
        };
        if is_logged || history.is_on() {
            let entry = history.next_entry(record);
            entry.describe(record, now, *shows_queries);
            if is_logged {
                self.log(entry, *is_text);
            }
        }
    }

    pub fn record_close(&self, closing: &Closing) {
        let state = self.state.lock();
        if state.access == Access::All {
            self.log(&Entry::of_closing(closing, state.shows_queries), state.is_text);
        }
    }

    fn log(&self, entry: &Entry, is_text: bool) {
        self.access_log.append(|line| if is_text { writeln!(line, "{entry}") } else { entry.write_json(line) });
    }
}
