//! Threads that go on using a GPU while the process exits.

#![cfg(target_os = "linux")]

use std::sync::{OnceLock, mpsc};
use std::time::Duration;
use std::{process, thread};

use device_sync::{Error, Stream, select};
use device_sync_process_tests::{Fake, in_own_process, leave_test};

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
