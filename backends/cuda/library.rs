//! Finds NVIDIA's shared libraries before cudarc does, since it panics on a missing one.

/// Loads the first library that cudarc would, and keeps it loaded. Returns whether there is one.
///
/// cudarc's own `is_culib_present` vanishes when another crate turns on its `dynamic-linking`.
pub fn load(names: &[&str]) -> bool {
    let mut candidates = names.iter().flat_map(|name| cudarc::get_lib_name_candidates(name));
    // SAFETY: these are the very libraries that the backend exists to call.
    let library = candidates.find_map(|candidate| unsafe { libloading::Library::new(candidate) }.ok());
    library.map(std::mem::forget).is_some()
}
