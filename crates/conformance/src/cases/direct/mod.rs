//! Promises of the trait that core seldom leans on, or whose breach it hides. These cases call the
//! backend itself, so they need its type.

use device_sync_core::DeviceGuardImpl;

use super::Listed;

/// As `cases!`, for cases that take the backend's type. Each has a rule of its own.
macro_rules! typed_cases {
    ($($name:ident: $rule:ident),* $(,)?) => {
        pub(super) const fn cases<B: DeviceGuardImpl>() -> &'static [$crate::cases::Listed] {
            const { &[$((stringify!($name), $name::<B>, &[$crate::rules::$rule])),*] }
        }
    };
}

mod events;
mod graphs;
mod misuse;

/// The cases for one type of backend.
#[derive(Clone, Copy)]
pub(crate) struct DirectCases {
    pub(super) events: &'static [Listed],
    pub(super) graphs: &'static [Listed],
    pub(super) misuse: &'static [Listed],
}

impl DirectCases {
    pub(crate) fn of<B: DeviceGuardImpl>() -> Self {
        Self {
            events: events::cases::<B>(),
            graphs: graphs::cases::<B>(),
            misuse: misuse::cases::<B>(),
        }
    }
}
