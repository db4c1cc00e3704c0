//! The device-sync contract as a test suite. A backend runs all of it with one line:
//!
//! ```no_run
//! // tests/conformance.rs
//! use device_sync_conformance::{Subject, suite};
//!
//! suite!(Subject::new("mine", device_sync_cpu::Cpu::with_devices(2)));
//! ```
//!
//! ```toml
//! [[test]]
//! name = "conformance"
//! harness = false
//! ```
//!
//! Each case is a named test with a deadline. One that cannot run, for want of a device or an
//! ability, shows as ignored with the reason. Cases run one at a time, because a shut gate stalls
//! some driver calls for the whole process.
//!
//! A failure names the rule that its case checks, and a hang also lists what is pending. After
//! either, each later case runs in a fresh process, so that one bug fails its own cases only.
//!
//! | variable | effect |
//! |---|---|
//! | `DEVICE_SYNC_REQUIRE=cuda,hip` | These backends fail, and are not ignored, if they have no device. |
//! | `DEVICE_SYNC_SEED=7` | The random programs run this seed alone. |
//!
//! The cases get their order from gates, so a held stream must leave the others running. The first
//! case checks that. If it fails, those that need a gate are ignored, since they would only hang.

mod cases;
mod child;
mod hang;
mod harness;
mod rig;
mod rules;
mod stamps;
mod subject;
mod system;
mod verdict;

pub use stamps::Stamps;
pub use subject::Subject;
pub use verdict::{Verdict, ignored};

/// Writes a `main` that runs every case against a [`Subject`].
#[macro_export]
macro_rules! suite {
    ($subject:expr $(,)?) => {
        fn main() -> ::std::process::ExitCode {
            $crate::Subject::main($subject)
        }
    };
}
