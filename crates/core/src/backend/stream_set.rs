//! The default stream, for a runtime that has none.

use std::ops::Deref;
use std::sync::{Arc, Weak};
use std::{fmt, iter};

use super::{Progress, StreamKind};
use crate::Result;
use crate::sync::Mutex;

/// One device's streams, for a runtime that has no default stream and no wait for a whole device.
///
/// Create an ordinary stream for every [`StreamKind`], [`add`](Self::add) it, and use the [`Member`]
/// as the backend's stream. Before each operation, make it wait for those that are
/// [`implied`](Member::implied).
pub struct StreamSet<S>(Arc<List<S>>);

type List<S> = Mutex<Vec<(StreamKind, Weak<S>)>>;

/// A stream of a [`StreamSet`], which it derefs to. Dropping it takes it out.
pub struct Member<S> {
    stream: Arc<S>,
    kind: StreamKind,
    list: Arc<List<S>>,
}

fn chosen<S>(list: &List<S>, filter: impl Fn(StreamKind) -> bool) -> Vec<Arc<S>> {
    list.lock()
        .iter()
        .filter(|(kind, _)| filter(*kind))
        .filter_map(|(_, stream)| stream.upgrade())
        .collect()
}

impl<S> StreamSet<S> {
    /// Takes in a new stream of this kind.
    pub fn add(&self, stream: S, kind: StreamKind) -> Member<S> {
        let (stream, mut list) = (Arc::new(stream), self.0.lock());
        if list.len() == list.capacity() {
            list.retain(|(_, stream)| stream.strong_count() > 0);
            // Room for as many again, so that this costs a constant for each stream.
            let live = list.len();
            list.reserve(live);
        }
        list.push((kind, Arc::downgrade(&stream)));
        Member { stream, kind, list: Arc::clone(&self.0) }
    }

    /// All of them, for `synchronize_device`.
    pub fn all(&self) -> Vec<Arc<S>> {
        chosen(&self.0, |_| true)
    }
}

impl<S> Member<S> {
    /// The streams whose work so far this one's next operation must wait for.
    pub fn implied(&self) -> Vec<Arc<S>> {
        match self.kind {
            StreamKind::NonBlocking => Vec::new(),
            StreamKind::Default => chosen(&self.list, |kind| {
                !matches!(kind, StreamKind::NonBlocking | StreamKind::Default)
            }),
            _ => chosen(&self.list, |kind| kind == StreamKind::Default),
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
