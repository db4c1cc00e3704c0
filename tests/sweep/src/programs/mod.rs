//! The programs. Each passes on any error with `?`, and must return `Ok` when nothing fails.

use device_sync::Result;

use crate::world::World;

pub(crate) type Program = fn(&World) -> Result<()>;

/// Lists a file's programs. One that is left out is dead code, which the compiler reports.
macro_rules! programs {
    ($($name:ident),* $(,)?) => {
        pub(super) const PROGRAMS: &[(&str, super::Program)] = &[$((stringify!($name), $name)),*];
    };
}

mod buffers;
mod calls;
mod chains;
mod drops;
mod graphs;
mod pool;
mod tracked;
mod waiters;

pub(crate) fn all() -> impl Iterator<Item = (String, Program)> {
    let groups = [
        ("buffers", buffers::PROGRAMS),
        ("calls", calls::PROGRAMS),
        ("chains", chains::PROGRAMS),
        ("drops", drops::PROGRAMS),
        ("graphs", graphs::PROGRAMS),
        ("pool", pool::PROGRAMS),
        ("tracked", tracked::PROGRAMS),
        ("waiters", waiters::PROGRAMS),
    ];
    groups.into_iter().flat_map(|(group, programs)| {
        programs.iter().map(move |&(name, program)| (format!("{group}::{name}"), program))
    })
}
