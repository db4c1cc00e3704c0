//! Events shared between processes.

use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;
use std::process::{self, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use device_sync_core::{Capabilities, Error, Event, EventFlags};

use crate::child;
use crate::rig::{Outcome, Rig, assert_err};

cases![bad_handles_are_refused, every_wait_holds_for_100_rounds_between_two_processes,];

const ROUNDS: u32 = 100;
/// In the second process: the folder through which the first passes the handle and the round.
const FOLDER: &str = "DEVICE_SYNC_KIT_FOLDER";

fn bad_handles_are_refused(rig: &Rig) -> Outcome {
    for len in [0, 63, 65] {
        assert_err!(Event::from_ipc_handle(rig.device, &vec![0; len]), Error::InvalidHandle { .. });
    }
    assert_err!(
        Event::on(rig.device, EventFlags::empty())?.ipc_handle(),
        Error::InvalidFlags { .. }
    );
    assert_err!(Event::with_flags(rig.ty, EventFlags::INTERPROCESS).ipc_handle(), Error::Unbound);
    rig.need(Capabilities::IPC)?;
    // The last is what another runtime's handles look like.
    let mut text = [0; 64];
    text[..16].copy_from_slice(b"/hip_1234_567890");
    for bytes in [[0; 64], text] {
        assert_err!(Event::from_ipc_handle(rig.device, &bytes), Error::InvalidHandle { .. });
    }
    let event = Event::on(rig.device, EventFlags::INTERPROCESS)?;
    assert_err!(event.marker(), Error::SharedEvent);
    assert_err!(
        Event::from_ipc_handle(rig.foreign_device()?, &event.ipc_handle()?),
        Error::Unsupported { .. }
    );
    Ok(())
}

fn every_wait_holds_for_100_rounds_between_two_processes(rig: &Rig) -> Outcome {
    rig.need(Capabilities::IPC | Capabilities::GATES)?;
    if let Some(folder) = env::var_os(FOLDER) {
        return wait_in_each_round(rig, folder.as_ref());
    }
    let folder = env::temp_dir().join(format!("device-sync-kit-{}", process::id()));
    let ([stream], mut event) = (rig.streams()?, Event::on(rig.device, EventFlags::INTERPROCESS)?);
    fs::create_dir_all(&folder)?;
    fs::write(folder.join("handle"), event.ipc_handle()?)?;
    let mut again = child::this_case_again()?;
    let mut peer =
        again.env(FOLDER, &folder).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let (mut to_peer, from_peer) =
        peer.stdin.take().zip(peer.stdout.take()).expect("both are piped");
    let mut replies = BufReader::new(from_peer).lines();
    let mut expect =
        |word| replies.next().transpose().map(|line| assert_eq!(line.as_deref(), Some(word)));

    expect("opened")?;
    for round in 0..ROUNDS {
        let gate = stream.hold()?;
        event.record(&stream)?;
        writeln!(to_peer, "recorded")?;
        expect("waiting")?;
        // Time for a wait that does not hold to go ahead and read the old round.
        thread::sleep(Duration::from_millis(2));
        fs::write(folder.join("round"), round.to_string())?;
        gate.open();
        expect("passed")?;
    }
    assert!(peer.wait()?.success());
    Ok(fs::remove_dir_all(folder)?)
}

fn wait_in_each_round(rig: &Rig, folder: &Path) -> Outcome {
    let [stream] = rig.streams()?;
    let event = Event::from_ipc_handle(rig.device, &fs::read(folder.join("handle"))?)?;
    println!("opened");
    for round in 0..ROUNDS {
        assert_eq!(io::stdin().lines().next().transpose()?.as_deref(), Some("recorded"));
        assert!(!event.query()?, "round {round}");
        println!("waiting");
        if round % 4 == 3 {
            event.synchronize()?;
        } else {
            event.block(&stream)?;
            stream.synchronize()?;
        }
        assert_eq!(fs::read_to_string(folder.join("round"))?, round.to_string());
        println!("passed");
    }
    Ok(())
}
