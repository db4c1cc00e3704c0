//! Where the bytes come from.

use std::io::{self, Read};

use crate::Counts;

/// Reads until `buffer` is full or the source ends, and returns how much it read.
pub(crate) fn read_full(source: &mut dyn Read, buffer: &mut [u8]) -> io::Result<usize> {
    let mut len = 0;
    while len < buffer.len() {
        match source.read(&mut buffer[len..]) {
            Ok(0) => break,
            Ok(more) => len += more,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(len)
}

/// The same 256 MiB of random bytes every time.
pub(crate) fn generated() -> impl Read {
    struct Random(fastrand::Rng);
    impl Read for Random {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            self.0.fill(buffer);
            Ok(buffer.len())
        }
    }
    Random(fastrand::Rng::with_seed(1)).take(256 << 20)
}

/// Counts the bytes that are read through it: the direct count that the pipeline is checked against.
pub(crate) struct Counted<R> {
    pub(crate) source: R,
    pub(crate) counts: Counts,
}

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.source.read(buffer)?;
        buffer[..len].iter().for_each(|&byte| self.counts[usize::from(byte)] += 1);
        Ok(len)
    }
}
