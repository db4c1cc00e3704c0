//! Clients that each send their next request as soon as they have the reply to the last.

use std::cell::RefCell;
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use tokio::runtime::Runtime;
use tokio::task::{JoinSet, yield_now};

use super::request::{Outcome, Request};
use crate::{Result, system};

/// How long the clients of one sample go on sending.
const LENGTH: Duration = Duration::from_millis(80);

fn next_request() -> Request {
    static SENT: AtomicU32 = AtomicU32::new(1);
    Request(SENT.fetch_add(1, Ordering::Relaxed))
}

/// Runs a client for each connection. It gives the requests a second, the 99th percentile of their
/// times in microseconds, and the microseconds of processor time for each.
///
/// `serve` takes a connection and gives it back with the reply, so that it can go to another thread.
pub(super) fn sample<C: Send + 'static, F: Future<Output = Outcome<C>> + Send>(
    runtime: &Runtime,
    connections: &RefCell<Vec<C>>,
    serve: impl Fn(C, Request) -> F + Copy + Send + 'static,
) -> Result<[f64; 3]> {
    let (used, start) = (system::cpu_time(), Instant::now());
    let client = |mut connection| async move {
        let (mut times, mut sent) = (Vec::new(), start);
        while sent < start + LENGTH {
            // A request first waits its turn, as one from a socket would, and that counts as its time.
            yield_now().await;
            connection = serve(connection, next_request()).await?;
            let answered = Instant::now();
            times.push(answered - sent);
            sent = answered;
        }
        Outcome::Ok((connection, times))
    };
    let ended = runtime.block_on(async {
        JoinSet::from_iter(connections.take().into_iter().map(client)).join_all().await
    });
    let (elapsed, used) = (start.elapsed(), system::cpu_time() - used);

    let mut all = Vec::new();
    for client in ended {
        let (connection, times) = client.map_err(|error| error.to_string())?;
        connections.borrow_mut().push(connection);
        all.push(times);
    }
    Ok(figures(all, elapsed, used))
}

/// As [`sample`], with no executor: each of `threads` goes round its share of the connections.
///
/// It is the floor. `serve` takes the reply to a connection's last request, which has had a whole
/// round to end, and queues the next. So nothing is recorded, polled or woken. Its processor time
/// includes spinning, if the GPU is the limit.
pub(super) fn sample_in_turn<C: Send>(
    threads: usize,
    connections: &mut [Box<C>],
    serve: fn(&mut C, Request) -> Outcome,
) -> Result<[f64; 3]> {
    let (used, start) = (system::cpu_time(), Instant::now());
    let go_round = |share: &mut [Box<C>]| {
        let (mut times, mut sent) = (Vec::new(), start);
        while sent < start + LENGTH {
            share.iter_mut().try_for_each(|connection| serve(connection, next_request()))?;
            let answered = Instant::now();
            times.push(answered - sent);
            sent = answered;
        }
        Outcome::Ok(vec![times; share.len()])
    };
    let shares = connections.chunks_mut(connections.len().div_ceil(threads));
    let ended = thread::scope(|scope| {
        let running = Vec::from_iter(shares.map(|share| scope.spawn(|| go_round(share))));
        running.into_iter().map(|it| it.join().map_err(|_| "a thread panicked")?).collect()
    });
    let (elapsed, used) = (start.elapsed(), system::cpu_time() - used);
    let times: Vec<Vec<_>> = Outcome::map_err(ended, |error| error.to_string())?;
    Ok(figures(times.concat(), elapsed, used))
}

/// `clients` has the times of each client's requests.
fn figures(clients: Vec<Vec<Duration>>, elapsed: Duration, used: Duration) -> [f64; 3] {
    let count = clients.iter().map(Vec::len).sum::<usize>() as f64;
    let micros = |time: Duration| time.as_secs_f64() * 1e6;
    [count / elapsed.as_secs_f64(), micros(percentile_99(&clients)), micros(used) / count]
}

/// Every client has the same weight. One that is starved sends few requests, and would otherwise
/// improve the figure.
fn percentile_99(clients: &[Vec<Duration>]) -> Duration {
    let mut all = Vec::from_iter(clients.iter().flat_map(|times| {
        times.iter().map(|&time| (time, 1.0 / (times.len() * clients.len()) as f64))
    }));
    all.sort_by_key(|&(time, _)| time);
    let mut share_above = 0.0;
    let reaches_the_top_percent = |&(_, weight): &(Duration, f64)| {
        share_above += weight;
        share_above >= 0.01
    };
    all.into_iter().rfind(reaches_the_top_percent).map_or(Duration::ZERO, |(time, _)| time)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_starved_client_shows_in_the_percentile() {
        let [quick, slow] = [1, 1000].map(Duration::from_millis);
        assert_eq!(percentile_99(&[vec![quick; 1000], vec![slow]]), slow);
        assert_eq!(percentile_99(&[[vec![quick; 1000], vec![slow]].concat()]), quick);
    }
}
