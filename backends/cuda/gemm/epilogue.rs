//! What follows from a kernel's epilogue: its header, its passes, and what it adds to the capabilities.

use std::ffi::CStr;

use crate::backend::{Kernel, Level, Strategy};
use crate::base::DataType;
use crate::spec::{Activation, Capability, Epilogue, Operation};

/// The variant that takes the element-wise steps. They have kernels of their own, so the others lose no speed.
const STEPS: &str = "steps";

/// The setting of a step that is left out.
const ABSENT: u32 = u32::MAX;

/// What `kernels/gemm/epilogue/steps.cuh` can do.
fn step_capabilities() -> Vec<Capability> {
    [Capability::Bias].into_iter().chain(Activation::ALL.map(Capability::Activation)).collect()
}

/// By `Step` in `kernels/gemm/epilogue/steps.cuh`.
pub fn step_settings(epilogue: &Epilogue) -> [u32; 4] {
    let bias = epilogue.bias.map(|data_type| data_type as u32);
    let activation = epilogue.activation.map(|activation| activation as u32);
    [bias, activation, None, None].map(|setting| setting.unwrap_or(ABSENT))
}

/// The entry point that multiplies.
pub const PRODUCT: &CStr = c"gemm";

/// The headers in `kernels/gemm/` that define a kernel's `map_values` and its `Epilogue`.
pub fn parts(kernel: &Kernel) -> [&'static str; 2] {
    let steps = if kernel.variant == Some(STEPS) { "epilogue/steps" } else { "epilogue/identity" };
    [steps, plain_part(kernel)]
}

fn plain_part(kernel: &Kernel) -> &'static str {
    match (kernel.signature.operation, kernel.strategy) {
        (_, Some(Strategy::OnePass)) => "softmax/one_pass",
        (_, Some(Strategy::Recompute)) => "softmax/recompute",
        (_, Some(Strategy::Finalize)) => "softmax/finalize",
        (Operation::LogSumExp, _) => "softmax/logsumexp",
        (Operation::Int4, _) if kernel.signature.d == DataType::I32 => "epilogue/exact",
        (Operation::Int4, _) => "epilogue/scaled",
        (Operation::W4A16, _) => "epilogue/weighted",
        _ if kernel.signature.d.is_narrow() => "epilogue/narrow",
        _ => "epilogue/linear",
    }
}

/// The entry points that follow the product, in order.
pub fn later_passes(kernel: &Kernel) -> &'static [&'static CStr] {
    match (kernel.signature.operation, kernel.strategy) {
        (Operation::LogSumExp, _) => &[c"combine_rows"],
        (_, Some(Strategy::Finalize)) => &[c"combine_rows", c"rescale"],
        (_, Some(Strategy::Recompute)) => &[c"combine_rows", PRODUCT],
        _ => &[],
    }
}

/// A planned kernel's twin that takes the steps. Its level keeps it for the products that need one.
pub fn twin(kernel: &Kernel) -> Option<Kernel> {
    let maps_values =
        matches!(plain_part(kernel), "epilogue/linear" | "epilogue/scaled" | "epilogue/weighted");
    (maps_values && kernel.level <= Level::Planned).then(|| Kernel {
        variant: Some(STEPS),
        capabilities: [kernel.capabilities.clone(), step_capabilities()].concat(),
        level: Level::Max,
        ..kernel.clone()
    })
}
