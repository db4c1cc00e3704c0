//! Living beside graph capture, whoever began it.

/// Makes `calls` with the thread in capture mode `mode`, and then puts its own mode back, also
/// after a panic.
///
/// In their default mode, drivers forbid queries to every thread while any thread captures, and
/// punish one by ruining the capture. `swap` exchanges the thread's mode with its argument, and
/// says whether it did.
#[inline]
pub fn in_capture_mode<M, T>(
    mut mode: M,
    swap: impl Fn(&mut M) -> bool,
    calls: impl FnOnce() -> T,
) -> T {
    struct Restore<M, F: Fn(&mut M) -> bool>(M, F);
    impl<M, F: Fn(&mut M) -> bool> Drop for Restore<M, F> {
        #[inline]
        fn drop(&mut self) {
            (self.1)(&mut self.0);
        }
    }
    let _restore = swap(&mut mode).then(|| Restore(mode, swap));
    calls()
}
