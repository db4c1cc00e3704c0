//! Awaiting markers, and scopes.

use std::future::poll_fn;
use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use device_sync_core::{Device, Result, Stream};
use pollster::block_on;

use super::failure::assert_panicked;
use crate::rig::{Outcome, Rig, Wakes, boom, open_soon, stays};

cases![
    a_marker_resolves_when_its_work_ends,
    a_failed_marker_resolves_with_its_error: PANICS,
    only_the_latest_waker_is_woken_and_only_once_it_is_time,
    a_future_may_be_dropped_or_forgotten,
    a_later_future_does_not_delay_an_earlier_one,
    a_panicking_waker_does_not_stop_the_others,
    an_awaited_events_handle_can_be_given_out_at_once,
    two_tasks_on_one_thread_each_keep_their_stream: GUARDS,
    a_cancelled_scope_is_dropped_with_its_stream_current: GUARDS,
];

fn a_marker_resolves_when_its_work_ends(rig: &Rig) -> Outcome {
    let (stamps, [stream]) = (rig.stamps()?, rig.streams()?);
    let gate = rig.hold(&stream)?;
    stamps.stamp(&stream, 0)?;
    let marker = stream.mark()?;
    open_soon(gate);
    block_on((&marker).into_future())?;
    assert_eq!(stamps.read(0), 1);
    block_on(marker.into_future())?;
    Ok(block_on(rig.event().marker()?.into_future())?)
}

fn a_failed_marker_resolves_with_its_error(rig: &Rig) -> Outcome {
    let [stream] = rig.streams()?;
    open_soon(rig.hold(&stream)?);
    stream.enqueue(boom("awaited"))?;
    assert_panicked(block_on(stream.mark()?.into_future()), "awaited");
    Ok(())
}

fn only_the_latest_waker_is_woken_and_only_once_it_is_time(rig: &Rig) -> Outcome {
    let [stream] = rig.streams()?;
    let gate = rig.hold(&stream)?;
    let (mut future, old, new) = (stream.mark()?.into_future(), Wakes::new(), Wakes::new());
    assert!(old.poll(&mut future).is_pending() && new.poll(&mut future).is_pending());
    stays("nothing is woken", || Ok(old.count() + new.count() == 0))?;
    gate.open();
    new.wait()?;
    assert_eq!((new.poll(&mut future), old.count(), new.count()), (Poll::Ready(Ok(())), 0, 1));
    Ok(())
}

fn a_future_may_be_dropped_or_forgotten(rig: &Rig) -> Outcome {
    let [stream] = rig.streams()?;
    for forget in [false, true] {
        let (buffer, wakes, gate) = (Arc::new(()), Wakes::new(), rig.hold(&stream)?);
        let mut future = stream.mark()?.into_future();
        stream.keep_alive(Arc::clone(&buffer))?;
        assert!(wakes.poll(&mut future).is_pending());
        if forget {
            mem::forget(future)
        } else {
            drop(future)
        }
        stays("the value is kept", || Ok(Arc::strong_count(&buffer) == 2))?;
        gate.open();
        stream.wait_callbacks()?;
        assert_eq!((Arc::strong_count(&buffer), wakes.count()), (1, usize::from(forget)));
    }
    Ok(())
}

fn a_later_future_does_not_delay_an_earlier_one(rig: &Rig) -> Outcome {
    let [stream] = rig.streams()?;
    let (first, early) = (rig.hold(&stream)?, stream.mark()?);
    let (_second, mut late) = (rig.hold(&stream)?, stream.mark()?.into_future());
    let wakes = Wakes::new();
    assert!(wakes.poll(&mut late).is_pending());
    stays("the later one is not woken", || Ok(wakes.count() == 0))?;
    open_soon(first);
    Ok(block_on(early.into_future())?)
}

fn a_panicking_waker_does_not_stop_the_others(rig: &Rig) -> Outcome {
    struct Hostile;
    impl Wake for Hostile {
        fn wake(self: Arc<Self>) {
            boom("waker")();
        }
    }
    let [stream] = rig.streams()?;
    let gate = rig.hold(&stream)?;
    let (mut first, waker) = (stream.mark()?.into_future(), Waker::from(Arc::new(Hostile)));
    assert!(Pin::new(&mut first).poll(&mut Context::from_waker(&waker)).is_pending());
    open_soon(gate);
    Ok(block_on(stream.mark()?.into_future())?)
}

fn an_awaited_events_handle_can_be_given_out_at_once(rig: &Rig) -> Outcome {
    let [stream] = rig.streams()?;
    for _ in 0..100 {
        stream.enqueue(|| ())?;
        let event = rig.recorded(&stream)?;
        block_on(event.marker()?.into_future())?;
        (rig.subject.export)(&event, None)?;
    }
    Ok(())
}

fn two_tasks_on_one_thread_each_keep_their_stream(rig: &Rig) -> Outcome {
    async fn seen(device: Device) -> Result<[Stream; 2]> {
        let (before, mut waited) = (device.current_stream()?, false);
        poll_fn(|_| if mem::replace(&mut waited, true) { Poll::Ready(()) } else { Poll::Pending })
            .await;
        Ok([before, device.current_stream()?])
    }
    let (streams, wakes) = (rig.streams::<2>()?, Wakes::new());
    let mut tasks = streams.each_ref().map(|stream| stream.scope(seen(rig.device)));
    for task in &mut tasks {
        assert!(wakes.poll(task).is_pending() && rig.device.current_stream()?.is_default());
    }
    for (task, stream) in tasks.iter_mut().zip(&streams) {
        assert_eq!(wakes.poll(task), Poll::Ready(Ok(Ok([stream.clone(), stream.clone()]))));
    }
    Ok(())
}

fn a_cancelled_scope_is_dropped_with_its_stream_current(rig: &Rig) -> Outcome {
    struct Witness<'a>(Device, &'a mut Option<Result<Stream>>);
    impl Drop for Witness<'_> {
        fn drop(&mut self) {
            *self.1 = Some(self.0.current_stream());
        }
    }
    let ([stream], mut current) = (rig.streams()?, None);
    let witness = Witness(rig.device, &mut current);
    drop(stream.scope(async move { drop(witness) }));
    assert_eq!(current, Some(Ok(stream)));
    Ok(())
}
