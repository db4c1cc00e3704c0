//! What `access` takes, and the views that `launch` gives for it.
//!
//! An item can be reached in two ways. Through `&` it is only read, whatever is inside. Held by
//! value or through `&mut` it is written, unless there is a `&` further in. So each trait has both
//! forms.

#![allow(missing_debug_implementations, reason = "nobody outside can name these")]

use std::ops::Range;

use bytemuck::Pod;
use device_sync_core::{Error, Result, Stream};

use super::{BufferView, BufferViewMut, TrackedMut};
use crate::buffer::{BufferSlice, BufferSliceMut, DeviceBuffer, HostBuffer, Region};
use crate::order::{Mode, SharedHistory};
use crate::tracked::{Tracked, Tracking};

/// Data that work can name: `&` or `&mut` to a buffer or a [`Tracked`] value, a slice of a buffer,
/// or a tuple (up to 12), array, slice or `Vec` of those. It is sealed.
///
/// | item | in [`launch`](super::Accesses::launch) | in [`run`](super::Accesses::run) |
/// |---|---|---|
/// | `&` buffer, [`BufferSlice`] | [`BufferView`] | `&[T]` |
/// | `&mut` buffer, [`BufferSliceMut`] | [`BufferViewMut`] | `&mut [T]` |
/// | `&Tracked<T>` | `&T` | |
/// | `&mut Tracked<T>` | [`TrackedMut`] | |
/// | a tuple or an array | the same shape | the same shape |
/// | a slice or a `Vec` | a `Vec` | a `Vec` |
pub trait Item: Lend {}

impl<I: Lend> Item for I {}

/// One piece of data in a use.
#[derive(Clone, Copy)]
pub struct Named<'a> {
    pub(crate) target: Target<'a>,
    pub(crate) mode: Mode,
}

#[derive(Clone, Copy)]
pub(crate) enum Target<'a> {
    Buffer(Region<'a>),
    Tracked(&'a Tracking),
}

impl Target<'_> {
    #[inline]
    pub(super) fn history(&self) -> &SharedHistory {
        match self {
            Self::Buffer(region) => region.buffer.history(),
            Self::Tracked(tracking) => tracking.history(),
        }
    }

    pub(super) fn range(&self) -> Range<usize> {
        match self {
            Self::Buffer(region) => region.range(),
            Self::Tracked(..) => 0..usize::MAX,
        }
    }

    /// Refuses a buffer that a user's work on `stream` could not address.
    #[inline(always)]
    pub(super) fn check_for(&self, stream: &Stream, is_host_work: bool) -> Result<()> {
        match self {
            Self::Buffer(Region { buffer, .. })
                if buffer.is_usable_with(stream)
                    && (!is_host_work || buffer.pool.source.is_host_memory()) =>
            {
                Ok(())
            }
            _ => self.check_for_slow(stream, is_host_work),
        }
    }

    fn check_for_slow(&self, stream: &Stream, is_host_work: bool) -> Result<()> {
        let buffer = match self {
            Self::Buffer(region) => region.buffer,
            Self::Tracked(tracking) => return tracking.prepare_use_on(stream.device()),
        };
        buffer.check_usable()?;
        if !buffer.pool.on_host && buffer.device() != stream.device() {
            return Err(Error::WrongDevice { buffer: buffer.device(), stream: stream.device() });
        }
        if is_host_work && !buffer.pool.source.is_host_memory() {
            return Err(Error::NotHostMemory { device: buffer.device() });
        }
        Ok(())
    }
}

pub trait Names {
    /// Shows `visitor` each piece of data. `mode` is the most that may be done to it.
    fn visit(&self, mode: Mode, visitor: &mut impl FnMut(Named<'_>));

    /// Called once the use is in the histories.
    #[inline]
    fn after_use(&mut self) {}
}

/// The types are apart from the methods that give them. Beside those, they would need the bound
/// `Self: 'v`, and a closure that works for every `'v` could then borrow nothing.
pub trait Views {
    type SharedView<'v>;
    type View<'v>;
}

pub trait Lend: Names + Views {
    fn lend_shared<'v>(&'v self, stream: &'v Stream) -> Self::SharedView<'v>;
    fn lend<'v>(&'v mut self, stream: &'v Stream) -> Self::View<'v>;
}

impl Names for Named<'_> {
    #[inline]
    fn visit(&self, _: Mode, visitor: &mut impl FnMut(Named<'_>)) {
        visitor(*self);
    }
}

macro_rules! buffers {
    ($($buffer:ty),*) => {$(
        impl<T: Pod> Names for $buffer {
            #[inline]
            fn visit(&self, mode: Mode, visitor: &mut impl FnMut(Named<'_>)) {
                visitor(Named { target: Target::Buffer(BufferSlice::from(self).region), mode });
            }
        }

        impl<T: Pod> Views for $buffer {
            type SharedView<'v> = BufferView<'v, T>;
            type View<'v> = BufferViewMut<'v, T>;
        }

        impl<T: Pod> Lend for $buffer {
            #[inline]
            fn lend_shared<'v>(&'v self, stream: &'v Stream) -> BufferView<'v, T> {
                BufferView { slice: self.into(), stream }
            }

            #[inline]
            fn lend<'v>(&'v mut self, stream: &'v Stream) -> BufferViewMut<'v, T> {
                BufferViewMut(Self::lend_shared(self, stream))
            }
        }
    )*};
}

buffers!(DeviceBuffer<T>, HostBuffer<T>, BufferSliceMut<'_, T>);

impl<T: Pod> Names for BufferSlice<'_, T> {
    #[inline]
    fn visit(&self, _: Mode, visitor: &mut impl FnMut(Named<'_>)) {
        visitor(Named { target: Target::Buffer(self.region), mode: Mode::Read });
    }
}

impl<T: Pod> Views for BufferSlice<'_, T> {
    type SharedView<'v> = BufferView<'v, T>;
    type View<'v> = BufferView<'v, T>;
}

impl<T: Pod> Lend for BufferSlice<'_, T> {
    fn lend_shared<'v>(&'v self, stream: &'v Stream) -> BufferView<'v, T> {
        BufferView { slice: *self, stream }
    }

    fn lend<'v>(&'v mut self, stream: &'v Stream) -> BufferView<'v, T> {
        Self::lend_shared(self, stream)
    }
}

impl<T: Send + 'static> Names for Tracked<T> {
    #[inline]
    fn visit(&self, mode: Mode, visitor: &mut impl FnMut(Named<'_>)) {
        visitor(Named { target: Target::Tracked(&self.tracking), mode });
    }

    #[inline]
    fn after_use(&mut self) {
        self.release_replaced();
    }
}

impl<T: Send + 'static> Views for Tracked<T> {
    type SharedView<'v> = &'v T;
    type View<'v> = TrackedMut<'v, T>;
}

impl<T: Send + 'static> Lend for Tracked<T> {
    #[inline]
    fn lend_shared<'v>(&'v self, _: &'v Stream) -> &'v T {
        self.get()
    }

    #[inline]
    fn lend<'v>(&'v mut self, _: &'v Stream) -> TrackedMut<'v, T> {
        let (value, replaced) = self.parts();
        TrackedMut { value, replaced }
    }
}

impl<I: Names + ?Sized> Names for &I {
    #[inline]
    fn visit(&self, _: Mode, visitor: &mut impl FnMut(Named<'_>)) {
        I::visit(self, Mode::Read, visitor);
    }
}

impl<I: Views + ?Sized> Views for &I {
    type SharedView<'v> = I::SharedView<'v>;
    type View<'v> = I::SharedView<'v>;
}

impl<I: Lend + ?Sized> Lend for &I {
    #[inline]
    fn lend_shared<'v>(&'v self, stream: &'v Stream) -> I::SharedView<'v> {
        I::lend_shared(self, stream)
    }

    #[inline]
    fn lend<'v>(&'v mut self, stream: &'v Stream) -> I::SharedView<'v> {
        I::lend_shared(self, stream)
    }
}

impl<I: Names + ?Sized> Names for &mut I {
    #[inline]
    fn visit(&self, mode: Mode, visitor: &mut impl FnMut(Named<'_>)) {
        I::visit(self, mode, visitor);
    }

    #[inline]
    fn after_use(&mut self) {
        I::after_use(self);
    }
}

impl<I: Views + ?Sized> Views for &mut I {
    type SharedView<'v> = I::SharedView<'v>;
    type View<'v> = I::View<'v>;
}

impl<I: Lend + ?Sized> Lend for &mut I {
    #[inline]
    fn lend_shared<'v>(&'v self, stream: &'v Stream) -> I::SharedView<'v> {
        I::lend_shared(self, stream)
    }

    #[inline]
    fn lend<'v>(&'v mut self, stream: &'v Stream) -> I::View<'v> {
        I::lend(self, stream)
    }
}

macro_rules! list_names {
    ($([$($generics:tt)*] $list:ty),*) => {$(
        impl<I: Names, $($generics)*> Names for $list {
            #[inline]
            fn visit(&self, mode: Mode, visitor: &mut impl FnMut(Named<'_>)) {
                self.iter().for_each(|item| item.visit(mode, visitor));
            }

            #[inline]
            fn after_use(&mut self) {
                self.iter_mut().for_each(I::after_use);
            }
        }
    )*};
}

list_names!([] [I], [] Vec<I>, [const N: usize] [I; N]);

macro_rules! lists {
    ($($list:ty),*) => {$(
        impl<I: Views> Views for $list {
            type SharedView<'v> = Vec<I::SharedView<'v>>;
            type View<'v> = Vec<I::View<'v>>;
        }

        impl<I: Lend> Lend for $list {
            fn lend_shared<'v>(&'v self, stream: &'v Stream) -> Self::SharedView<'v> {
                self.iter().map(|item| item.lend_shared(stream)).collect()
            }

            fn lend<'v>(&'v mut self, stream: &'v Stream) -> Self::View<'v> {
                self.iter_mut().map(|item| item.lend(stream)).collect()
            }
        }
    )*};
}

lists!([I], Vec<I>);

impl<I: Views, const N: usize> Views for [I; N] {
    type SharedView<'v> = [I::SharedView<'v>; N];
    type View<'v> = [I::View<'v>; N];
}

impl<I: Lend, const N: usize> Lend for [I; N] {
    fn lend_shared<'v>(&'v self, stream: &'v Stream) -> Self::SharedView<'v> {
        self.each_ref().map(|item| item.lend_shared(stream))
    }

    fn lend<'v>(&'v mut self, stream: &'v Stream) -> Self::View<'v> {
        self.each_mut().map(|item| item.lend(stream))
    }
}

/// Hands the type parameters and indices of each size of tuple to another macro.
macro_rules! for_each_tuple {
    ($then:ident) => {
        $then! {
            (A 0)
            (A 0 B 1)
            (A 0 B 1 C 2)
            (A 0 B 1 C 2 D 3)
            (A 0 B 1 C 2 D 3 E 4)
            (A 0 B 1 C 2 D 3 E 4 F 5)
            (A 0 B 1 C 2 D 3 E 4 F 5 G 6)
            (A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7)
            (A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8)
            (A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8 J 9)
            (A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8 J 9 K 10)
            (A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8 J 9 K 10 L 11)
        }
    };
}
pub(super) use for_each_tuple;

macro_rules! tuples {
    ($(($($item:ident $index:tt)*))*) => {$(
        impl<$($item: Names),*> Names for ($($item,)*) {
            #[inline]
            fn visit(&self, mode: Mode, visitor: &mut impl FnMut(Named<'_>)) {
                $(self.$index.visit(mode, visitor);)*
            }

            #[inline]
            fn after_use(&mut self) {
                $(self.$index.after_use();)*
            }
        }

        impl<$($item: Views),*> Views for ($($item,)*) {
            type SharedView<'v> = ($($item::SharedView<'v>,)*);
            type View<'v> = ($($item::View<'v>,)*);
        }

        impl<$($item: Lend),*> Lend for ($($item,)*) {
            #[inline]
            fn lend_shared<'v>(&'v self, stream: &'v Stream) -> Self::SharedView<'v> {
                ($(self.$index.lend_shared(stream),)*)
            }

            #[inline]
            fn lend<'v>(&'v mut self, stream: &'v Stream) -> Self::View<'v> {
                ($(self.$index.lend(stream),)*)
            }
        }
    )*};
}

for_each_tuple!(tuples);
