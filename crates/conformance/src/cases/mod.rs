//! The cases, a module for each part of the contract.

use std::error::Error;

use device_sync_core::Device;

use crate::rig::{Outcome, Rig};
use crate::rules::{self, Rule};
use crate::{Subject, Verdict};

/// Lists a module's cases, each with its rule if that is not the group's. One that is left out is
/// dead code, which the compiler reports.
macro_rules! cases {
    ($($name:ident $(: $rule:ident)?),* $(,)?) => {
        pub(crate) const CASES: &[$crate::cases::Listed] =
            &[$((stringify!($name), $name, &[$($crate::rules::$rule)?])),*];
    };
}

mod backends;
mod callbacks;
mod completion;
mod data;
mod direct;
mod events;
mod failure;
mod faults;
mod futures;
mod graphs;
mod guards;
mod held_streams;
mod host_work;
mod ipc;
mod legacy;
mod mixed_work;
mod ordering;
mod process;
mod random;
mod shared;
mod streams;
mod timeouts;
mod timing;

pub(crate) use direct::DirectCases;
pub(crate) use events::static_dispatch;
pub(crate) use held_streams::ADVICE as STALL_ADVICE;

pub(crate) type KitBody = fn(&Rig) -> Outcome;
/// A case's name, its body, and its own rule or none.
pub(crate) type Listed = (&'static str, KitBody, &'static [Rule]);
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
    /// `None` for a case of the backend's own.
    rule: Option<Rule>,
}

impl Case {
    pub(crate) fn new(name: String, body: Body, rule: Option<Rule>) -> Self {
        let (native, isolated) = (name.starts_with("native::"), name.starts_with("isolated::"));
        Self { name, body, native, isolated, rule }
    }

    /// A failure that names the case's rule once, though the reason may be a child's whole verdict.
    pub(crate) fn failed(&self, reason: String) -> Verdict {
        match self.rule.map(|rule| format!("This case checks {rule}.")) {
            Some(line) if !reason.contains(&line) => Verdict::Failed(format!("{reason}\n{line}")),
            _ => Verdict::Failed(reason),
        }
    }
}

pub(crate) fn all(subject: &Subject) -> impl Iterator<Item = Case> {
    let groups = [
        ("held_streams", held_streams::CASES, rules::HELD_STREAMS),
        ("native::held_streams", held_streams::CASES, rules::HELD_STREAMS),
        ("events", events::CASES, rules::VERSIONS),
        ("timing", timing::CASES, rules::TIMING),
        ("shared", shared::CASES, rules::SHARED),
        ("streams", streams::CASES, rules::STREAM_ORDER),
        ("ordering", ordering::CASES, rules::VISIBILITY),
        ("legacy", legacy::CASES, rules::DEFAULT_STREAM),
        ("random", random::CASES, rules::VISIBILITY),
        ("native::ordering", ordering::CASES, rules::VISIBILITY),
        ("native::legacy", legacy::CASES, rules::DEFAULT_STREAM),
        ("native::random", random::CASES, rules::VISIBILITY),
        ("mixed_work", mixed_work::CASES, rules::STREAM_ORDER),
        ("native::mixed_work", mixed_work::CASES, rules::STREAM_ORDER),
        ("direct", subject.direct.events, rules::DROPS),
        ("direct", subject.direct.graphs, rules::REPLAY),
        ("guards", guards::CASES, rules::GUARDS),
        ("failure", failure::CASES, rules::PANICS),
        ("host_work", host_work::CASES, rules::HOST_WORK),
        ("callbacks", callbacks::CASES, rules::ENDED),
        ("futures", futures::CASES, rules::ENDED),
        ("completion", completion::CASES, rules::COMPLETIONS),
        ("timeouts", timeouts::CASES, rules::ENDED),
        ("backends", backends::CASES, rules::ACROSS_BACKENDS),
        ("data::order", data::order::CASES, rules::DATA_ORDER),
        ("data::copies", data::copies::CASES, rules::DATA_ORDER),
        ("data::memory", data::memory::CASES, rules::DATA_ORDER),
        ("data::failure", data::failure::CASES, rules::DATA_FAILURE),
        ("data::lifetime", data::lifetime::CASES, rules::MEMORY_SAFETY),
        ("graphs::capture", graphs::capture::CASES, rules::CAPTURE),
        ("graphs::edges", graphs::edges::CASES, rules::CAPTURE),
        ("graphs::illegal", graphs::illegal::CASES, rules::ILLEGAL_IN_CAPTURE),
        ("graphs::replay", graphs::replay::CASES, rules::REPLAY),
        ("graphs::lifetime", graphs::lifetime::CASES, rules::GRAPH_LIFETIME),
        ("graphs::nesting", graphs::nesting::CASES, rules::REPLAY),
        ("graphs::failure", graphs::failure::CASES, rules::DATA_FAILURE),
        ("graphs::guards", graphs::guards::CASES, rules::REPLAY),
        ("graphs::arena", graphs::arena::CASES, rules::GRAPH_LIFETIME),
        ("graphs::stopwatch", graphs::stopwatch::CASES, rules::TIMING),
        ("graphs::reports", graphs::reports::CASES, rules::CAPTURE),
        ("graphs::threads", graphs::threads::CASES, rules::REPLAY),
        ("graphs::random", graphs::random::CASES, rules::REPLAY),
        ("isolated::graphs::pool", graphs::pool::CASES, rules::GRAPH_LIFETIME),
        ("isolated::graphs::process", graphs::process::CASES, rules::PROCESSES),
        ("isolated::data::pool", data::pool::CASES, rules::POOL),
        ("isolated::data::process", data::process::CASES, rules::PROCESSES),
        ("isolated::direct", subject.direct.misuse, rules::SAFE_METHODS),
        ("isolated::ipc", ipc::CASES, rules::SHARED),
        ("isolated::process", process::CASES, rules::PROCESSES),
        ("isolated::faults", faults::CASES, rules::FAULTS),
    ];
    let kit = groups.into_iter().flat_map(|(group, cases, groups_rule)| {
        cases.iter().map(move |&(name, body, own_rule)| {
            let rule = own_rule.first().copied().unwrap_or(groups_rule);
            Case::new(format!("{group}::{name}"), Body::Kit(body), Some(rule))
        })
    });
    kit.chain(subject.own.iter().cloned())
}
