//! Kernels that do not compile.

use std::collections::HashMap;
use std::sync::Mutex;

use crate::backend::Kernel;
use crate::base::Error;
use crate::base::blocking::lock;

/// The kernels that have failed to compile on a device, by name. None is tried twice, since one may take long.
#[derive(Default)]
pub(crate) struct Failures(Mutex<HashMap<String, Error>>);

impl Failures {
    pub(super) fn insert(&self, kernel: &Kernel, cause: Error) {
        log::warn!("{kernel} did not compile, and is passed over from now on: {cause}");
        lock(&self.0).insert(kernel.to_string(), cause);
    }

    /// Takes the failed kernels out of `kernels`.
    pub(super) fn remove_from(&self, kernels: &mut Vec<&Kernel>) -> Vec<(String, Error)> {
        let (failures, mut removed) = (lock(&self.0), Vec::new());
        if !failures.is_empty() {
            kernels.retain(|kernel| {
                let failure = failures.get_key_value(&kernel.to_string());
                removed.extend(failure.map(|(name, cause)| (name.clone(), cause.clone())));
                failure.is_none()
            });
        }
        removed
    }
}
