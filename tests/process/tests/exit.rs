//! Threads that go on using a GPU while the process exits.

#![cfg(target_os = "linux")]

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{OnceLock, mpsc};
use std::time::Duration;
use std::{iter, process, thread};

use device_sync::backend::unless_exiting;
use device_sync::{Error, Stream, select};
use device_sync_process_tests::{Fake, in_own_process, leave_test, until};

#[test]
fn no_call_reaches_a_driver_that_is_being_torn_down() {
    static FAKE: OnceLock<Fake> = OnceLock::new();
    static REFUSALS: [OnceLock<Error>; 2] = [OnceLock::new(), OnceLock::new()];
    /// Stands for the driver's own exit handler.
    extern "C" fn tear_down() {
        let refused = REFUSALS.each_ref().map(|refusal| refusal.wait() == &Error::Exiting);
        let late = FAKE.wait().calls_in("cu", || thread::sleep(Duration::from_millis(20)));
        assert_eq!((refused, late), ([true; 2], 0));
    }
    in_own_process(|| {
        FAKE.set(Fake::install()).unwrap();
        // SAFETY: a plain function, and a panic in it aborts.
        unsafe { libc::atexit(tear_down) };
        let (device, (sender, started)) = (select("cuda").unwrap(), mpsc::channel());
        for (refusal, makes_new) in REFUSALS.iter().zip([false, true]) {
            let (sender, mut stream) = (sender.clone(), Stream::new(device).unwrap());
            let mut go_on = move || -> Result<(), Error> {
                sender.send(()).unwrap();
                loop {
                    if makes_new {
                        stream = Stream::new(device)?;
                    }
                    stream.query()?;
                }
            };
            thread::spawn(move || refusal.set(go_on().unwrap_err()));
        }
        assert_eq!(started.iter().take(2).count(), 2);
        leave_test();
        process::exit(0);
    });
}

#[test]
fn a_backends_own_thread_is_kept_out_of_a_driver_that_is_being_torn_down() {
    static IN_DRIVER: AtomicBool = AtomicBool::new(false);
    static REFUSAL: OnceLock<Error> = OnceLock::new();
    extern "C" fn tear_down() {
        assert!(!IN_DRIVER.load(SeqCst));
        assert_eq!(REFUSAL.wait(), &Error::Exiting);
    }
    in_own_process(|| {
        Fake::install();
        // SAFETY: a plain function, and a panic in it aborts.
        unsafe { libc::atexit(tear_down) };
        select("cuda").unwrap();
        let call = || {
            IN_DRIVER.store(true, SeqCst);
            thread::sleep(Duration::from_millis(20));
            IN_DRIVER.store(false, SeqCst);
        };
        thread::spawn(move || {
            REFUSAL.set(iter::repeat_with(|| unless_exiting(call)).find_map(Result::err).unwrap())
        });
        until(|| IN_DRIVER.load(SeqCst));
        leave_test();
        process::exit(0);
    });
}
