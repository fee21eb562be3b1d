//! Calling NVIDIA's shared libraries, which are found when the program runs and never when it is built.

/// Declares a struct of a library's C functions. Its `load` names the first that the library lacks.
macro_rules! functions {
    ($table:ident -> $status:ty { $(fn $name:ident($($argument:ident: $kind:ty),* $(,)?);)+ }) => {
        #[allow(non_snake_case, reason = "the names are NVIDIA's")]
        struct $table {
            $($name: unsafe extern "system" fn($($argument: $kind),*) -> $status,)+
        }

        impl $table {
            /// The library stays loaded from then on.
            ///
            /// # Safety
            ///
            /// Its functions must have the declared types.
            unsafe fn load(library: libloading::Library) -> Result<Self, &'static str> {
                let library = std::mem::ManuallyDrop::new(library);
                // SAFETY: the caller's promise.
                Ok(Self { $($name: *unsafe { library.get(stringify!($name)) }.or(Err(stringify!($name)))?,)+ })
            }
        }
    };
}

pub(super) use functions;
