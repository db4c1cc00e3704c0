//! Copies and fills in every direction, and the input that they refuse.

use std::fmt::Debug;

use device_sync_core::{Device, Error, Stream};
use device_sync_data::bytemuck::Zeroable;
use device_sync_data::{DeviceBuffer, DeviceMemoryExt, HostBuffer, Pod, StreamDataExt};

use super::{MIB, filled, on_host, streams};
use crate::rig::{Outcome, Rig, assert_err};

cases![
    slices_are_copied_in_every_direction,
    a_large_slice_goes_there_and_back,
    a_copy_reaches_another_device,
    a_copy_reaches_another_backend,
    a_fill_takes_any_element_at_any_offset,
    empty_buffers_work: NO_MEMORY,
    bad_sizes_lengths_and_ranges_are_typed_errors: NO_MEMORY,
    work_is_refused_a_buffer_that_it_cannot_address,
    a_backend_without_memory_says_so: NO_MEMORY,
];

fn pattern(len: usize) -> Vec<u32> {
    (0..len as u32).map(|it| it.wrapping_mul(0x9e37_79b9)).collect()
}

fn slices_are_copied_in_every_direction(rig: &Rig) -> Outcome {
    let [a, b] = streams(rig)?;
    let from = HostBuffer::from_slice(rig.device, &[1_u8, 2, 3, 4, 5, 6, 7])?;
    let (mut x, mut y) = (DeviceBuffer::zeroed(&a, 7)?, DeviceBuffer::zeroed(&b, 7)?);
    let (mut back, mut last) =
        (HostBuffer::zeroed(rig.device, 7)?, HostBuffer::zeroed(rig.device, 7)?);
    a.copy(from.slice(1..6)?, x.slice_mut(2..)?)?;
    b.copy(x.slice(3..)?, y.slice_mut(1..5)?)?;
    a.copy(y.slice(..=4)?.slice(1..)?, back.slice_mut(3..)?)?;
    b.copy(&back, &mut last)?;
    assert_eq!(*last.read()?, [0, 0, 0, 3, 4, 5, 6]);
    assert_eq!(x.to_vec(&a)?, [0, 0, 2, 3, 4, 5, 6]);
    Ok(())
}

fn a_large_slice_goes_there_and_back(rig: &Rig) -> Outcome {
    let ([a, b], elements) = (streams(rig)?, pattern(4 * MIB + 3));
    assert!(DeviceBuffer::from_slice(&a, &elements)?.to_vec(&b)? == elements);
    Ok(())
}

/// Each of the two devices is asked to copy each kind of buffer to each, in several staging chunks.
fn copy_between(rig: &Rig, other: Device) -> Outcome {
    let ([ours], theirs, elements) = (streams(rig)?, Stream::new(other)?, pattern(2 * MIB + 5));
    let len = elements.len();
    for stream in [&ours, &theirs] {
        let (mut here, mut there) =
            (DeviceBuffer::new(&ours, len)?, DeviceBuffer::new(&theirs, len)?);
        let (from, mut to) =
            (HostBuffer::from_slice(other, &elements)?, HostBuffer::zeroed(other, len)?);
        stream.copy(&from, &mut here)?;
        stream.copy(&here, &mut there)?;
        stream.fill(&mut here, 7)?;
        stream.copy(there.slice(1..)?, here.slice_mut(1..)?)?;
        stream.copy(&here, &mut to)?;
        let to = to.read()?;
        assert!(to[0] == 7 && to[1..] == elements[1..], "through {stream}");
    }
    Ok(())
}

fn a_copy_reaches_another_device(rig: &Rig) -> Outcome {
    copy_between(rig, rig.second_device()?)
}

fn a_copy_reaches_another_backend(rig: &Rig) -> Outcome {
    copy_between(rig, rig.foreign_device()?)
}

fn a_fill_takes_any_element_at_any_offset(rig: &Rig) -> Outcome {
    fn check<T: Pod + PartialEq + Debug>(stream: &Stream, value: T) -> Outcome {
        for (start, end, len) in [(0, 8, 8), (1, 4, 5), (3, 20_001, 20_002)] {
            let (mut x, mut expected) =
                (DeviceBuffer::zeroed(stream, len)?, vec![T::zeroed(); len]);
            stream.fill(x.slice_mut(start..end)?, value)?;
            expected[start..end].fill(value);
            assert!(x.to_vec(stream)? == expected, "{value:?} in {start}..{end}");
        }
        Ok(())
    }
    let [stream] = streams(rig)?;
    check(&stream, 7_u8)?;
    check(&stream, 0x0102_u16)?;
    check(&stream, [1_u8, 2, 3])?;
    check(&stream, 1.5_f32)?;
    check(&stream, -2.25_f64)?;
    check(&stream, [9_u32; 5])
}

fn empty_buffers_work(rig: &Rig) -> Outcome {
    let [stream] = streams(rig)?;
    let (mut x, mut host) =
        (DeviceBuffer::<u64>::new(&stream, 0)?, HostBuffer::zeroed(rig.device, 0)?);
    stream.fill(&mut x, 1)?;
    stream.copy(&x, &mut host)?;
    stream.access(&mut host).run(|host| assert!(host.is_empty()))?;
    assert!(stream.access(&x).launch(|x| x.is_empty())?);
    assert!(host.read()?.is_empty() && x.to_vec(&stream)?.is_empty());
    assert_eq!(DeviceBuffer::from_slice(&stream, &[(); 3])?.to_vec(&stream)?.len(), 3);
    Ok(())
}

fn bad_sizes_lengths_and_ranges_are_typed_errors(rig: &Rig) -> Outcome {
    #[derive(Clone, Copy, Debug)]
    #[repr(C, align(512))]
    struct Wide([u8; 512]);
    // SAFETY: it is all bytes.
    unsafe impl Zeroable for Wide {}
    // SAFETY: it is all bytes.
    unsafe impl Pod for Wide {}

    let [stream] = streams(rig)?;
    let (mut x, host) = (filled(&stream, 1)?, on_host(rig, 2)?);
    assert_err!(DeviceBuffer::<u32>::new(&stream, usize::MAX / 2), Error::SizeOverflow { .. });
    assert_err!(HostBuffer::<u8>::zeroed(rig.device, usize::MAX), Error::SizeOverflow { .. });
    assert_err!(DeviceBuffer::<u8>::new(&stream, isize::MAX as usize), Error::OutOfMemory(_));
    assert_err!(DeviceBuffer::<Wide>::new(&stream, 1), Error::Overaligned { needed: 512, .. });
    assert_err!(stream.copy(host.slice(..3)?, &mut x), Error::LengthMismatch { from: 3, .. });
    let len = x.len();
    assert_err!(x.slice(..=len), Error::BadRange { .. });
    assert_err!(x.slice(..=usize::MAX), Error::BadRange { .. });
    assert_err!(x.slice_mut(len..1), Error::BadRange { .. });
    super::assert_all(&x.to_vec(&stream)?, 1);
    Ok(())
}

fn work_is_refused_a_buffer_that_it_cannot_address(rig: &Rig) -> Outcome {
    let ([stream], foreign) = (streams(rig)?, Stream::new(rig.foreign_device()?)?);
    let mut x = filled(&stream, 1)?;
    assert_err!(foreign.access(&x).launch(|_| ()), Error::WrongDevice { .. });
    assert_err!(foreign.access(&x).run(|_| ()), Error::WrongDevice { .. });
    let outcome = stream.access(&mut x).run(|x| x.fill(2));
    if rig.device.memory_is_host() {
        super::assert_all(&x.to_vec(&stream)?, 2);
    } else {
        assert_err!(outcome, Error::NotHostMemory { .. });
    }
    Ok(())
}

fn a_backend_without_memory_says_so(rig: &Rig) -> Outcome {
    let [stream] = rig.streams()?;
    match DeviceBuffer::<u8>::new(&stream, 1) {
        Err(Error::NoDeviceMemory) => assert!(!rig.device.has_memory()),
        outcome => assert!(outcome?.len() == 1 && rig.device.has_memory()),
    }
    Ok(())
}
