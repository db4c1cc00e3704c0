//! A graph keeps alive all that it uses, and lets go of it in the end.

use std::sync::{Arc, mpsc};
use std::thread;

use device_sync_core::{Error, Result};
use device_sync_data::{DeviceBuffer, Graph, HostBuffer, StreamDataExt, Tracked};

use super::{
    BoundedGate, LEN, PATIENCE, add, assert_all, filled, need_native_graphs, on_host,
    replayed_once, streams,
};
use crate::rig::{Outcome, Rig, assert_err, eventually, on_new_thread, stays};

cases![
    buffers_dropped_between_replays_go_to_nobody_else,
    a_buffer_dropped_in_the_body_stays_the_graphs,
    a_graph_dropped_under_its_replay_runs_to_its_end,
    a_kept_value_is_dropped_by_a_worker_after_the_last_replay,
    a_failed_capture_lets_go_of_its_closures,
    a_tracked_value_outlives_the_graphs_that_use_it,
    a_replaced_value_outlives_the_graphs_that_use_it,
    no_tracked_value_is_dropped_during_a_capture,
    a_buffer_whose_only_use_was_refused_is_not_written_by_a_replay,
];

fn buffers_dropped_between_replays_go_to_nobody_else(rig: &Rig) -> Outcome {
    let [stream] = streams(rig)?;
    let (input, mut x, mut y) = (filled(&stream, 1)?, filled(&stream, 0)?, on_host(rig, 0)?);
    let mut out = on_host(rig, 0)?;
    let mut graph = replayed_once(&stream, || {
        stream.copy(&input, &mut x).and(stream.copy(&x, &mut y)).and(stream.copy(&y, &mut out))
    })?;
    drop((input, x, y));
    let others = (0..6).map(|_| Ok((filled(&stream, 9)?, on_host(rig, 9)?)));
    let others = others.collect::<Outcome<Vec<_>>>()?;
    out.write()?.fill(0);
    graph.launch(&stream)?;
    assert_all(&out.read()?, 1);
    for (on_device, on_host) in others {
        assert_all(&on_device.to_vec(&stream)?, 9);
        assert_all(&on_host.read()?, 9);
    }
    Ok(())
}

fn a_buffer_dropped_in_the_body_stays_the_graphs(rig: &Rig) -> Outcome {
    let [stream] = streams(rig)?;
    let (input, unused, mut out) = (filled(&stream, 1)?, filled(&stream, 2)?, on_host(rig, 0)?);
    let mut graph = replayed_once(&stream, || {
        stream.copy(&input, &mut out)?;
        drop((input, unused));
        (0..4).try_for_each(|_| DeviceBuffer::<u32>::zeroed(&stream, LEN).map(drop))
    })?;
    let _others = (0..4).map(|_| filled(&stream, 9)).collect::<Outcome<Vec<_>>>()?;
    graph.launch(&stream)?;
    assert_all(&out.read()?, 1);
    Ok(())
}

fn a_graph_dropped_under_its_replay_runs_to_its_end(rig: &Rig) -> Outcome {
    for way in 0..3 {
        let [stream, other] = streams(rig)?;
        let (input, mut out) = (filled(&stream, 1)?, on_host(rig, 0)?);
        let mut graph = replayed_once(&stream, || {
            let mut temporary = DeviceBuffer::new(&stream, LEN)?;
            stream.copy(&input, &mut temporary).and(stream.copy(&temporary, &mut out))?;
            add(&stream, &mut out, 1)
        })?;
        out.write()?.fill(0);
        let gate = BoundedGate::on(rig, &stream)?;
        graph.launch(&stream)?;
        let all = (graph, input);
        match way {
            0 => drop(all),
            1 => on_new_thread(|| drop(all)),
            _ => other.enqueue(|| drop(all)).and_then(|()| other.synchronize())?,
        }
        let others = (0..4).map(|_| filled(&other, 9)).collect::<Outcome<Vec<_>>>()?;
        gate.open();
        assert_all(&out.read()?, 2);
        for buffer in others {
            assert_all(&buffer.to_vec(&other)?, 9);
        }
    }
    Ok(())
}

fn a_kept_value_is_dropped_by_a_worker_after_the_last_replay(rig: &Rig) -> Outcome {
    struct Reports(mpsc::Sender<thread::ThreadId>);
    impl Drop for Reports {
        fn drop(&mut self) {
            self.0.send(thread::current().id()).unwrap_or_default();
        }
    }
    let ([stream], mut sum) = (rig.streams()?, on_host(rig, 0)?);
    let ((sender, dropped_on), in_closure) = (mpsc::channel(), Arc::new(1));
    let amount = Arc::clone(&in_closure);
    let mut inner =
        Graph::capture(&stream, || stream.access(&mut sum).run(move |sum| sum[0] += *amount))?;
    inner.keep(Reports(sender));
    let mut outer = replayed_once(&stream, || inner.launch(&stream))?;
    let all_is_kept = || Ok(dropped_on.try_recv().is_err() && Arc::strong_count(&in_closure) == 2);
    drop(inner);
    stays("the outer graph keeps the value", all_is_kept)?;
    let gate = BoundedGate::on(rig, &stream)?;
    outer.launch(&stream)?;
    drop(outer);
    stays("the replay keeps the value", all_is_kept)?;
    gate.open();
    assert_ne!(dropped_on.recv_timeout(PATIENCE)?, thread::current().id());
    assert_eq!(sum.read()?[0], 2);
    eventually(|| Ok(Arc::strong_count(&in_closure) == 1))
}

fn a_failed_capture_lets_go_of_its_closures(rig: &Rig) -> Outcome {
    let ([stream], mut buffer) = (rig.streams()?, HostBuffer::<u32>::zeroed(rig.device, 1)?);
    let in_closure = Arc::new(1);
    let value = Arc::clone(&in_closure);
    let body =
        || stream.access(&mut buffer).run(move |it| it[0] = *value).and(Err(Error::NoMarkers));
    assert_err!(Graph::capture(&stream, body).map(drop), Error::NoMarkers);
    eventually(|| Ok(Arc::strong_count(&in_closure) == 1))?;
    assert_eq!(*buffer.read()?, [0]);
    Ok(())
}

fn a_tracked_value_outlives_the_graphs_that_use_it(rig: &Rig) -> Outcome {
    need_native_graphs(rig)?;
    let ([stream], value) = (rig.streams()?, Arc::new(()));
    let tracked = Tracked::new(Arc::clone(&value));
    let capture = || replayed_once(&stream, || stream.access(&tracked).launch(|_| ()));
    let graphs = [capture()?, capture()?];
    drop(tracked);
    for graph in graphs {
        stays("a graph keeps the value", || Ok(Arc::strong_count(&value) == 2))?;
        drop(graph);
    }
    eventually(|| Ok(Arc::strong_count(&value) == 1))
}

fn a_replaced_value_outlives_the_graphs_that_use_it(rig: &Rig) -> Outcome {
    need_native_graphs(rig)?;
    let ([stream], old) = (rig.streams()?, Arc::new(1));
    let mut tracked = Tracked::new(Arc::clone(&old));
    let graph = replayed_once(&stream, || stream.access(&tracked).launch(|_| ()))?;
    stream.access(&mut tracked).launch(|mut it| it.replace(Arc::new(2)))?;
    stream.synchronize()?;
    stays("the graph keeps the old value", || Ok(Arc::strong_count(&old) == 2))?;
    drop((graph, tracked));
    eventually(|| Ok(Arc::strong_count(&old) == 1))
}

fn no_tracked_value_is_dropped_during_a_capture(rig: &Rig) -> Outcome {
    let ([origin, outside], value) = (rig.streams()?, Arc::new(()));
    let [ours, theirs, pending] = [(); 3].map(|()| Tracked::new(Arc::clone(&value)));
    outside.access((&ours, &theirs)).launch(|_| ())?;
    outside.synchronize()?;
    let gate = BoundedGate::on(rig, &outside)?;
    outside.access(&pending).launch(|_| ())?;
    drop(pending);
    let mut were_kept = Ok(());
    let _graph = Graph::capture(&origin, || -> Result<()> {
        drop(ours);
        on_new_thread(|| drop(theirs));
        gate.open();
        outside.synchronize()?;
        were_kept = stays("the values are kept", || Ok(Arc::strong_count(&value) == 4));
        Ok(())
    })?;
    were_kept.and_then(|()| eventually(|| Ok(Arc::strong_count(&value) == 1)))
}

fn a_buffer_whose_only_use_was_refused_is_not_written_by_a_replay(rig: &Rig) -> Outcome {
    let [stream, taken] = rig.streams()?;
    let refused_use = || {
        let mut made = HostBuffer::from_slice(rig.device, &[666; LEN])?;
        assert_eq!(add(&taken, &mut made, 1), Err(Error::Capturing));
        Ok(())
    };
    let on_another_thread =
        || thread::scope(|it| it.spawn(|| Graph::capture(&stream, refused_use)).join());
    let (_, graph) = super::capture_with(&taken, || Ok(on_another_thread()))?;
    let mut graph = graph.expect("the use is refused")?;
    let next_owner = on_host(rig, 1)?;
    graph.launch(&stream).and(stream.synchronize())?;
    assert_all(&next_owner.read()?, 1);
    Ok(())
}
