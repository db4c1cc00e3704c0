//! Living beside graph capture, whoever began it.

/// Makes `calls` with the thread in capture mode `mode`, and then puts its own mode back.
///
/// In their default mode, drivers forbid queries to every thread while any thread captures, and
/// punish one by ruining the capture. `swap` exchanges the thread's mode with its argument, and says
/// whether it did.
#[inline]
pub fn in_capture_mode<M, T>(
    mut mode: M,
    swap: impl Fn(&mut M) -> bool,
    calls: impl FnOnce() -> T,
) -> T {
    let swapped = swap(&mut mode);
    let output = calls();
    if swapped {
        swap(&mut mode);
    }
    output
}
