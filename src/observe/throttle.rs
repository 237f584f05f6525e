//! Keeps messages that others can cause from flooding the log.

use std::fmt::Display;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::printable;

/// This many messages pass at once, and after that one for each interval.
const BURST: u32 = 20;
const INTERVAL: Duration = Duration::from_secs(1);

/// One for each kind of message, so that a flood of one kind hides no other.
#[derive(Default)]
pub struct Throttle(Mutex<State>);

#[derive(Default)]
struct State {
    /// When the messages so far will have been paid for.
    paid_until: Option<Instant>,
    left_out: u64,
}

impl Throttle {
    pub fn info(&self, message: impl Display) {
        if let Some(line) = self.line(message, Instant::now()) {
            tracing::info!("{line}");
        }
    }

    pub fn warn(&self, message: impl Display) {
        if let Some(line) = self.line(message, Instant::now()) {
            tracing::warn!("{line}");
        }
    }

    fn line(&self, message: impl Display, now: Instant) -> Option<String> {
        let mut state = self.0.lock();
        let paid_until = state.paid_until.map_or(now, |time| time.max(now)) + INTERVAL;
        if paid_until > now + INTERVAL * BURST {
            state.left_out += 1;
            return None;
        }
        state.paid_until = Some(paid_until);
        let message = printable(&message.to_string()).into_owned();
        Some(match std::mem::take(&mut state.left_out) {
            0 => message,
            left_out => format!("{message} (and {left_out} more like this, not shown)"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_cut_to_a_burst_and_then_counted() {
        let (throttle, now) = (Throttle::default(), Instant::now());
        assert_eq!((0..100).filter_map(|_| throttle.line("a\nb", now)).count(), BURST as usize);
        assert_eq!(throttle.line("a\nb", now + INTERVAL).unwrap(), "a\\nb (and 80 more like this, not shown)");
        assert_eq!(throttle.line("a", now + INTERVAL), None);
    }
}
