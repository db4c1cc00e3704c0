//! Uses of buffers and tracked values, whose work the record of memory checks.

use std::fmt::Debug;
use std::ptr;

use device_sync::{BufferView, DeviceBuffer, HostBuffer, Result, Stream, StreamDataExt, Tracked};

use crate::ledger::{OnDrop, exactly_once, violation};
use crate::memory::{self, Bytes, Footprint, Home, Turn, Work};
use crate::model;

fn bytes_at(start: *const u32, len: usize) -> Bytes {
    start.expose_provenance()..start.addr() + len * size_of::<u32>()
}

fn bytes_of(view: &BufferView<'_, u32>) -> Result<Bytes> {
    Ok(bytes_at(view.as_ptr()?, view.len()))
}

/// Queues a kernel that sets each element of `to` to one more than that of `from`.
#[track_caller]
pub(crate) fn add_one(
    stream: &Stream,
    from: &DeviceBuffer<u32>,
    to: &mut DeviceBuffer<u32>,
) -> Result<()> {
    stream.access((from, to)).launch(|(from, to)| {
        let (len, from, to) = (from.len().min(to.len()), bytes_of(&from)?, bytes_of(&to)?);
        let footprint = Footprint { reads: vec![from.clone()], writes: vec![to.clone()] };
        let effect = move || {
            let [from, to] = [from.start, to.start].map(ptr::with_exposed_provenance_mut::<u32>);
            // SAFETY: both are aligned, and these elements are in the footprint.
            (0..len).for_each(|at| unsafe { *to.add(at) = *from.add(at) + 1 });
        };
        model::queue(stream, Work::new(footprint, effect))
    })?
}

/// Queues host work that doubles each element of a model's host buffer.
#[track_caller]
pub(crate) fn double(stream: &Stream, buffer: &mut HostBuffer<u32>) -> Result<()> {
    let turn = Turn::next();
    stream.access(buffer).run(move |elements| {
        let writes = vec![bytes_at(elements.as_ptr(), elements.len())];
        turn.touch(&Footprint { writes, ..Footprint::default() });
        elements.iter_mut().for_each(|it| *it *= 2);
    })
}

/// Sets each element of a model's host buffer, from this thread.
pub(crate) fn overwrite(buffer: &mut HostBuffer<u32>, value: u32) -> Result<()> {
    let mut elements = buffer.write()?;
    let writes = vec![bytes_at(elements.as_ptr(), elements.len())];
    Turn::next().touch(&Footprint { writes, ..Footprint::default() });
    elements.fill(value);
    Ok(())
}

/// Whatever has failed, contents that come with no error must be the right ones.
#[track_caller]
pub(crate) fn expect<T: PartialEq + Debug>(found: &[T], wanted: &[T]) {
    if found != wanted {
        let (site, pair) =
            (std::panic::Location::caller(), found.iter().zip(wanted).find(|(a, b)| a != b));
        violation(format_args!("wrong contents at {site}; found and wanted: {pair:?}"));
    }
}

/// Another library's memory. It must be dropped exactly once, and not under pending work.
pub(crate) struct Tensor {
    start: usize,
    _dropped: Option<OnDrop>,
}

impl Tensor {
    #[track_caller]
    pub(crate) fn new() -> Result<Self> {
        let mut tensor = Self { start: memory::allocate(Home::Foreign, 1), _dropped: None };
        exactly_once(|ticket| {
            tensor._dropped = Some(OnDrop(ticket));
            Ok(())
        })?;
        Ok(tensor)
    }

    fn footprint(&self, writes: bool) -> Footprint {
        let (mut footprint, bytes) = (Footprint::default(), self.start..self.start + 1);
        if writes { &mut footprint.writes } else { &mut footprint.reads }.push(bytes);
        footprint
    }

    /// Queues a kernel that reads it, and may write it.
    pub(crate) fn launch(&self, stream: &Stream, writes: bool) -> Result<()> {
        model::queue(stream, Work::new(self.footprint(writes), || ()))
    }

    /// Reads it from this thread, and may write it.
    pub(crate) fn touch(&self, writes: bool) {
        Turn::next().touch(&self.footprint(writes));
    }
}

impl Drop for Tensor {
    fn drop(&mut self) {
        memory::free(Home::Foreign, self.start);
    }
}

#[track_caller]
pub(crate) fn read(stream: &Stream, tensor: &Tracked<Tensor>) -> Result<()> {
    stream.access(tensor).launch(|tensor| tensor.launch(stream, false))?
}

#[track_caller]
pub(crate) fn write(stream: &Stream, tensor: &mut Tracked<Tensor>) -> Result<()> {
    stream.access(tensor).launch(|tensor| tensor.launch(stream, true))?
}
