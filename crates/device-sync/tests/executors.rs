//! Futures on tokio. The conformance kit runs them on pollster and by hand.

use std::sync::Arc;
use std::time::Duration;

use device_sync::{Completion, Device, Error, Result, Stream, select};
use tokio::task::{JoinSet, yield_now};
use tokio::time::timeout;

const DEADLINE: Duration = Duration::from_secs(60);

fn cpu() -> Device {
    select("cpu").unwrap()
}

/// Many tasks, each checking between awaits that its own stream is current.
async fn tasks_keep_their_streams() {
    let mut tasks = JoinSet::new();
    for _ in 0..64 {
        let stream = Stream::new(cpu()).unwrap();
        let own = stream.clone();
        tasks.spawn(stream.scope(async move {
            for _ in 0..50 {
                own.enqueue(|| ())?;
                own.mark()?.await?;
                yield_now().await;
                assert_eq!(cpu().current_stream()?, own);
            }
            Result::<()>::Ok(())
        }));
    }
    let outcomes = timeout(DEADLINE, tasks.join_all()).await.unwrap();
    assert_eq!(outcomes, vec![Ok(Ok(())); 64]);
    assert!(cpu().current_stream().unwrap().is_default());
}

#[tokio::test]
async fn scopes_hold_on_one_thread() {
    tasks_keep_their_streams().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn scopes_follow_tasks_between_threads() {
    tasks_keep_their_streams().await;
}

#[tokio::test]
async fn a_wait_that_is_cancelled_can_be_made_again() {
    let (stream, buffer) = (Stream::new(cpu()).unwrap(), Arc::new(()));
    let gate = stream.hold().unwrap();
    stream.keep_alive(buffer.clone()).unwrap();
    let marker = stream.mark().unwrap();
    assert!(timeout(Duration::from_millis(5), &marker).await.is_err());
    let task = tokio::spawn(marker.clone().into_future());
    yield_now().await;
    task.abort();
    assert!(task.await.unwrap_err().is_cancelled());
    assert_eq!(Arc::strong_count(&buffer), 2);
    gate.open();
    assert_eq!(timeout(DEADLINE, marker).await, Ok(Ok(())));
}

#[tokio::test]
async fn a_completion_carries_an_error_from_host_work_to_a_task() {
    let (stream, done) = (Stream::new(cpu()).unwrap(), Completion::new());
    let task = tokio::spawn(done.clone().into_future());
    yield_now().await;
    stream.enqueue(move || done.set_failed("bad input").unwrap()).unwrap();
    let outcome = timeout(DEADLINE, task).await.unwrap().unwrap();
    assert!(matches!(outcome, Err(Error::Failed { message, .. }) if &*message == "bad input"));
}

#[test]
fn a_waker_may_outlive_its_runtime() {
    let stream = Stream::new(cpu()).unwrap();
    let gate = stream.hold().unwrap();
    let mut future = stream.mark().unwrap().into_future();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    assert!(
        runtime.block_on(async { timeout(Duration::from_millis(1), &mut future).await }).is_err()
    );
    drop((runtime, gate));
    assert_eq!(pollster::block_on(future), Ok(()));
}

#[test]
fn a_deadline_needs_no_timer_from_the_executor() {
    let stream = Stream::new(cpu()).unwrap();
    let _gate = stream.hold().unwrap();
    let late = stream.mark().unwrap().timeout(Duration::from_millis(5));
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    assert!(matches!(runtime.block_on(late), Err(Error::Timeout { .. })));
}
