//! What follows from a kernel's epilogue: its header, its passes, and what it adds to the capabilities.

use std::ffi::CStr;

use crate::backend::{Kernel, Level, Strategy};
use crate::base::DataType;
use crate::spec::{Capability, Operation};

/// An epilogue that does more than a signature says. It has kernels of its own, so the others lose no speed.
struct Variant {
    /// What it adds to a kernel's name.
    name: &'static str,
    /// Its header in `kernels/gemm/`, which takes the place of the plain one.
    part: &'static str,
    capabilities: &'static [Capability],
    /// Whether a planned kernel has a twin with it.
    suits: fn(&Kernel) -> bool,
}

const VARIANTS: &[Variant] = &[];

/// The entry point that multiplies.
pub const PRODUCT: &CStr = c"gemm";

/// The header in `kernels/gemm/` that defines a kernel's `Epilogue`.
pub fn part(kernel: &Kernel) -> &'static str {
    if let Some(variant) = VARIANTS.iter().find(|variant| kernel.variant == Some(variant.name)) {
        return variant.part;
    }
    match (kernel.signature.operation, kernel.strategy) {
        (_, Some(Strategy::OnePass)) => "softmax/one_pass",
        (_, Some(Strategy::Recompute)) => "softmax/recompute",
        (_, Some(Strategy::Finalize)) => "softmax/finalize",
        (Operation::LogSumExp, _) => "softmax/logsumexp",
        (Operation::Int4, _) if kernel.signature.d == DataType::I32 => "epilogue/exact",
        (Operation::Int4, _) => "epilogue/scaled",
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

/// A kernel's twins. Their level keeps them for the products that no planned kernel serves.
pub fn twins(kernel: &Kernel) -> impl Iterator<Item = Kernel> {
    let suited = VARIANTS.iter().filter(|variant| kernel.level <= Level::Planned && (variant.suits)(kernel));
    suited.map(|variant| Kernel {
        variant: Some(variant.name),
        capabilities: [&kernel.capabilities, variant.capabilities].concat(),
        level: Level::Max,
        ..kernel.clone()
    })
}
