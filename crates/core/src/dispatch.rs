//! The choice between the dispatch table and direct calls.

use crate::DeviceGuardImpl;
use crate::table::Table;

/// Calls go through the dispatch table, so the backend is chosen at run time. The default.
#[derive(Debug)]
pub enum Dyn {}

/// How an [`Event`](crate::Event) reaches its backend: [`Dyn`], or a backend's own type.
#[expect(private_bounds, reason = "that is what seals it")]
pub trait Dispatch: Route {}

impl<D: Route> Dispatch for D {}

pub(crate) trait Route: 'static {
    type Table: Table + ?Sized;
}

impl Route for Dyn {
    type Table = dyn Table;
}

impl<B: DeviceGuardImpl> Route for B {
    type Table = B;
}
