//! A completion against racing ends, waiters and resets.

use loom::thread::spawn;

use super::mock_backend::Machine;
use super::{Inbox, block_on, model};
use crate::{Capabilities, Completion, CompletionStatus, Error};

#[test]
fn one_of_two_racing_ends_wins_and_the_callback_hears_of_it() {
    model(3, || {
        let (done, heard) = (Completion::new(), Inbox::new());
        let theirs = done.clone();
        let other = spawn(move || theirs.set_failed("lost").is_ok());
        done.on_complete(heard.sender()).unwrap();
        let finished = done.set_finished().is_ok();
        assert_ne!(other.join().unwrap(), finished);
        assert_eq!(heard.take(1), [done.finish()]);
        assert_eq!(done.status() == CompletionStatus::Success, finished);
    });
}

#[test]
fn a_thread_and_a_future_both_see_a_racing_record() {
    model(3, || {
        let (_machine, device) = Machine::new(Capabilities::NOTIFY);
        let (done, stream) = (Completion::new(), device.default_stream().unwrap());
        let (theirs, future) = (done.clone(), (&done).into_future());
        let waiters = [spawn(move || theirs.finish()), spawn(move || block_on(future))];
        done.record(&stream).unwrap();
        waiters.into_iter().for_each(|waiter| waiter.join().unwrap().unwrap());
    });
}

#[test]
fn a_racing_reset_strands_no_waiter() {
    model(3, || {
        let done = Completion::new();
        let theirs = done.clone();
        let waiter = spawn(move || theirs.finish());
        assert!(matches!(done.reset(), Ok(()) | Err(Error::CompletionAwaited)));
        done.set_finished().unwrap();
        // The waiter may have begun only now, and then belongs to the next generation.
        done.reset().unwrap();
        done.set_finished().unwrap();
        waiter.join().unwrap().unwrap();
    });
}

#[test]
fn dropping_the_last_handle_wakes_a_future() {
    model(3, || {
        let done = Completion::new();
        let future = (&done).into_future();
        spawn(move || drop(done));
        assert_eq!(block_on(future), Err(Error::Abandoned));
    });
}
