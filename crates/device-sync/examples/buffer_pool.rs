//! A stream-ordered buffer pool: a buffer is given back as soon as its last use has been *queued*.
//!
//! It goes back with a marker, and its next user's stream waits for that. The host never waits, and
//! the wait is free if the marker has finished or is of the same stream.

use std::collections::VecDeque;
use std::sync::Arc;

use device_sync::{Marker, Result, Stream};
use parking_lot::Mutex;

/// Stands in for device memory.
type Buffer = Arc<Mutex<Vec<u32>>>;

struct Pool {
    free: VecDeque<(Buffer, Marker)>,
    allocated: usize,
    limit: usize,
}

impl Pool {
    /// A buffer that work queued on `stream` from now on may use.
    fn take(&mut self, stream: &Stream) -> Result<Buffer> {
        // Rather a new buffer than a stalled stream, while the limit allows.
        let ready = self.free.front().map_or(Ok(false), |(_, last_use)| last_use.query())?;
        if let Some((buffer, last_use)) =
            self.free.pop_front_if(|_| ready || self.allocated >= self.limit)
        {
            stream.wait(&last_use)?;
            return Ok(buffer);
        }
        self.allocated += 1;
        Ok(Arc::new(Mutex::new(vec![0; 1 << 16])))
    }

    /// Takes back a buffer whose last use is already queued on `stream`.
    fn give_back(&mut self, buffer: Buffer, stream: &Stream) -> Result<()> {
        self.free.push_back((buffer, stream.mark()?));
        Ok(())
    }
}

fn main() -> std::result::Result<(), Box<dyn std::error::Error>> {
    const JOBS: u32 = 200;
    let device = device_sync::default_device()?;
    let streams = (0..3).map(|_| Stream::new(device)).collect::<Result<Vec<_>>>()?;
    let mut pool = Pool { free: VecDeque::new(), allocated: 0, limit: 4 };

    for (job, stream) in (0..JOBS).zip(streams.iter().cycle()) {
        let buffer = pool.take(stream)?;
        let (written, read) = (Arc::clone(&buffer), Arc::clone(&buffer));
        stream.enqueue(move || written.lock().fill(job))?;
        // Fails the stream if another job has had the buffer in between.
        stream.enqueue(move || assert!(read.lock().iter().all(|&value| value == job)))?;
        pool.give_back(buffer, stream)?;
    }
    streams.iter().try_for_each(Stream::synchronize)?;
    println!(
        "{JOBS} jobs on {} streams of {device} shared {} buffers",
        streams.len(),
        pool.allocated
    );
    Ok(())
}
