//! The list of kernels, and the choice among them.

#[cfg(feature = "cli")]
mod architecture;
#[cfg(any(feature = "cli", feature = "cuda"))]
pub(crate) mod bundle;
mod cost;
mod kernel;
mod options;
mod select;

#[cfg(feature = "cli")]
pub(crate) use architecture::Architecture;
pub(crate) use cost::Cost;
pub use kernel::{Kernel, Level, Strategy};
pub(crate) use kernel::{Scratch, cover};
pub use options::Options;
pub use select::Selection;
pub(crate) use select::{Failures, select};

/// Every kernel of every backend in this build. It needs no device.
///
/// [`Device::kernels`](crate::Device::kernels) gives the part that one device can run, and
/// [`Options::kernels_matching`] forces one.
///
/// ```
/// use warpweft::manifest::{self, Level};
///
/// for kernel in manifest::all().iter().filter(|kernel| kernel.level == Level::Default) {
///     println!("{kernel} takes {} bytes of shared memory", kernel.shared_memory);
/// }
/// ```
pub fn all() -> Vec<Kernel> {
    crate::backends::manifest()
}
