//! What a caller may decide in the planner's place.

use std::ops::RangeInclusive;

use super::tuning::{Tuning, Winner};
use crate::backend::Raster;
use crate::backend::schedule::Cut;
use crate::base::{Result, ensure};

/// Past this, adding up the parts of K costs more than the idle units are worth.
pub(super) const SPLITS: RangeInclusive<u32> = 1..=16;

/// Choices that the planner otherwise makes itself. See [`Device::with_options`](crate::Device::with_options).
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Options {
    pub(crate) pattern: Option<String>,
    pub(super) names: Option<Vec<String>>,
    pub(super) cluster: Option<[u32; 2]>,
    pub(super) fallback_cluster: Option<[u32; 2]>,
    pub(super) raster: Option<Raster>,
    pub(super) swizzle: Option<u32>,
    pub(super) splits: Option<u32>,
    pub(super) stream_k: Option<bool>,
    /// Settles the two before, and the tiles' height.
    pub(crate) cut: Option<Cut>,
    pub(super) overlap: Option<bool>,
    pub(super) int8_activations: bool,
    pub(crate) tuning: Option<Tuning>,
}

impl Options {
    /// Leaves every choice to the planner.
    pub fn new() -> Self {
        Self::default()
    }

    /// Allows only kernels whose names [match](crate::manifest::Kernel::matches).
    ///
    /// Even a whole name can match a longer one, so force a kernel with [`Self::kernel`].
    pub fn kernels_matching(self, pattern: impl Into<String>) -> Self {
        Self { pattern: Some(pattern.into()), ..self }
    }

    /// Forces the kernel of exactly this name, which a [`Kernel`](crate::manifest::Kernel) displays as.
    ///
    /// ```
    /// # use warpweft::{DataType, Device, Operation, Options, Problem};
    /// let device = Device::open("cpu")?;
    /// let problem = Problem::new(Operation::Gemm, DataType::F32, [[64, 64, 64]]);
    /// for kernel in device.kernels().iter().filter(|kernel| kernel.signature == problem.signature()) {
    ///     let plan = device.with_options(Options::new().kernel(kernel)).plan(&problem)?;
    ///     assert_eq!(&plan.selection().kernel, kernel);
    /// }
    /// # Ok::<(), warpweft::Error>(())
    /// ```
    pub fn kernel(self, name: impl ToString) -> Self {
        self.kernels([name])
    }

    /// Allows only the kernels of exactly these names.
    pub fn kernels(self, names: impl IntoIterator<Item = impl ToString>) -> Self {
        Self { names: Some(names.into_iter().map(|name| name.to_string()).collect()), ..self }
    }

    /// Asks for clusters of this many tiles along M and N.
    pub fn cluster(self, shape: [u32; 2]) -> Self {
        Self { cluster: Some(shape), ..self }
    }

    /// Sets the cluster shape to take when no kernel of the first choice serves, or it cannot launch.
    ///
    /// Without one, the planner's own choice falls back to no cluster, and a [`Self::cluster`] fails.
    pub fn fallback_cluster(self, shape: [u32; 2]) -> Self {
        Self { fallback_cluster: Some(shape), ..self }
    }

    /// Sets the axis along which consecutive tiles advance.
    pub fn raster(self, raster: Raster) -> Self {
        Self { raster: Some(raster), ..self }
    }

    /// Sets the width, in clusters of tiles, of the bands that the raster walks along.
    pub fn swizzle(self, width: u32) -> Self {
        Self { swizzle: Some(width), ..self }
    }

    /// Cuts each tile's K into this many parts, from 1 to 16.
    pub fn splits(self, parts: u32) -> Self {
        Self { splits: Some(parts), ..self }
    }

    /// Says whether blocks share out the K of the last tiles evenly, so that none is idle in the last wave.
    ///
    /// The parts are added in a fixed order. Left open, the planner streams where that is faster, unless [`Self::splits`] is set.
    pub fn stream_k(self, streams: bool) -> Self {
        Self { stream_k: Some(streams), ..self }
    }

    /// Says whether a kernel may start while the one before it ends, as it does by default.
    ///
    /// This is CUDA's programmatic dependent launch, from sm_90 on. Other devices ignore it.
    pub fn overlap(self, allowed: bool) -> Self {
        Self { overlap: Some(allowed), ..self }
    }

    /// Allows a product of quantised weights to round its activations to int8, which is faster and less exact.
    ///
    /// Each 32 activations of a row share a scale, and each changes by up to 1/254 of their largest. The weights'
    /// groups must be multiples of 32 consecutive inputs. The CPU then rounds beside 4- and 5-bit integers and e2m1, and
    /// beside 6-bit integers in their groups of 16. wgpu rounds beside 4-bit integers, where packed dot products are its
    /// fastest way. Other products stay as they are.
    pub fn int8_activations(self, allowed: bool) -> Self {
        Self { int8_activations: allowed, ..self }
    }

    pub(crate) fn overlaps(&self) -> bool {
        self.overlap.unwrap_or(true)
    }

    /// Prefers measured winners to the cost model, as far as the other options allow.
    ///
    /// Without it, a device keeps the tuning of the one it was made from.
    pub fn tuning(self, tuning: Tuning) -> Self {
        Self { tuning: Some(tuning), ..self }
    }

    pub(crate) fn from_environment() -> Result<Self> {
        Ok(Self { tuning: Tuning::from_environment()?, ..Self::new() })
    }

    pub(crate) fn validate(&self) -> Result<()> {
        ensure!(self.swizzle != Some(0), InvalidArgument, "the swizzle must be at least 1");
        let (splits, most) = (self.splits.unwrap_or(1), SPLITS.end());
        ensure!(
            SPLITS.contains(&splits),
            InvalidArgument,
            "K can be cut into 1 to {most} parts, not {splits}"
        );
        ensure!(
            splits == 1 || self.stream_k != Some(true),
            InvalidArgument,
            "K cannot be both streamed and cut into {splits} parts"
        );
        Ok(())
    }

    /// These options with the open choices made as a winner made them, unless they exclude its kernel.
    pub(super) fn following(&self, winner: &Winner) -> Option<Self> {
        let is_allowed = self.names.as_ref().is_none_or(|names| names.contains(&winner.kernel));
        is_allowed.then(|| Self {
            raster: self.raster.or(Some(winner.raster)),
            swizzle: self.swizzle.or(Some(winner.swizzle)),
            splits: self.splits.or((self.stream_k != Some(true)).then_some(winner.splits)),
            stream_k: self.stream_k.or(self.splits.is_none().then_some(winner.stream_k)),
            ..self.clone().kernel(&winner.kernel)
        })
    }

    /// The options to try when these fail.
    pub(super) fn fallback(&self) -> Option<Self> {
        let shape = self.fallback_cluster.or(self.cluster.is_none().then_some([1, 1]))?;
        Some(self.clone().cluster(shape))
    }
}
