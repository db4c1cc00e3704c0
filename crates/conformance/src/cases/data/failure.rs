//! Failure follows data, and not memory.

use std::sync::mpsc::{self, TryRecvError};

use device_sync_core::{Error, Stream};
use device_sync_data::{DeviceBuffer, HostBuffer, StreamDataExt, Tracked};
use pollster::block_on;

use super::{LEN, assert_all, filled, on_host, streams};
use crate::cases::failure::assert_panicked;
use crate::rig::{Outcome, Rig, assert_err, boom, eventually};

cases![
    whoever_reads_what_failed_work_wrote_fails,
    a_failure_passes_through_device_buffers,
    writing_all_of_a_buffer_makes_it_good_again,
    a_failed_reader_harms_nobody,
    a_later_failure_leaves_earlier_output_good,
    a_blocks_next_owner_inherits_no_failure,
    an_error_cannot_be_cleared_while_a_use_is_being_queued,
    a_use_from_before_clear_error_is_not_held_by_a_later_gate,
];

/// A buffer whose writer panics.
fn spoilt(rig: &Rig, stream: &Stream) -> Outcome<HostBuffer<u32>> {
    let mut buffer = on_host(rig, 0)?;
    stream.access(&mut buffer).run(|_| boom("writer")())?;
    Ok(buffer)
}

fn whoever_reads_what_failed_work_wrote_fails(rig: &Rig) -> Outcome {
    for has_failed_already in [false, true] {
        let ([writer, reader], mut out) = (rig.streams()?, on_host(rig, 0)?);
        let gate = (!has_failed_already).then(|| rig.hold(&writer)).transpose()?;
        let bad = spoilt(rig, &writer)?;
        if has_failed_already {
            assert_panicked(writer.synchronize(), "writer");
            writer.clear_error()?;
        }
        reader.access((&bad, &mut out)).run(|(_, out)| out.fill(1))?;
        drop(gate);
        assert_panicked(bad.read().map(drop), "writer");
        assert_panicked(block_on(out.ready()), "writer");
        assert_panicked(reader.synchronize(), "writer");
        assert_all(&out.write()?, 0);
    }
    Ok(())
}

fn a_failure_passes_through_device_buffers(rig: &Rig) -> Outcome {
    let [writer, upload, download] = streams(rig)?;
    let mut x = filled(&upload, 0)?;
    upload.copy(&spoilt(rig, &writer)?, &mut x)?;
    assert_panicked(x.to_vec(&download), "writer");
    Ok(())
}

fn writing_all_of_a_buffer_makes_it_good_again(rig: &Rig) -> Outcome {
    for way in 0..4 {
        let [writer, other] = rig.streams()?;
        let mut buffer = spoilt(rig, &writer)?;
        match way {
            0 => buffer.write()?.fill(3),
            1 => other.fill(&mut buffer, 3)?,
            2 => other.copy(&on_host(rig, 3)?, &mut buffer)?,
            _ => {
                other.fill(buffer.slice_mut(1..)?, 3)?;
                assert_panicked(buffer.read().map(drop), "writer");
                continue;
            }
        }
        assert_all(&buffer.read()?, 3);
        other.synchronize()?;
    }
    Ok(())
}

fn a_failed_reader_harms_nobody(rig: &Rig) -> Outcome {
    let ([reader, writer], mut buffer) = (rig.streams()?, on_host(rig, 1)?);
    let gate = rig.hold(&reader)?;
    reader.access(&buffer).run(|_| boom("reader")())?;
    writer.access(&mut buffer).run(|it| it.iter_mut().for_each(|it| *it += 1))?;
    gate.open();
    assert_all(&buffer.read()?, 2);
    assert_panicked(reader.synchronize(), "reader");
    Ok(writer.synchronize()?)
}

fn a_later_failure_leaves_earlier_output_good(rig: &Rig) -> Outcome {
    let ([writer, reader], mut x, mut out) = (rig.streams()?, on_host(rig, 0)?, on_host(rig, 0)?);
    writer.fill(&mut x, 4)?;
    writer.enqueue(boom("later"))?;
    reader.copy(&x, &mut out)?;
    assert_all(&out.read()?, 4);
    assert_all(&x.read()?, 4);
    Ok(reader.synchronize()?)
}

fn a_blocks_next_owner_inherits_no_failure(rig: &Rig) -> Outcome {
    let [writer, failed, owner] = streams(rig)?;
    let bad = spoilt(rig, &writer)?;
    // Enough of them that the owner takes some back while they are in flight.
    for _ in 0..8 {
        failed.copy(&bad, &mut DeviceBuffer::new(&owner, LEN)?)?;
    }
    let fresh =
        (0..8).map(|_| DeviceBuffer::<u32>::new(&owner, LEN)).collect::<Result<Vec<_>, _>>()?;
    for buffer in fresh {
        assert_eq!(buffer.to_vec(&owner)?.len(), LEN);
    }
    assert_panicked(failed.synchronize(), "writer");
    Ok(owner.synchronize()?)
}

fn an_error_cannot_be_cleared_while_a_use_is_being_queued(rig: &Rig) -> Outcome {
    let ([stream], mut value) = (rig.streams()?, Tracked::new(()));
    stream.access(&mut value).launch(|_| {
        stream.enqueue(boom("writer"))?;
        assert_panicked(stream.synchronize(), "writer");
        assert_err!(stream.clear_error(), Error::StreamBusy { .. });
        Ok::<_, Error>(())
    })??;
    stream.clear_error()?;
    assert_panicked(value.read(), "writer");
    Ok(stream.synchronize()?)
}

fn a_use_from_before_clear_error_is_not_held_by_a_later_gate(rig: &Rig) -> Outcome {
    let ([stream], mut buffer) = (rig.streams()?, on_host(rig, 0)?);
    let ((sender, dropped), gate) = (mpsc::channel::<()>(), rig.hold(&stream)?);
    stream.fill(&mut buffer, 1)?;
    stream.enqueue(boom("later"))?;
    // This is dropped unrun, which shows the failure without asking the stream.
    stream.enqueue(move || drop(sender))?;
    gate.open();
    // The simulator may run a stream only when it is asked about. Unlike a query, `clear_error` asks
    // without noting how far a healthy or busy stream has got.
    eventually(|| {
        let has_failed = dropped.try_recv() == Err(TryRecvError::Disconnected);
        Ok(stream.clear_error().is_ok() && has_failed)
    })?;
    let _gate = rig.hold(&stream)?;
    assert_all(&buffer.read()?, 1);
    Ok(())
}
