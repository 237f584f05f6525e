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
        let mut batch = Vec::new();
        loop {
            let mut queue = self.queue.lock();
            self.changed.wait_while(&mut queue, |queue| queue.waiting.is_empty() && queue.next_output.is_none());
            output = queue.next_output.take().unwrap_or(output);
            std::mem::swap(&mut batch, &mut queue.waiting);
            queue.is_writing = true;
            drop(queue);
            let is_lost = output.write_all(&batch).and_then(|()| output.flush()).is_err();
            queue = self.queue.lock();
            queue.is_writing = false;
            queue.dropped += if is_lost { memchr::memchr_iter(b'\n', &batch).count() as u64 } else { 0 };
            drop(queue);
            self.changed.notify_all();
            batch.clear();
            batch.shrink_to(512 << 10);
            std::thread::sleep(REST);
        }
    }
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
