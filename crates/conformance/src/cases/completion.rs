//! The one-shot completion.

use std::sync::mpsc::{self, TryRecvError};
use std::task::Poll;
use std::thread;

use device_sync_core::CompletionStatus::{Failed, Initialized, Scheduled, Success};
use device_sync_core::{Completion, Error, Stream};
use pollster::block_on;

use super::failure::assert_panicked;
use crate::rig::{
    Outcome, Rig, Wakes, assert_err, boom, eventually, open_soon, report, stays, stays_busy,
};

cases![
    a_record_goes_through_scheduled_to_success,
    it_leaves_initialized_only_once,
    waits_begin_before_the_record,
    set_failed_reaches_every_waiter_and_fails_no_stream,
    a_failed_stream_fails_its_completion,
    earlier_waiters_keep_their_generation_over_a_reset,
    reset_is_refused_while_anyone_waits_for_a_record,
    an_abandoned_completion_tells_its_callbacks_and_futures,
    host_work_may_finish_one_but_not_wait_for_one,
    it_carries_a_wait_between_backends,
];

fn a_record_goes_through_scheduled_to_success(rig: &Rig) -> Outcome {
    let ([stream], done) = (rig.streams()?, Completion::new());
    assert_eq!((done.status(), done.error_message()), (Initialized, None));
    let gate = rig.hold(&stream)?;
    done.record(&stream)?;
    stays("it is scheduled", || Ok(done.status() == Scheduled))?;
    gate.open();
    eventually(|| Ok(done.status() == Success))?;
    assert_eq!((done.finish(), done.error_message()), (Ok(()), None));
    Ok(())
}

fn it_leaves_initialized_only_once(rig: &Rig) -> Outcome {
    let [stream] = rig.streams()?;
    let _gate = rig.hold(&stream)?;
    let leave = |done: &Completion, way| match way {
        Scheduled => done.record(&stream),
        Success => done.set_finished(),
        _ => done.set_failed("why"),
    };
    for first in [Scheduled, Success, Failed] {
        let done = Completion::new();
        leave(&done, first)?;
        for again in [Scheduled, Success, Failed] {
            let refused = leave(&done, again);
            assert!(
                matches!(refused, Err(Error::CompletionUsed { status, .. }) if status == first)
            );
        }
        assert_eq!(done.status(), first);
    }
    Ok(())
}

fn waits_begin_before_the_record(rig: &Rig) -> Outcome {
    let (stamps, [producer, consumer]) = (rig.stamps()?, rig.streams()?);
    let (done, (sender, heard)) = (Completion::new(), mpsc::channel());
    let (own, target) = (done.clone(), consumer.clone());
    let blocker = thread::spawn(move || own.block(&target));
    let own = done.clone();
    let finisher = thread::spawn(move || own.finish());
    let future = done.clone().into_future();
    let awaiter = thread::spawn(move || block_on(future));
    done.on_complete(report(&sender))?;
    stays("block waits for a record", || Ok(!blocker.is_finished()))?;

    let gate = rig.hold(&producer)?;
    stamps.stamp(&producer, 0)?;
    done.record(&producer)?;
    blocker.join().expect("block returns")?;
    stays_busy(&consumer)?;
    assert!(!finisher.is_finished() && !awaiter.is_finished() && heard.try_recv().is_err());
    gate.open();
    [finisher, awaiter].into_iter().try_for_each(|waiter| waiter.join().expect("it returns"))?;
    assert_eq!((heard.recv(), stamps.read(0)), (Ok(Ok(())), 1));
    Ok(())
}

fn set_failed_reaches_every_waiter_and_fails_no_stream(rig: &Rig) -> Outcome {
    let ([stream], done, (sender, heard)) = (rig.streams()?, Completion::new(), mpsc::channel());
    done.on_complete(report(&sender))?;
    let own = done.clone();
    stream.enqueue(move || own.set_failed("bad input").unwrap_or_default())?;
    let mut outcomes = vec![block_on((&done).into_future()), done.finish(), done.block(&stream)];
    done.on_complete(report(&sender))?;
    drop(sender);
    outcomes.extend(heard);
    assert_eq!(outcomes.len(), 5);
    for outcome in outcomes {
        assert!(matches!(outcome, Err(Error::Failed { message, .. }) if &*message == "bad input"));
    }
    assert_eq!((done.status(), done.error_message().as_deref()), (Failed, Some("bad input")));
    Ok(stream.synchronize()?)
}

fn a_failed_stream_fails_its_completion(rig: &Rig) -> Outcome {
    let ([stream, other], done) = (rig.streams()?, Completion::new());
    stream.enqueue(boom("task"))?;
    done.record(&stream)?;
    assert_panicked(done.finish(), "task");
    assert_panicked(done.block(&other), "task");
    assert_eq!(done.status(), Failed);
    assert!(done.error_message().is_some_and(|message| message.contains("task")));
    Ok(())
}

fn earlier_waiters_keep_their_generation_over_a_reset(rig: &Rig) -> Outcome {
    let ([stream], done, (sender, heard)) = (rig.streams()?, Completion::new(), mpsc::channel());
    let gate = rig.hold(&stream)?;
    done.record(&stream)?;
    let (mut earlier, wakes) = ((&done).into_future(), Wakes::new());
    done.on_complete(report(&sender))?;
    done.reset()?;
    assert_eq!(done.status(), Initialized);
    done.set_failed("the next one")?;
    assert!(wakes.poll(&mut earlier).is_pending() && heard.try_recv() == Err(TryRecvError::Empty));
    gate.open();
    assert_eq!((block_on(earlier), heard.recv()), (Ok(()), Ok(Ok(()))));
    Ok(())
}

fn reset_is_refused_while_anyone_waits_for_a_record(rig: &Rig) -> Outcome {
    let ([stream], done, wakes) = (rig.streams()?, Completion::new(), Wakes::new());
    done.reset()?;
    let mut future = (&done).into_future();
    assert!(wakes.poll(&mut future).is_pending());
    assert_err!(done.reset(), Error::CompletionAwaited);
    drop(future);
    done.reset()?;

    let own = done.clone();
    let waiter = thread::spawn(move || own.finish());
    eventually(|| Ok(done.reset() == Err(Error::CompletionAwaited)))?;
    done.record(&stream)?;
    done.reset()?;
    waiter.join().expect("the waiter returns")?;

    done.on_complete(|_| ())?;
    assert_err!(done.reset(), Error::CompletionAwaited);
    Ok(())
}

fn an_abandoned_completion_tells_its_callbacks_and_futures(rig: &Rig) -> Outcome {
    let ([stream], done, (sender, heard)) = (rig.streams()?, Completion::new(), mpsc::channel());
    let (mut future, wakes) = ((&done).into_future(), Wakes::new());
    assert!(wakes.poll(&mut future).is_pending());
    done.on_complete(report(&sender))?;
    // The work that was to finish it is dropped unrun.
    stream.enqueue(boom("first"))?;
    stream.enqueue(move || done.set_finished().unwrap_or_default())?;
    wakes.wait()?;
    assert_eq!(wakes.poll(&mut future), Poll::Ready(Err(Error::Abandoned)));
    assert_eq!(heard.recv(), Ok(Err(Error::Abandoned)));
    Ok(())
}

fn host_work_may_finish_one_but_not_wait_for_one(rig: &Rig) -> Outcome {
    let ([stream], done, (sender, heard)) = (rig.streams()?, Completion::new(), mpsc::channel());
    let (own, target, tell) = (done.clone(), stream.clone(), report(&sender));
    done.on_complete({
        let stream = stream.clone();
        move |_| tell(stream.synchronize())
    })?;
    stream.enqueue(move || {
        let refused =
            [own.finish(), own.block(&target), own.record(&target), own.on_complete(|_| ())];
        assert!(refused.iter().all(|outcome| *outcome == Err(Error::InsideHostFunction)));
        assert_eq!(own.set_finished(), Ok(()));
    })?;
    stream.synchronize()?;
    assert_eq!((heard.recv(), done.status()), (Ok(Ok(())), Success));
    Ok(())
}

fn it_carries_a_wait_between_backends(rig: &Rig) -> Outcome {
    let ([ours], theirs) = (rig.streams()?, Stream::new(rig.foreign_device()?)?);
    for (source, target) in [(&ours, &theirs), (&theirs, &ours)] {
        let (done, gate) = (Completion::new(), rig.hold(source)?);
        done.record(source)?;
        open_soon(gate);
        done.block(target)?;
        assert_eq!(done.status(), Success);
    }
    Ok(())
}
