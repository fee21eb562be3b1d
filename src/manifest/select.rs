//! Choosing a kernel and its schedule for a problem.

use super::{Kernel, Level, cost};
use crate::backend::Backend;
use crate::error::{Result, ensure, error};
use crate::problem::{Extents, Problem};
use crate::schedule::{Raster, Schedule};
use crate::sizes::Sizes;

/// Bands of eight keep a wave of tiles near a square, whose operands fit the L2 cache.
const DEFAULT_SWIZZLE: u32 = 8;

/// Past this, adding up the parts of K costs more than the idle units are worth.
const MAX_SPLITS: u32 = 16;

/// Choices that the planner otherwise makes itself. See [`Device::with_options`](crate::Device::with_options).
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Options {
    kernels: Option<String>,
    raster: Raster,
    swizzle: Option<u32>,
    splits: Option<u32>,
}

impl Options {
    /// Leaves every choice to the planner.
    pub fn new() -> Self {
        Self::default()
    }

    /// Allows only kernels whose names [match](Kernel::matches). A whole name forces that kernel.
    pub fn kernels(self, pattern: impl Into<String>) -> Self {
        Self { kernels: Some(pattern.into()), ..self }
    }

    /// Sets the axis along which consecutive tiles advance.
    pub fn raster(self, raster: Raster) -> Self {
        Self { raster, ..self }
    }

    /// Sets the width, in clusters of tiles, of the bands that the raster walks along.
    pub fn swizzle(self, width: u32) -> Self {
        Self { swizzle: Some(width), ..self }
    }

    /// Cuts each tile's K into this many parts, from 1 to 16.
    pub fn splits(self, parts: u32) -> Self {
        Self { splits: Some(parts), ..self }
    }

    /// The numbers of parts that K may be cut into for a kernel.
    fn split_choices(
        &self,
        kernel: &Kernel,
        groups: &[Extents],
        units: u32,
    ) -> std::ops::RangeInclusive<u32> {
        match self.splits {
            Some(forced) => forced..=forced,
            None if !kernel.splits_k => 1..=1,
            None => {
                // Two waves of parts at most, which bounds the workspace by the number of units.
                let room = 2.0 * f64::from(units) / cost::tile_count(kernel, groups);
                1..=(room as u32).clamp(1, MAX_SPLITS)
            }
        }
    }
}

/// How a device would run a problem.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Selection {
    /// The kernel.
    pub kernel: Kernel,
    /// The tiles and their order.
    pub schedule: Schedule,
    /// The bytes of device memory that a run uses besides its operands.
    ///
    /// They hold the groups' scratch, then the descriptors, then the partial tiles of a split K.
    pub workspace_bytes: usize,
    /// Where the descriptors start in the workspace.
    pub descriptors_offset: usize,
    /// Where the partial tiles start: 32-bit accumulators, a whole tile per index.
    pub partials_offset: usize,
}

/// Picks the kernel with the least estimated time, or says why none serves.
pub(crate) fn select(backend: &dyn Backend, problem: &Problem, options: &Options) -> Result<Selection> {
    let alignment = problem.validate()?;
    let swizzle = options.swizzle.unwrap_or(DEFAULT_SWIZZLE);
    ensure!(swizzle > 0, InvalidArgument, "the swizzle must be at least 1");
    let splits = options.splits.unwrap_or(1);
    ensure!(
        (1..=MAX_SPLITS).contains(&splits),
        InvalidArgument,
        "K can be cut into 1 to {MAX_SPLITS} parts, not {splits}"
    );

    let (device, signature) = (backend.info(), problem.signature);
    let longest_k = problem.groups.iter().map(|extents| extents.k).max().unwrap_or(0);
    let mut kernels: Vec<_> = backend.kernels().iter().collect();
    let mut wanted = format!("{signature}");
    let mut narrow = |keep: &dyn Fn(&Kernel) -> bool, need: String| {
        let before = kernels.len();
        kernels.retain(|kernel| keep(kernel));
        if kernels.len() < before {
            wanted += &need;
        }
        ensure!(
            !kernels.is_empty(),
            Unsupported,
            "the {} backend has no kernel for {wanted}",
            device.backend
        );
        Ok(())
    };
    narrow(&|kernel| kernel.signature == signature, String::new())?;
    if let Some(pattern) = &options.kernels {
        narrow(&|kernel| kernel.matches(pattern), format!(", named like '{pattern}'"))?;
    }
    narrow(
        &|kernel| kernel.alignment <= alignment,
        format!(", with A and B aligned to only {alignment} bytes"),
    )?;
    narrow(&|kernel| kernel.max_k >= longest_k, format!(", at K = {longest_k}"))?;
    narrow(
        &|kernel| kernel.derives_table || problem.sizes == Sizes::Host,
        format!(", with {}", problem.sizes),
    )?;
    narrow(&|kernel| kernel.splits_k || splits == 1, format!(", with K cut into {splits} parts"))?;

    if kernels.iter().any(|kernel| kernel.level <= Level::Planned) {
        kernels.retain(|kernel| kernel.level <= Level::Planned);
    }

    let groups = &*problem.typical_groups();
    let candidates = kernels.into_iter().flat_map(|kernel| {
        let choices = options.split_choices(kernel, groups, device.compute_units);
        choices.map(move |splits| (cost::estimate(kernel, groups, splits, device), kernel, splits))
    });
    let (_, kernel, splits) = candidates
        .min_by(|left, right| left.0.total_cmp(&right.0))
        .ok_or_else(|| error!(Unsupported, "no kernel serves {signature}"))?;

    let schedule = Schedule::of(problem, kernel, options.raster, swizzle, splits)?;
    let descriptors_offset = schedule.scratch_bytes;
    let descriptors = (kernel.descriptor_bytes * schedule.order.group_count as usize)
        .next_multiple_of(Schedule::SCRATCH_ALIGNMENT);
    let partials_offset = descriptors_offset + descriptors;
    let partial_tiles = if splits > 1 { schedule.order.tile_count as usize } else { 0 };
    let partials = partial_tiles.saturating_mul((kernel.tile[0] * kernel.tile[1] * 4) as usize);
    Ok(Selection {
        kernel: kernel.clone(),
        schedule,
        workspace_bytes: partials_offset.saturating_add(partials),
        descriptors_offset,
        partials_offset,
    })
}
