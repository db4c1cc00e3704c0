//! Two of the stages, ordered by hand and with a wait left out, for the race checker to find.
//!
//! The library's buffers cannot lose a wait, so this has memory of its own and declares each use.

use std::io::Read;
use std::sync::Arc;

use device_sync::{Device, Stream};
use device_sync_check::Checker;
use parking_lot::Mutex;

use crate::schedule::CHUNK;
use crate::source::read_full;
use crate::{Counts, Result};

pub(crate) fn run(device: Device, source: &mut dyn Read, checker: &Checker) -> Result<Counts> {
    let stream = |name| Stream::builder(device).name(name).build();
    let (upload, compute) = (stream("upload")?, stream("compute")?);
    let (chunk, total) = (Arc::new(Mutex::new(Vec::new())), Arc::new(Mutex::new([0; 256])));
    let declared = checker.buffer("chunk on the device");
    loop {
        let mut input = vec![0; CHUNK];
        let len = read_full(source, &mut input)?;
        if len == 0 {
            return Ok(*total.lock());
        }
        input.truncate(len);

        declared.write(&upload);
        let target = Arc::clone(&chunk);
        upload.enqueue(move || *target.lock() = input)?;

        // The mistake: `compute.wait_stream(&upload)` belongs here.
        declared.read(&compute);
        let (chunk, total) = (Arc::clone(&chunk), Arc::clone(&total));
        compute.enqueue(move || {
            let mut total = total.lock();
            chunk.lock().iter().for_each(|&byte| total[usize::from(byte)] += 1);
        })?;

        upload.synchronize()?;
        compute.synchronize()?;
    }
}
