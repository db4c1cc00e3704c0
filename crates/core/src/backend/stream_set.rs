//! The default stream, for a runtime that has none.

use std::ops::Deref;
use std::sync::Arc;
use std::{fmt, iter};

use crate::device::Result;
use crate::threading::sync::{Mutex, WeakList};
use crate::values::{Progress, StreamKind};

/// One device's streams, for a runtime that has no default stream and no wait for a whole device.
///
/// Create an ordinary stream for every [`StreamKind`], [`add`](Self::add) it, and use the
/// [`Member`] as the backend's stream. Before each operation, make it wait for those that are
/// [`implied`](Member::implied). An operation on the default stream thus costs a wait for each live
/// blocking stream.
pub struct StreamSet<S>(Arc<Lists<S>>);

/// The default, the blocking and the non-blocking streams.
type Lists<S> = [Mutex<WeakList<S>>; 3];

/// A stream of a [`StreamSet`], which it derefs to. Dropping it takes it out.
pub struct Member<S> {
    stream: Arc<S>,
    kind: StreamKind,
    lists: Arc<Lists<S>>,
}

impl<S> StreamSet<S> {
    /// Takes in a new stream of this kind.
    pub fn add(&self, stream: S, kind: StreamKind) -> Member<S> {
        let (stream, [default, blocking, non_blocking]) = (Arc::new(stream), &*self.0);
        let list = match kind {
            StreamKind::Default => default,
            StreamKind::Blocking | StreamKind::PerThread => blocking,
            StreamKind::NonBlocking => non_blocking,
        };
        list.lock().add(&stream);
        Member { stream, kind, lists: Arc::clone(&self.0) }
    }

    /// All of them, for `synchronize_device`.
    pub fn all(&self) -> Vec<Arc<S>> {
        self.0.iter().flat_map(|list| list.lock().live()).collect()
    }
}

impl<S> Member<S> {
    /// The streams whose work so far this one's next operation must wait for.
    pub fn implied(&self) -> Vec<Arc<S>> {
        let [default, blocking, _] = &*self.lists;
        match self.kind {
            StreamKind::Default => blocking.lock().live(),
            StreamKind::Blocking | StreamKind::PerThread => default.lock().live(),
            StreamKind::NonBlocking => Vec::new(),
        }
    }

    /// `query_stream`, from a question about one stream alone.
    pub fn query_with(&self, ask: impl Fn(&S) -> Result<Progress>) -> Result<Progress> {
        let covered = self.covered();
        let mut answers = covered.iter().map(|stream| ask(stream));
        answers.find(|answer| *answer != Ok(Progress::Done)).unwrap_or(Ok(Progress::Done))
    }

    /// The streams that `query_stream` and `synchronize_stream` are about: this one, and for the
    /// default stream also the blocking ones.
    pub fn covered(&self) -> Vec<Arc<S>> {
        let others = if self.kind == StreamKind::Default { self.implied() } else { Vec::new() };
        iter::once(Arc::clone(&self.stream)).chain(others).collect()
    }
}

impl<S> Deref for Member<S> {
    type Target = S;

    fn deref(&self) -> &S {
        &self.stream
    }
}

impl<S> Default for StreamSet<S> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<S> fmt::Debug for StreamSet<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StreamSet").finish_non_exhaustive()
    }
}

impl<S> fmt::Debug for Member<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Member").field("kind", &self.kind).finish_non_exhaustive()
    }
}

#[cfg(all(test, not(device_sync_loom)))]
mod tests {
    use super::*;

    fn names(streams: Vec<Arc<String>>) -> Vec<String> {
        streams.iter().map(ToString::to_string).collect()
    }

    #[test]
    fn only_the_default_and_the_blocking_streams_wait_for_each_other() {
        let set = StreamSet::default();
        let (default, free) = (
            set.add("default".to_owned(), StreamKind::Default),
            set.add("free".to_owned(), StreamKind::NonBlocking),
        );
        let [a, b] = ["a", "b"].map(|name| set.add(name.to_owned(), StreamKind::Blocking));
        assert_eq!(names(default.implied()), ["a", "b"]);
        assert_eq!(names(a.implied()), ["default"]);
        assert_eq!(names(a.covered()), ["a"]);
        assert!(free.implied().is_empty());
        drop(b);
        assert_eq!(names(default.covered()), ["default", "a"]);
        assert_eq!(names(set.all()), ["default", "a", "free"]);
    }
}
