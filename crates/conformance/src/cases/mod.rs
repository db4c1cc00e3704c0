//! The cases, a module for each part of the contract.

use std::error::Error;

use device_sync_core::Device;

use crate::Subject;
use crate::rig::{Outcome, Rig};

/// Lists a module's cases. One that is left out is dead code, which the compiler reports.
macro_rules! cases {
    ($($name:ident),* $(,)?) => {
        pub(crate) const CASES: &[(&str, $crate::cases::KitBody)] = &[$((stringify!($name), $name)),*];
    };
}

mod backends;
mod callbacks;
mod completion;
mod data;
mod events;
mod failure;
mod faults;
mod futures;
mod graphs;
mod guards;
mod host_work;
mod ipc;
mod legacy;
mod ordering;
mod process;
mod random;
mod shared;
mod streams;
mod timeouts;
mod timing;

pub(crate) use events::static_dispatch;

pub(crate) type KitBody = fn(&Rig) -> Outcome;
pub(crate) type OwnBody = fn(Device) -> Result<(), Box<dyn Error>>;

#[derive(Clone, Copy)]
pub(crate) enum Body {
    Kit(KitBody),
    Own(OwnBody),
}

#[derive(Clone)]
pub(crate) struct Case {
    pub(crate) name: String,
    pub(crate) body: Body,
    /// It uses the device's own kernels and copies in place of host work.
    pub(crate) native: bool,
    /// It needs a process of its own.
    pub(crate) isolated: bool,
}

impl Case {
    pub(crate) fn new(name: String, body: Body) -> Self {
        let (native, isolated) = (name.starts_with("native::"), name.starts_with("isolated::"));
        Self { name, body, native, isolated }
    }
}

pub(crate) fn all(subject: &Subject) -> impl Iterator<Item = Case> {
    let groups = [
        ("events", events::CASES),
        ("timing", timing::CASES),
        ("shared", shared::CASES),
        ("streams", streams::CASES),
        ("ordering", ordering::CASES),
        ("legacy", legacy::CASES),
        ("random", random::CASES),
        ("native::ordering", ordering::CASES),
        ("native::legacy", legacy::CASES),
        ("native::random", random::CASES),
        ("guards", guards::CASES),
        ("failure", failure::CASES),
        ("host_work", host_work::CASES),
        ("callbacks", callbacks::CASES),
        ("futures", futures::CASES),
        ("completion", completion::CASES),
        ("timeouts", timeouts::CASES),
        ("backends", backends::CASES),
        ("data::order", data::order::CASES),
        ("data::copies", data::copies::CASES),
        ("data::failure", data::failure::CASES),
        ("data::lifetime", data::lifetime::CASES),
        ("graphs::capture", graphs::capture::CASES),
        ("graphs::illegal", graphs::illegal::CASES),
        ("graphs::replay", graphs::replay::CASES),
        ("graphs::lifetime", graphs::lifetime::CASES),
        ("graphs::nesting", graphs::nesting::CASES),
        ("graphs::failure", graphs::failure::CASES),
        ("graphs::guards", graphs::guards::CASES),
        ("graphs::arena", graphs::arena::CASES),
        ("graphs::stopwatch", graphs::stopwatch::CASES),
        ("graphs::reports", graphs::reports::CASES),
        ("graphs::threads", graphs::threads::CASES),
        ("graphs::random", graphs::random::CASES),
        ("isolated::graphs::pool", graphs::pool::CASES),
        ("isolated::graphs::process", graphs::process::CASES),
        ("isolated::data::pool", data::pool::CASES),
        ("isolated::data::process", data::process::CASES),
        ("isolated::ipc", ipc::CASES),
        ("isolated::process", process::CASES),
        ("isolated::faults", faults::CASES),
    ];
    let kit = groups.into_iter().flat_map(|(group, cases)| {
        cases
            .iter()
            .map(move |&(name, body)| Case::new(format!("{group}::{name}"), Body::Kit(body)))
    });
    kit.chain(subject.own.iter().cloned())
}
