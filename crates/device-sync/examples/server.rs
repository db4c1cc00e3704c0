//! An async server's core: requests overlap on streams of their own, and each has a deadline.
//!
//! No thread blocks on the device. A request that runs late is answered at once with what it is
//! stuck behind, while its buffer lives on until the device is done with it.

use std::sync::Arc;
use std::time::Duration;

use device_sync::{Device, Result, Stream};
use tokio::task::JoinSet;

const DEADLINE: Duration = Duration::from_millis(200);

/// A library function that works on whichever stream is current. A gate stands in for a kernel.
fn launch_model(device: Device, input: Arc<Vec<f32>>, takes: Duration) -> Result<()> {
    let stream = device.current_stream()?;
    let kernel = stream.hold()?;
    std::thread::spawn(move || {
        std::thread::sleep(takes);
        kernel.open();
    });
    stream.keep_alive(input)
}

async fn handle(device: Device, id: u32, takes: Duration) -> Result<String> {
    let stream = Stream::builder(device).name(format!("request {id}")).build()?;
    let work = async {
        launch_model(device, Arc::new(vec![0.0; 1024]), takes)?;
        device.current_stream()?.mark()
    };
    let done = stream.scope(work).await??;
    // The work goes on past the deadline, and `keep_alive` has its buffer.
    Ok(match done.timeout(DEADLINE).await {
        Ok(()) => format!("request {id}: done"),
        Err(why) => format!("request {id}: {why}"),
    })
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> std::result::Result<(), Box<dyn std::error::Error>> {
    let device = device_sync::default_device()?;
    let mut requests = JoinSet::new();
    for (id, ms) in (0..).zip([90, 30, 1000, 60]) {
        requests.spawn(handle(device, id, Duration::from_millis(ms)));
    }
    while let Some(reply) = requests.join_next().await {
        println!("{}", reply??);
    }
    Ok(device.synchronize()?)
}
