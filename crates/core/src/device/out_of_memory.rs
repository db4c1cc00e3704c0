//! The report that comes with running out of memory.

use std::fmt;
use std::panic::Location;

use super::Device;

/// Why an allocation failed, and who holds the memory. Sizes are in bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OutOfMemory {
    /// The device whose pool was asked.
    pub device: Device,
    /// Whether it was for a host buffer. The figures below are then those of host buffers.
    pub on_host: bool,
    /// The size of the request.
    pub requested: usize,
    /// What live buffers hold.
    pub allocated: usize,
    /// What the pool holds, live buffers included.
    pub reserved: usize,
    /// The limit on `reserved`, if one is set.
    pub limit: Option<usize>,
    /// The source lines whose live buffers hold the most, largest first.
    pub holders: Vec<(&'static Location<'static>, usize)>,
}

impl OutOfMemory {
    /// A report on a request, whose other fields are yet to be filled in.
    #[doc(hidden)]
    pub fn new(device: Device, on_host: bool, requested: usize) -> Self {
        Self {
            device,
            on_host,
            requested,
            allocated: 0,
            reserved: 0,
            limit: None,
            holders: Vec::new(),
        }
    }
}

impl fmt::Display for OutOfMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { device, on_host, requested, allocated, reserved, limit, holders } = self;
        let memory = if *on_host { "host memory" } else { "memory" };
        write!(
            f,
            "{device} is out of {memory} for {}: buffers hold {}",
            Size(*requested),
            Size(*allocated)
        )?;
        write!(f, " of the {} reserved", Size(*reserved))?;
        if let Some(limit) = limit {
            write!(f, ", and the limit is {}", Size(*limit))?;
        }
        holders.iter().try_for_each(|(site, bytes)| write!(f, "; {} from {site}", Size(*bytes)))
    }
}

struct Size(usize);

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
        match units.into_iter().find(|(shift, _)| self.0 >> shift > 0) {
            Some((shift, unit)) => write!(f, "{:.1} {unit}", self.0 as f64 / f64::from(1 << shift)),
            None => write!(f, "{} bytes", self.0),
        }
    }
}
