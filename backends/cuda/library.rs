//! Finds NVIDIA's shared libraries before cudarc does, since it panics on a missing one.

use libloading::Library;

pub const DRIVER: &[&str] = &["cuda", "nvcuda"];

/// Loads the first library that cudarc would, and keeps it loaded. Returns whether there is one.
///
/// When another crate turns on cudarc's `dynamic-linking`, the library came with the program.
pub fn load(names: &[&str]) -> bool {
    let candidates = candidates(names);
    open_first(&candidates).map(std::mem::forget).is_some() || candidates.is_empty()
}

/// The driver's function of exactly this name, unless the driver came with the program.
///
/// # Safety
///
/// `F` must be the function's type, and the driver must have been [loaded](load).
pub unsafe fn driver_function<F: Copy>(name: &str) -> Option<F> {
    let driver = open_first(&candidates(DRIVER))?;
    // SAFETY: the caller's promises; the driver stays loaded.
    unsafe { driver.get::<F>(name.as_bytes()) }.ok().map(|function| *function)
}

fn open_first(candidates: &[String]) -> Option<Library> {
    // SAFETY: these are the very libraries that the backend exists to call.
    candidates.iter().find_map(|candidate| unsafe { Library::new(candidate) }.ok())
}

fn candidates(names: &[&str]) -> Vec<String> {
    // No `cfg` sees another crate's features, but this shadows the stand-in wherever cudarc loads.
    #[allow(unused_imports)]
    use cudarc::*;

    names.iter().flat_map(|name| get_lib_name_candidates(name)).collect()
}

/// Stands in for cudarc's function, which does not exist when it links the libraries.
#[allow(dead_code)]
fn get_lib_name_candidates(_: &str) -> Vec<String> {
    Vec::new()
}
