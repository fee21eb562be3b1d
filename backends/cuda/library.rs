//! Finds NVIDIA's shared libraries before cudarc does, since it panics on a missing one.

/// Loads the first library that cudarc would, and keeps it loaded. Returns whether there is one.
///
/// When another crate turns on cudarc's `dynamic-linking`, the library came with the program.
pub fn load(names: &[&str]) -> bool {
    // No `cfg` sees another crate's features, but this shadows the stand-in wherever cudarc loads.
    #[allow(unused_imports)]
    use cudarc::*;

    let candidates: Vec<_> = names.iter().flat_map(|name| get_lib_name_candidates(name)).collect();
    // SAFETY: these are the very libraries that the backend exists to call.
    let library = candidates.iter().find_map(|candidate| unsafe { libloading::Library::new(candidate) }.ok());
    library.map(std::mem::forget).is_some() || candidates.is_empty()
}

/// Stands in for cudarc's function, which does not exist when it links the libraries.
#[allow(dead_code)]
fn get_lib_name_candidates(_: &str) -> Vec<String> {
    Vec::new()
}
