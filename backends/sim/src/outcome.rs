//! What a test's closure may return.

/// What a test's closure returns: `()`, or a `Result` of `()` whose error fails the test.
///
/// The error can be of any type that displays, such as `Box<dyn Error>`. If the closure does not
/// say which, it is this library's own.
pub trait Outcome: sealed::Sealed {}

impl<T: sealed::Sealed> Outcome for T {}

pub(crate) mod sealed {
    use std::fmt::Display;

    use device_sync_core::Error;

    pub trait Sealed {
        /// The error's message, if there is an error.
        fn failure(self) -> Option<String>;
    }

    impl Sealed for () {
        fn failure(self) -> Option<String> {
            None
        }
    }

    /// Gives an error type its default. Every type implements this for every `E`, so the bound
    /// below always holds. But when `E` is unknown, as in a closure that ends in a bare `Ok(())`, the
    /// compiler finds `Unit` through the trait object's own type, and so infers our `Error`.
    pub trait DefaultsTo<E> {
        type Unit;
    }

    impl<T: ?Sized, E> DefaultsTo<E> for T {
        type Unit = ();
    }

    impl<E: Display> Sealed for Result<(), E>
    where
        dyn DefaultsTo<Error, Unit = ()>: DefaultsTo<E, Unit = ()>,
    {
        fn failure(self) -> Option<String> {
            self.err().map(|error| error.to_string())
        }
    }
}
