//! The kernels that one device can run. There are tens of thousands, so each signature's are
//! described only when they are first asked for.

use std::collections::HashMap;
use std::sync::OnceLock;

use super::manifest::{self, Chip};
use super::source;
use crate::backend::{Kernel, Level};
use crate::backends::cuda::runtime::cubins::Cubins;
use crate::spec::Signature;

/// Longer than any run, so that the planner takes an absent kernel only to name it in an error.
const ABSENCE_NS: f64 = 1e13;

pub struct Catalogue {
    chip: Chip,
    by_signature: HashMap<Signature, OnceLock<Vec<Kernel>>>,
    all: OnceLock<Vec<Kernel>>,
}

impl Catalogue {
    pub fn new(chip: Chip) -> Self {
        let by_signature = Signature::valid().map(|signature| (signature, OnceLock::new())).collect();
        Self { chip, by_signature, all: OnceLock::new() }
    }

    /// Those that serve any product of their signature.
    pub fn all(&self, cubins: &Cubins) -> &[Kernel] {
        let general = || manifest::manifest().into_iter().filter(|kernel| !kernel.needs_gate).collect();
        self.all.get_or_init(|| self.offer(general(), cubins))
    }

    pub fn of(&self, signature: Signature, cubins: &Cubins) -> &[Kernel] {
        let describe = || self.offer(manifest::kernels_of(signature), cubins);
        self.by_signature.get(&signature).map_or(&[], |kernels| kernels.get_or_init(describe))
    }

    /// With nothing but a bundle, the planner is made to choose among its kernels, whatever their level.
    fn offer(&self, kernels: Vec<Kernel>, cubins: &Cubins) -> Vec<Kernel> {
        let mut kernels = manifest::on_device(kernels, self.chip);
        let Cubins::Bundled(bundle) = cubins else { return kernels };
        for kernel in &mut kernels {
            if bundle.has(&kernel.to_string(), self.chip.architecture, || source::stub(kernel)) {
                kernel.level = kernel.level.min(Level::Planned);
            } else {
                kernel.cost.penalty_ns = ABSENCE_NS;
            }
        }
        kernels
    }
}
