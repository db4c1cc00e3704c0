//! What a graph shows of itself, and what observers see of it.

use std::sync::{Arc, mpsc};
use std::thread;

use device_sync_core::observe::{self, Observation};
use device_sync_core::{Capabilities, Stream};
use device_sync_data::{Graph, Stopwatch, StreamDataExt};

use super::{add, on_host};
use crate::rig::{Outcome, Rig};

cases![
    a_graph_prints_each_use_with_its_kind_line_and_stream,
    observers_see_a_replay_as_one_use_and_nothing_of_a_capture,
];

fn a_graph_prints_each_use_with_its_kind_line_and_stream(rig: &Rig) -> Outcome {
    let named = |name| Stream::builder(rig.device).name(name).build();
    let (main, side) = (named("main")?, named("a \"side\" stream")?);
    let (mut x, mut y, mut uses) = (on_host(rig, 0)?, on_host(rig, 0)?, Vec::new());
    let keeps_time = rig.device.capabilities().contains(Capabilities::TIMING);
    let mut watch = keeps_time.then(|| Stopwatch::new(rig.device)).transpose()?;
    let mut inner = Graph::capture(&main, || add(&main, &mut y, 1))?;
    let graph = Graph::capture(&main, || {
        uses.push((main.fill(&mut x, 1), "fill", line!(), "main"));
        uses.push((side.copy(&x, &mut y), "copy", line!(), "side"));
        uses.push((main.access(&y).run(|_| ()), "run", line!(), "main"));
        uses.push((inner.launch(&side), "graph", line!(), "side"));
        if let Some(watch) = &mut watch {
            uses.push((watch.start(&main), "start", line!(), "main"));
            uses.push((watch.stop(&main), "stop", line!(), "main"));
        }
        if rig.device.has_native_graphs() {
            uses.push((main.access(&x).launch(|_| ()), "launch", line!(), "main"));
        }
        Ok(())
    })?;
    let dot = graph.dot().to_string();
    assert!(dot.starts_with("digraph") && dot.trim_end().ends_with('}'), "{dot}");
    assert!(dot.matches("->").count() >= 3 && !dot.contains("a \"side\""), "{dot}");
    for (outcome, kind, line, stream) in uses {
        outcome?;
        let parts = [kind, &format!("reports.rs:{line}"), stream];
        let is_its_label = |text: &str| parts.iter().all(|part| text.contains(part));
        assert!(dot.lines().any(is_its_label), "no label has {parts:?} in {dot}");
    }
    Ok(())
}

fn observers_see_a_replay_as_one_use_and_nothing_of_a_capture(rig: &Rig) -> Outcome {
    let ([stream, side], input, mut out) = (rig.streams()?, on_host(rig, 1)?, on_host(rig, 0)?);
    let ((sender, seen), ours) = (mpsc::channel(), thread::current().id());
    let _observing = observe::subscribe(Arc::new(move |it: &Observation<'_>| {
        let word = match it {
            _ if thread::current().id() != ours => return,
            Observation::UseBegan { name, .. } => name,
            Observation::Touched { data, writes: true, .. } if data.kind == "Graph" => "closures",
            Observation::Touched { writes: false, .. } => "read",
            Observation::Touched { writes: true, .. } => "write",
            Observation::UseEnded { .. } => "ended",
            Observation::Recorded { .. } | Observation::Waited { .. } => "order",
            Observation::Queued { .. } => "task",
            _ => return,
        };
        sender.send(word).unwrap_or_default();
    }));
    let mut graph = Graph::capture(&stream, || {
        seen.try_iter().for_each(drop);
        stream.copy(&input, &mut out)?;
        side.wait_stream(&stream).and(add(&side, &mut out, 1))?;
        assert_eq!(Vec::from_iter(seen.try_iter()), [""; 0]);
        Ok(())
    })?;
    graph.launch(&stream)?;
    let mut of_data = Vec::from_iter(seen.try_iter().filter(|it| !["order", "task"].contains(it)));
    // The items come in no particular order.
    of_data.get_mut(1..4).unwrap_or_default().sort_unstable();
    assert_eq!(of_data, ["graph", "closures", "read", "write", "ended"]);
    Ok(())
}
