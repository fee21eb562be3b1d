//! The kernels that the flags allow.

use fastrand::Rng;

use super::args::{ProfileArgs, TileArgs};
use super::sweep::expand;
use crate::api::Device;
use crate::backend::Kernel;
use crate::base::{DataType, Result, ensure, error};
use crate::cli::filter::Filter;
use crate::spec::{Operation, Signature};

/// The kind of instruction that multiplies, under CUTLASS's names.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum OpClass {
    Simt,
    TensorOp,
    /// Tensor cores through opaque fragments, as wgpu's cooperative matrices are.
    Wmma,
}

impl OpClass {
    pub fn parse(text: &str) -> Result<Self> {
        match text.trim().to_ascii_lowercase().as_str() {
            "simt" => Ok(Self::Simt),
            "tensorop" => Ok(Self::TensorOp),
            "wmma" | "wmmatensorop" => Ok(Self::Wmma),
            "sptensorop" => Err(error!(Unsupported, "there are no sparse kernels")),
            _ => Err(error!(InvalidArgument, "the classes are simt, tensorop and wmma")),
        }
    }

    pub fn holds(self, kernel: &Kernel) -> bool {
        let Signature { operation, a, .. } = kernel.signature;
        match (kernel.backend, kernel.family) {
            ("cuda", _) if a.data_type != DataType::F32 && operation != Operation::Quantize => {
                self == Self::TensorOp
            }
            ("wgpu", "coop") => self != Self::Simt,
            _ => self == Self::Simt,
        }
    }
}

pub(super) struct Allowed {
    filter: Filter,
    /// The values of `--cta_m`, `--cta_n`, `--cta_k` and `--stages`.
    tiles: [Vec<u32>; 4],
    classes: Vec<OpClass>,
    /// A CUDA kernel must run on a compute capability from the first to the second.
    capabilities: [u32; 2],
}

impl Allowed {
    pub fn new(args: &ProfileArgs) -> Result<Self> {
        let TileArgs { cta_m, cta_n, cta_k, stages, op_class, min_cc, max_cc, compute_capability } =
            &args.tile;
        let mut random = Rng::with_seed(args.problem.seed);
        let [m, n, k, stages] = [cta_m, cta_n, cta_k, stages].map(|list| expand(list, &mut random));
        let least = min_cc.iter().chain(compute_capability).copied().max().unwrap_or(0);
        let most = max_cc.iter().chain(compute_capability).copied().min().unwrap_or(u32::MAX);
        ensure!(least <= most, InvalidArgument, "no compute capability lies from {least} to {most}");
        Ok(Self {
            filter: args.filter.build()?,
            tiles: [m?, n?, k?, stages?],
            classes: op_class.clone(),
            capabilities: [least, most],
        })
    }

    /// Whether every match is to run, and not only the planner's choice.
    pub fn names_kernels(&self) -> bool {
        self.filter.names_kernels() || self.tiles.iter().any(|values| !values.is_empty())
    }

    /// The device's kernels for some signatures, or why none is left.
    pub fn of<'d>(&self, device: &'d Device, signatures: &[Signature]) -> Result<Vec<&'d Kernel>> {
        let serving = || device.kernels().iter().filter(|kernel| signatures.contains(&kernel.signature));
        let mut kept: Vec<_> = serving().filter(|kernel| self.filter.keeps(kernel)).collect();
        let none = |why| {
            let backend = device.info().backend;
            error!(Unsupported, "nothing matches on the {backend} backend for these operands: {why}")
        };
        if kept.is_empty() {
            return Err(none(self.filter.why_none(serving())));
        }
        for (test, why) in [
            (
                Self::has_tile as fn(&Self, &Kernel) -> bool,
                "no kernel has that --cta_m, --cta_n, --cta_k and --stages",
            ),
            (Self::has_class, "no kernel is of that --op_class"),
            (Self::has_capability, "no kernel runs within --min_cc, --max_cc and --compute-capability"),
        ] {
            kept.retain(|kernel| test(self, kernel));
            if kept.is_empty() {
                return Err(none(why));
            }
        }
        Ok(kept)
    }

    fn has_tile(&self, &Kernel { tile: [m, n, k], stages, .. }: &Kernel) -> bool {
        self.tiles
            .iter()
            .zip([m, n, k, stages])
            .all(|(values, own)| values.is_empty() || values.contains(&own))
    }

    fn has_class(&self, kernel: &Kernel) -> bool {
        self.classes.is_empty() || self.classes.iter().any(|class| class.holds(kernel))
    }

    fn has_capability(&self, kernel: &Kernel) -> bool {
        let [least, most] = self.capabilities;
        kernel.architectures.as_ref().is_none_or(|own| *own.start() <= most && least <= *own.end())
    }
}
