//! Plain values with no behaviour of their own, which every later layer may name.

mod call_site;
mod ids;
mod memory;
mod options;
mod outcomes;
mod uuid;

pub(crate) use call_site::{RecordSite, Site};
pub(crate) use ids::Position;
pub use ids::StreamId;
pub use memory::{Address, MemoryInfo, MemoryKind, MemoryModel};
pub use options::{
    Capabilities, EventFlags, EventOptions, Priority, StreamImport, StreamKind, StreamOptions,
};
pub use outcomes::{CompletionStatus, IpcHandle, Progress, RecordOutcome, SavedDevice, signed_ms};
pub use uuid::DeviceUuid;
