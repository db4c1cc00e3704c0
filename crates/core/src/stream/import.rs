//! Importing a native stream, which gives the `Stream` that it already has if there is one.

use std::sync::atomic::Ordering;

use super::Stream;
use super::claim::Claim;
use super::identities::{Found, Identity};
use crate::device::{NativeHandle, Result};
use crate::progress::LastRecord;
use crate::values::{Capabilities, RecordSite, StreamId, StreamImport, StreamKind};

impl Stream {
    pub(crate) fn import(native: NativeHandle, import: StreamImport) -> Result<Self> {
        let StreamImport { options, keeps_alive } = import;
        let (device, epoch, kind) = (native.device(), native.epoch, options.kind);
        if kind == StreamKind::Default {
            return Ok(device.default_stream()?.with_claim(keeps_alive.then_some(native)));
        }
        let identity = Identity::of(&native, kind)?;
        // The driver does not tell the kind of a stream that is being captured.
        let is_guess = identity.is_some()
            && device.capabilities().contains(Capabilities::CAPTURE)
            && device.table().is_capturing(&native) != Ok(false);
        let kind = (!is_guess).then_some(kind);
        // A value that is not needed must not be dropped under the table's lock.
        let mut spare = Some(native);
        let make = || {
            let native = spare.take().unwrap_or_else(|| unreachable!("this is called once"));
            Self::from_native(native, options, Some(keeps_alive))
        };
        let found = match identity {
            Some(identity) => device.identities().find_or_insert(identity, (epoch, kind), make),
            None => Found::New { stream: make(), follows: None },
        };
        let stream = match found {
            Found::Existing(stream) => stream,
            Found::New { stream, follows } => {
                follows.inspect(|&earlier| stream.follow(earlier));
                stream
            }
        };
        // Others may now hold or capture the stream unseen, so no record can be put off any more.
        // If this one fails, whoever needs it tries again.
        if !stream.0.state.was_imported.swap(true, Ordering::Relaxed) {
            let _ = stream.0.record_uses();
        }
        Ok(stream.with_claim(spare.filter(|_| keeps_alive)))
    }

    /// Gives this handle a claim, unless it has nothing to keep alive. A stream that core created
    /// keeps itself.
    fn with_claim(self, native: Option<NativeHandle>) -> Self {
        let keeps_first_owner = self.0.is_imported && self.0.state.outlives_its_work();
        let claim = (keeps_first_owner || native.is_some()).then(|| Claim::new(&self.0, native));
        Self(self.0, claim)
    }

    /// Takes on the failure and the waits of a stream whose work lies before its own. It makes that
    /// one's last record too, which could otherwise land behind a gate or in a capture of this one.
    fn follow(&self, earlier: StreamId) {
        let Some(earlier) = self.device().device_type().streams().get(earlier) else { return };
        let end = earlier.point(earlier.stream().take_position());
        self.0.state.depend_on(earlier.stream(), end.position);
        self.0.timeline().add_dependency(&earlier, end);
        let mut last = earlier.stream().last_record().lock();
        if matches!(*last, LastRecord::ToBeMade)
            && let Ok(marker) = self.0.mark_outside_capture(RecordSite::first())
        {
            *last = marker.version().cloned().map_or(LastRecord::ToBeMade, LastRecord::ByImport);
        }
    }

    /// The backend's value that holds the owner which came with this handle, or else the stream's.
    #[inline]
    pub(crate) fn owning_native(&self) -> &NativeHandle {
        self.1.as_deref().and_then(Claim::native).unwrap_or(&self.0.native)
    }
}
