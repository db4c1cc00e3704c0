//! Spreading a stream's slices over tracks, since Perfetto drops one that crosses another.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use device_sync_core::StreamId;

/// Perfetto also drops slices that are nested very deeply.
const DEEPEST: usize = 200;

pub(super) struct Slice {
    pub(super) stream: StreamId,
    pub(super) start: u64,
    pub(super) end: u64,
    /// It is 0 on the stream's own track.
    pub(super) lane: usize,
}

/// Slices that nest stay on their stream's track. Each of the rest takes a further one that is free.
pub(super) fn assign<'a>(slices: impl Iterator<Item = &'a mut Slice>) {
    let mut slices = Vec::from_iter(slices);
    slices.sort_by_key(|slice| (slice.stream, slice.start, Reverse(slice.end)));
    for slices in slices.chunk_by_mut(|a, b| a.stream == b.stream) {
        // The ends of the open slices on the stream's track, and of the last on each further one.
        let (mut open, mut further) = (Vec::new(), BinaryHeap::new());
        for slice in slices {
            while open.pop_if(|end| *end <= slice.start).is_some() {}
            // One of no length is a record or a wait, which crosses nothing.
            let nests = open.len() < DEEPEST && open.last().is_none_or(|&end| slice.end <= end);
            if nests || slice.start == slice.end {
                open.push(slice.end);
                continue;
            }
            slice.lane = match further.peek() {
                Some(&Reverse((end, lane))) if end <= slice.start => {
                    further.pop();
                    lane
                }
                _ => further.len() + 1,
            };
            further.push(Reverse((slice.end, slice.lane)));
        }
    }
}
