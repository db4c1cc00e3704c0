//! Failure follows data, and not memory.

use device_sync_core::Stream;
use device_sync_data::{DeviceBuffer, HostBuffer, StreamDataExt};
use pollster::block_on;

use super::{LEN, assert_all, filled, on_host, streams};
use crate::cases::failure::assert_panicked;
use crate::rig::{Outcome, Rig, boom};

cases![
    whoever_reads_what_failed_work_wrote_fails,
    a_failure_passes_through_device_buffers,
    writing_all_of_a_buffer_makes_it_good_again,
    a_failed_reader_harms_nobody,
    a_later_failure_leaves_earlier_output_good,
    a_blocks_next_owner_inherits_no_failure,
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
