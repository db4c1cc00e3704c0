//! Which runtime is loaded, and what AMD's source shows to be wrong with it.

use std::env;
use std::ffi::c_int;

use device_sync_core::Capabilities;

const IGNORE_PRIORITY: &str = "DEBUG_HIP_IGNORE_STREAM_PRIORITY";

/// The kind and version of a runtime.
#[derive(Clone, Copy)]
pub(crate) struct Release {
    /// The major and the minor version. If it is unknown, the runtime counts as the oldest.
    pub(crate) version: Option<(c_int, c_int)>,
    /// This is AMD's layer over CUDA, which has none of the faults of AMD's own runtime.
    pub(crate) is_over_cuda: bool,
}

impl Release {
    #[inline]
    pub(crate) fn is_amd(self) -> bool {
        !self.is_over_cuda
    }

    fn is_amd_before(self, major: c_int, minor: c_int) -> bool {
        self.is_amd() && self.version < Some((major, minor))
    }

    fn is_amd_from(self, major: c_int, minor: c_int) -> bool {
        self.is_amd() && self.version >= Some((major, minor))
    }

    /// In 5.7 a branch of a graph can start before the stream's earlier work has ended
    /// (`FillCommands`), and up to 6.2 a nested graph does not wait for nodes on other branches
    /// (`ChildGraphNode::UpdateEventWaitLists`).
    pub(crate) fn graphs_lose_order(self) -> bool {
        self.is_amd_before(6, 3)
    }

    /// In 5.7 and 6.1, `hipStreamWaitEvent` reads the event's last stream without checking that it
    /// lives.
    pub(crate) fn waits_read_dead_streams(self) -> bool {
        self.is_amd_before(6, 2)
    }

    /// From 6.2 to 7.2.0, `hipEventQuery` ruins a capture that the event's last stream has begun
    /// since the record. The runtime's version number does not tell 7.2.0 from 7.2.1.
    pub(crate) fn queries_ruin_later_captures(self) -> bool {
        self.is_amd_from(6, 2) && self.is_amd_before(7, 3)
    }

    /// Before 6.1, no stream can be queried or synchronized while any is captured in global mode,
    /// whatever mode the calling thread is in (`Stream::StreamCaptureOngoing`).
    pub(crate) fn ignores_relaxed_mode(self) -> bool {
        self.is_amd_before(6, 1)
    }

    /// Why a capability cannot be offered, though the runtime has its calls.
    pub(crate) fn why_broken(self, capability: Capabilities) -> Option<&'static str> {
        match capability {
            Capabilities::IPC if self.is_amd_before(7, 0) => Some(
                "in AMD's runtime before version 7, an interprocess event always reads as finished",
            ),
            Capabilities::IPC if self.is_amd() => Some(
                "AMD's runtime opens any bytes as an interprocess event, and in most of its \
                 versions a wait for one fails from the 33rd record",
            ),
            Capabilities::PRIORITIES if self.ignores_priorities() => Some(
                "this version of AMD's runtime gives every stream the same priority, unless \
                 DEBUG_HIP_IGNORE_STREAM_PRIORITY is 0",
            ),
            _ => None,
        }
    }

    /// The switch is on by default from HIP 7.16, which is ROCm 10.1. The runtime still reports three
    /// levels then (ROCm/rocm-systems#8485).
    fn ignores_priorities(self) -> bool {
        let is_on = |value: &str| value == "true" || value.parse().is_ok_and(|it: i32| it != 0);
        match env::var(IGNORE_PRIORITY) {
            Ok(value) => self.is_amd_from(7, 0) && is_on(&value),
            Err(_) => self.is_amd_from(7, 16),
        }
    }
}
