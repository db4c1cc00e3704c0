//! The current device and stream, and the guards that change them.

use std::panic::catch_unwind;

use device_sync_core::{DeviceGuard, MultiStreamGuard, Stream, StreamGuard};

use crate::rig::{Outcome, Rig, boom, on_new_thread, stays_busy};

cases![
    a_device_guard_restores_what_it_found,
    a_device_guard_can_be_retargeted,
    retargeting_to_another_backend_restores_the_first,
    the_current_device_and_stream_are_per_thread,
    the_current_stream_is_per_device,
    a_stream_guard_can_be_retargeted,
    retargeting_to_another_device_gives_the_first_its_stream_back,
    unwinding_restores_each_level,
    guards_may_be_dropped_in_any_order: GUARD_ORDER,
    a_multi_stream_guard_takes_two_streams_of_one_device,
    a_multi_stream_guard_leaves_the_device_alone,
    the_current_stream_outlives_its_last_handle,
    handles_leave_the_thread_as_it_was: OWN_DEVICE,
    default_streams_use_their_own_device_whichever_is_current: OWN_DEVICE,
];

fn a_device_guard_restores_what_it_found(rig: &Rig) -> Outcome {
    let before = rig.ty.current_device()?;
    let guard = DeviceGuard::new(rig.device)?;
    assert_eq!(rig.ty.current_device()?, Some(rig.device));
    assert_eq!((guard.original_device(), guard.current_device()), (before, rig.device));
    let inner = DeviceGuard::new(rig.device)?;
    assert_eq!(inner.original_device(), Some(rig.device));
    drop(inner);
    assert_eq!(rig.ty.current_device()?, Some(rig.device));
    drop(guard);
    assert_eq!(rig.ty.current_device()?, before);
    Ok(())
}

fn a_device_guard_can_be_retargeted(rig: &Rig) -> Outcome {
    let (far, before) = (rig.second_device()?, rig.ty.current_device()?);
    let mut guard = DeviceGuard::new(rig.device)?;
    guard.set_device(far)?;
    assert_eq!(rig.ty.current_device()?, Some(far));
    assert_eq!((guard.original_device(), guard.current_device()), (before, far));
    drop(guard);
    assert_eq!(rig.ty.current_device()?, before);
    Ok(())
}

fn retargeting_to_another_backend_restores_the_first(rig: &Rig) -> Outcome {
    let (foreign, before) = (rig.foreign_device()?, rig.ty.current_device()?);
    let mut guard = DeviceGuard::new(rig.device)?;
    guard.set_device(foreign)?;
    assert_eq!(rig.ty.current_device()?, before);
    assert_eq!(foreign.device_type().current_device()?, Some(foreign));
    drop(guard);
    assert_eq!(foreign.device_type().current_device()?, None);
    Ok(())
}

fn the_current_device_and_stream_are_per_thread(rig: &Rig) -> Outcome {
    let ([stream], before) = (rig.streams()?, rig.ty.current_device()?);
    let _guard = StreamGuard::new(&stream)?;
    assert_eq!(rig.device.current_stream()?, stream);
    assert_eq!(on_new_thread(|| rig.device.current_stream())?, rig.device.default_stream()?);
    assert_eq!(on_new_thread(|| rig.ty.current_device())?, before);
    Ok(())
}

fn the_current_stream_is_per_device(rig: &Rig) -> Outcome {
    let (far, [near]) = (Stream::new(rig.second_device()?)?, rig.streams()?);
    let _outer = StreamGuard::new(&near)?;
    let inner = StreamGuard::new(&far)?;
    assert_eq!((inner.original_device(), inner.current_device()), (Some(rig.device), far.device()));
    assert_eq!(rig.ty.current_device()?, Some(far.device()));
    assert_eq!((rig.device.current_stream()?, far.device().current_stream()?), (near, far.clone()));
    drop(inner);
    assert_eq!(rig.ty.current_device()?, Some(rig.device));
    assert!(far.device().current_stream()?.is_default());
    Ok(())
}

fn a_stream_guard_can_be_retargeted(rig: &Rig) -> Outcome {
    let [a, b, c] = rig.streams()?;
    let _outer = StreamGuard::new(&a)?;
    let mut guard = StreamGuard::new(&b)?;
    guard.set_stream(&c)?;
    assert_eq!((guard.original_stream(), guard.current_stream()), (&a, &c));
    assert_eq!(rig.device.current_stream()?, c);
    drop(guard);
    assert_eq!(rig.device.current_stream()?, a);
    Ok(())
}

fn retargeting_to_another_device_gives_the_first_its_stream_back(rig: &Rig) -> Outcome {
    let (far, [near]) = (Stream::new(rig.second_device()?)?, rig.streams()?);
    let mut guard = StreamGuard::new(&near)?;
    guard.set_stream(&far)?;
    assert!(rig.device.current_stream()?.is_default());
    assert_eq!(guard.original_stream(), &far.device().default_stream()?);
    assert_eq!(rig.ty.current_device()?, Some(far.device()));
    Ok(())
}

fn unwinding_restores_each_level(rig: &Rig) -> Outcome {
    fn nest(streams: &[&Stream]) -> Outcome {
        let Some((first, rest)) = streams.split_first() else { return Ok(()) };
        let _guard = StreamGuard::new(first)?;
        let unwound = catch_unwind(|| {
            let _inner = StreamGuard::new(rest.first().unwrap_or(first));
            assert!(nest(rest).is_ok());
            boom("unwind")();
        });
        assert!(unwound.is_err_and(|payload| payload.downcast_ref() == Some(&"unwind")));
        assert_eq!(&first.device().current_stream()?, *first);
        Ok(())
    }
    let ([s1, s2], before) = (rig.streams()?, rig.ty.current_device()?);
    nest(&[&s1, &s1, &s2])?;
    assert!(rig.device.current_stream()?.is_default());
    assert_eq!(rig.ty.current_device()?, before);
    Ok(())
}

fn guards_may_be_dropped_in_any_order(rig: &Rig) -> Outcome {
    let other = rig.ty.device(rig.ty.device_count()?.min(2) - 1)?;
    let streams = [Stream::new(rig.device)?, Stream::new(other)?, Stream::new(rig.device)?];
    let before = rig.ty.current_device()?;
    for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
        let guards = streams.iter().map(|stream| StreamGuard::new(stream).map(Some));
        let mut guards = guards.collect::<Result<Vec<_>, _>>()?;
        for index in order {
            guards[index] = None;
            let live = || guards.iter().flatten().map(StreamGuard::current_stream);
            assert_eq!(rig.ty.current_device()?, live().next_back().map(Stream::device).or(before));
            for device in [rig.device, other] {
                let innermost = live().rfind(|stream| stream.device() == device).cloned();
                assert_eq!(device.current_stream()?, innermost.unwrap_or(device.default_stream()?));
            }
        }
    }
    Ok(())
}

fn a_multi_stream_guard_takes_two_streams_of_one_device(rig: &Rig) -> Outcome {
    let [original, a, b] = rig.streams()?;
    let _outer = StreamGuard::new(&original)?;
    let mut guard = MultiStreamGuard::new([&a, &b])?;
    assert_eq!(rig.device.current_stream()?, b);
    guard.set_streams([&a])?;
    assert_eq!(rig.device.current_stream()?, a);
    assert_eq!((&guard.original_streams()[0], &guard.current_streams()[0]), (&original, &a));
    drop(guard);
    assert_eq!(rig.device.current_stream()?, original);
    Ok(())
}

fn a_multi_stream_guard_leaves_the_device_alone(rig: &Rig) -> Outcome {
    let (far, [near]) = (Stream::new(rig.second_device()?)?, rig.streams()?);
    let before = rig.ty.current_device()?;
    let guard = MultiStreamGuard::new([&near, &far])?;
    assert_eq!((rig.device.current_stream()?, far.device().current_stream()?), (near, far.clone()));
    assert_eq!(rig.ty.current_device()?, before);
    drop(guard);
    assert!(
        rig.device.current_stream()?.is_default() && far.device().current_stream()?.is_default()
    );
    Ok(())
}

fn the_current_stream_outlives_its_last_handle(rig: &Rig) -> Outcome {
    let [s, t] = rig.streams()?;
    let id = s.id();
    let _outer = StreamGuard::new(&s)?;
    let inner = StreamGuard::new(&t)?;
    drop(s);
    drop(inner);
    let s = rig.device.current_stream()?;
    assert_eq!(s.id(), id);
    s.mark()?.wait()?;
    Ok(())
}

fn handles_leave_the_thread_as_it_was(rig: &Rig) -> Outcome {
    let before = rig.ty.current_device()?;
    let [fresh] = rig.streams()?;
    for stream in [fresh, rig.device.default_stream()?] {
        stream.enqueue(|| ())?;
        rig.recorded(&stream)?.synchronize()?;
        stream.wait_stream(&stream)?;
        stream.synchronize()?;
        rig.device.synchronize()?;
    }
    assert_eq!(rig.ty.current_device()?, before);
    Ok(())
}

fn default_streams_use_their_own_device_whichever_is_current(rig: &Rig) -> Outcome {
    let (near, far) = (rig.device.default_stream()?, rig.second_device()?.default_stream()?);
    near.synchronize()?;
    let _gate = rig.hold(&far)?;
    for current in [rig.device, far.device()] {
        let _guard = DeviceGuard::new(current)?;
        stays_busy(&far)?;
        assert!(near.query()?);
        assert_eq!(rig.ty.current_device()?, Some(current));
    }
    Ok(())
}
