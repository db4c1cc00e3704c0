//! What `run` takes, and the slices that it gives for it.
//!
//! Host work outlives the borrows of its items, so it carries raw pointers of the same shape, and
//! makes slices of them when its turn comes.

#![allow(unnameable_types, missing_debug_implementations, reason = "the traits are sealed")]

use std::ptr;

use bytemuck::Pod;

use super::Item;
use super::item::for_each_tuple;
use crate::buffer::{BufferSlice, BufferSliceMut, DeviceBuffer, HostBuffer};

/// An [`Item`] that has no [`Tracked`](crate::Tracked) value in it, so that
/// [`run`](super::Accesses::run) can lend it as slices. It is sealed.
pub trait HostItem: Item + ToPointers {}

impl<I: Item + ToPointers> HostItem for I {}

pub trait ToPointers {
    type SharedPointers: Pointers;
    type Pointers: Pointers;

    fn shared_pointers(&self) -> Self::SharedPointers;
    fn pointers(&self) -> Self::Pointers;
}

pub trait Pointers: Send + 'static {
    type Slices<'v>;

    /// # Safety
    ///
    /// For all of `'v`, the memory is valid, and nothing else writes it or reads what is to be
    /// written.
    unsafe fn slices<'v>(&self) -> Self::Slices<'v>;
}

pub struct Read<T>(*const [T]);
pub struct Write<T>(*mut [T]);

// SAFETY: a `Pod` is plain bytes, which any thread may read and write.
unsafe impl<T: Pod> Send for Read<T> {}
// SAFETY: as above.
unsafe impl<T: Pod> Send for Write<T> {}

impl<T: Pod> Pointers for Read<T> {
    type Slices<'v> = &'v [T];

    #[inline]
    unsafe fn slices<'v>(&self) -> &'v [T] {
        // SAFETY: the caller's promise.
        unsafe { &*self.0 }
    }
}

impl<T: Pod> Pointers for Write<T> {
    type Slices<'v> = &'v mut [T];

    #[inline]
    unsafe fn slices<'v>(&self) -> &'v mut [T] {
        // SAFETY: the caller's promise.
        unsafe { &mut *self.0 }
    }
}

#[inline]
fn elements<T: Pod>(slice: BufferSlice<'_, T>) -> *mut [T] {
    ptr::slice_from_raw_parts_mut(slice.region.as_ptr(), slice.len)
}

macro_rules! buffers {
    ($($buffer:ty => $unshared:ident),*) => {$(
        impl<T: Pod> ToPointers for $buffer {
            type SharedPointers = Read<T>;
            type Pointers = $unshared<T>;

            #[inline]
            fn shared_pointers(&self) -> Read<T> {
                Read(elements(self.into()))
            }

            #[inline]
            fn pointers(&self) -> $unshared<T> {
                $unshared(elements(self.into()))
            }
        }
    )*};
}

buffers!(DeviceBuffer<T> => Write, HostBuffer<T> => Write, BufferSliceMut<'_, T> => Write, BufferSlice<'_, T> => Read);

macro_rules! references {
    ($($reference:ty => $pointers:ident $method:ident),*) => {$(
        impl<I: ToPointers + ?Sized> ToPointers for $reference {
            type SharedPointers = I::SharedPointers;
            type Pointers = I::$pointers;

            #[inline]
            fn shared_pointers(&self) -> I::SharedPointers {
                I::shared_pointers(self)
            }

            #[inline]
            fn pointers(&self) -> I::$pointers {
                I::$method(self)
            }
        }
    )*};
}

references!(&I => SharedPointers shared_pointers, &mut I => Pointers pointers);

macro_rules! lists {
    ($($list:ty),*) => {$(
        impl<I: ToPointers> ToPointers for $list {
            type SharedPointers = Vec<I::SharedPointers>;
            type Pointers = Vec<I::Pointers>;

            fn shared_pointers(&self) -> Self::SharedPointers {
                self.iter().map(I::shared_pointers).collect()
            }

            fn pointers(&self) -> Self::Pointers {
                self.iter().map(I::pointers).collect()
            }
        }
    )*};
}

lists!([I], Vec<I>);

impl<P: Pointers> Pointers for Vec<P> {
    type Slices<'v> = Vec<P::Slices<'v>>;

    unsafe fn slices<'v>(&self) -> Self::Slices<'v> {
        // SAFETY: the caller's promise.
        self.iter().map(|it| unsafe { it.slices() }).collect()
    }
}

impl<I: ToPointers, const N: usize> ToPointers for [I; N] {
    type SharedPointers = [I::SharedPointers; N];
    type Pointers = [I::Pointers; N];

    fn shared_pointers(&self) -> Self::SharedPointers {
        self.each_ref().map(I::shared_pointers)
    }

    fn pointers(&self) -> Self::Pointers {
        self.each_ref().map(I::pointers)
    }
}

impl<P: Pointers, const N: usize> Pointers for [P; N] {
    type Slices<'v> = [P::Slices<'v>; N];

    unsafe fn slices<'v>(&self) -> Self::Slices<'v> {
        // SAFETY: the caller's promise.
        self.each_ref().map(|it| unsafe { it.slices() })
    }
}

macro_rules! tuples {
    ($(($($item:ident $index:tt)*))*) => {$(
        impl<$($item: ToPointers),*> ToPointers for ($($item,)*) {
            type SharedPointers = ($($item::SharedPointers,)*);
            type Pointers = ($($item::Pointers,)*);

            #[inline]
            fn shared_pointers(&self) -> Self::SharedPointers {
                ($(self.$index.shared_pointers(),)*)
            }

            #[inline]
            fn pointers(&self) -> Self::Pointers {
                ($(self.$index.pointers(),)*)
            }
        }

        impl<$($item: Pointers),*> Pointers for ($($item,)*) {
            type Slices<'v> = ($($item::Slices<'v>,)*);

            #[inline]
            unsafe fn slices<'v>(&self) -> Self::Slices<'v> {
                // SAFETY: the caller's promise.
                unsafe { ($(self.$index.slices(),)*) }
            }
        }
    )*};
}

for_each_tuple!(tuples);
