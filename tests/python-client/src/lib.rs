//! The calls that `test_clients.py` makes through ctypes. Handles are pointers that are never
//! freed, and an error aborts the test with its message.

use std::sync::atomic::{AtomicU32, Ordering};
use std::thread;
use std::time::Duration;

use device_sync::cuda::cudarc::driver::sys::CUstream;
use device_sync::cuda::{CudaStreamExt, import_stream};
use device_sync::{Device, DeviceSpec, Error, Marker, Stream, StreamGuard, select};

static CALLBACKS: AtomicU32 = AtomicU32::new(0);

fn gpu() -> Device {
    select("cuda").unwrap()
}

#[unsafe(no_mangle)]
extern "C" fn parse_name() -> bool {
    "cuda:0".parse::<DeviceSpec>().is_ok()
}

#[unsafe(no_mangle)]
extern "C" fn new_stream() -> Box<Stream> {
    Box::new(Stream::new(gpu()).unwrap())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn import(raw: CUstream) -> Box<Stream> {
    // SAFETY: the test keeps its stream for as long as it uses this one.
    Box::new(unsafe { import_stream(gpu(), raw, ()) }.unwrap())
}

#[unsafe(no_mangle)]
extern "C" fn raw_stream(stream: &Stream) -> CUstream {
    stream.cuda_stream().unwrap()
}

#[unsafe(no_mangle)]
extern "C" fn wait_stream(waiter: &Stream, source: &Stream) {
    waiter.wait_stream(source).unwrap();
}

#[unsafe(no_mangle)]
extern "C" fn synchronize(stream: &Stream) {
    stream.synchronize().unwrap();
}

#[unsafe(no_mangle)]
extern "C" fn refuses_as_capturing(stream: &Stream) -> bool {
    stream.synchronize() == Err(Error::Capturing)
}

#[unsafe(no_mangle)]
extern "C" fn hold_for(stream: &Stream, ms: u32) {
    let gate = stream.hold().unwrap();
    thread::spawn(move || {
        thread::sleep(Duration::from_millis(ms.into()));
        gate.open();
    });
}

#[unsafe(no_mangle)]
extern "C" fn mark(stream: &Stream) -> Box<Marker> {
    Box::new(stream.mark().unwrap())
}

#[unsafe(no_mangle)]
extern "C" fn query(marker: &Marker) -> bool {
    marker.query().unwrap()
}

#[unsafe(no_mangle)]
extern "C" fn count_on_complete(marker: &Marker) {
    marker
        .on_complete(|status| _ = CALLBACKS.fetch_add(status.is_ok().into(), Ordering::SeqCst))
        .unwrap();
}

#[unsafe(no_mangle)]
extern "C" fn callbacks_counted() -> u32 {
    CALLBACKS.load(Ordering::SeqCst)
}

#[unsafe(no_mangle)]
extern "C" fn under_guard(stream: &Stream, body: extern "C" fn()) {
    let _guard = StreamGuard::new(stream).unwrap();
    body();
}
