//! A log that never makes its writers wait. If its reader stalls, lines are dropped and counted.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

const MAX_WAITING_BYTES: usize = 4 << 20;
/// Under load this gathers many lines into one write.
const REST: Duration = Duration::from_millis(10);

type Output = Box<dyn Write + Send>;

#[derive(Default)]
pub struct Sink {
    queue: Mutex<Queue>,
    changed: Condvar,
}

#[derive(Default)]
struct Queue {
    waiting: Vec<u8>,
    is_writing: bool,
    next_output: Option<Output>,
    dropped: u64,
}

impl Sink {
    pub fn start(name: &str, output: Output) -> io::Result<Arc<Self>> {
        let sink = Arc::new(Self::default());
        let own = sink.clone();
        std::thread::Builder::new().name(name.into()).spawn(move || own.write_forever(output))?;
        Ok(sink)
    }

    /// `write` adds one whole line.
    pub fn append(&self, write: impl FnOnce(&mut Vec<u8>) -> io::Result<()>) {
        let mut queue = self.queue.lock();
        if queue.waiting.len() >= MAX_WAITING_BYTES || write(&mut queue.waiting).is_err() {
            queue.dropped += 1;
        }
        self.changed.notify_all();
    }

    pub fn redirect(&self, output: Output) {
        self.queue.lock().next_output = Some(output);
        self.changed.notify_all();
    }

    pub fn dropped(&self) -> u64 {
        self.queue.lock().dropped
    }

    /// Gives the lines so far a second to get out.
    pub fn settle(&self) {
        let deadline = Instant::now() + Duration::from_secs(1);
        self.changed.wait_while_until(
            &mut self.queue.lock(),
            |queue| queue.is_writing || !queue.waiting.is_empty(),
            deadline,
        );
    }

    fn write_forever(&self, mut output: Output) {
        let (mut batch, mut torn) = (Vec::new(), Vec::new());
        loop {
            let mut queue = self.queue.lock();
            self.changed.wait_while(&mut queue, |queue| queue.waiting.is_empty() && queue.next_output.is_none());
            if let Some(next) = queue.next_output.take() {
                drop(queue);
                // The next may be the same file, and must begin on a line of its own.
                write_lines(&mut output, &[], &mut torn);
                if !torn.is_empty() {
                    torn = b"\n".into();
                }
                output = next;
                queue = self.queue.lock();
            }
            std::mem::swap(&mut batch, &mut queue.waiting);
            queue.is_writing = true;
            drop(queue);
            let lost = write_lines(&mut output, &batch, &mut torn);
            queue = self.queue.lock();
            queue.is_writing = false;
            queue.dropped += lost as u64;
            drop(queue);
            self.changed.notify_all();
            batch.clear();
            batch.shrink_to(512 << 10);
            std::thread::sleep(REST);
        }
    }
}

/// Returns how many lines were lost. A line that a full disk has cut short is finished first, once there is room:
/// `torn` holds its rest.
fn write_lines(output: &mut dyn Write, lines: &[u8], torn: &mut Vec<u8>) -> usize {
    torn.drain(..write_some(output, torn));
    let written = if torn.is_empty() { write_some(output, lines) } else { 0 };
    let (done, mut rest) = lines.split_at(written);
    if done.last().is_some_and(|&byte| byte != b'\n') {
        let end = memchr::memchr(b'\n', rest).map_or(rest.len(), |at| at + 1);
        torn.extend_from_slice(&rest[..end]);
        rest = &rest[end..];
    }
    let _ = output.flush();
    memchr::memchr_iter(b'\n', rest).count()
}

/// Returns how much was written before the first error.
fn write_some(output: &mut dyn Write, bytes: &[u8]) -> usize {
    let mut written = 0;
    while written < bytes.len() {
        match output.write(&bytes[written..]) {
            Ok(length @ 1..) => written += length,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Ok(0) | Err(_) => break,
        }
    }
    written
}

/// Each call to `write` must be one whole line.
impl Write for &Sink {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.append(|waiting| waiting.write_all(line));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_that_a_full_disk_tore_is_finished_before_the_next() {
        let (mut disk, mut torn) = ([0; 14], Vec::new());
        let (before, after) = disk.split_at_mut(6);
        assert_eq!(write_lines(&mut &mut *before, b"one\ntwo\nlost\n", &mut torn), 1);
        assert_eq!(write_lines(&mut &mut [][..], b"lost\nlost\n", &mut torn), 2);
        assert_eq!(write_lines(&mut &mut *after, b"three\n", &mut torn), 0);
        assert_eq!(&disk, b"one\ntwo\nthree\n");
    }
}
