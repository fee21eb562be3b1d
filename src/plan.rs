//! A problem made ready to run many times.

use std::fmt;
use std::time::{Duration, Instant};

use crate::backend::{Buffer, Launch, Program};
use crate::device::Device;
use crate::element::DataType;
use crate::error::{Result, ensure};
use crate::gemm::Gemm;
use crate::manifest::Selection;
use crate::matrix::Matrix;
use crate::problem::{Problem, Variant, each_group};
use crate::scaling::Scaling;

/// A compiled kernel with its schedule and workspace, from [`Device::plan`].
///
/// ```
/// # use warpweft::{DataType, Device, Gemm, Operation, Problem};
/// let device = Device::auto()?;
/// let mut plan = device.plan(&Problem::new(Operation::Gemm, DataType::F32, [[1, 2, 4]]))?;
/// let weight = device.upload(&[0.5f32; 8], [2, 4])?;
/// let mut y = device.zeros(DataType::F32, [1, 2])?;
/// for value in [1.0f32, 3.0] {
///     let x = device.upload(&[value; 4], [1, 4])?;
///     plan.run(Gemm::new(&x, weight.t(), &mut y))?;
///     assert_eq!(y.read::<f32>()?, [2.0 * value; 2]);
/// }
/// # Ok::<(), warpweft::Error>(())
/// ```
pub struct Plan {
    pub(crate) prepared: Prepared,
    pub(crate) device: Device,
}

impl Plan {
    pub(crate) fn new(device: Device, prepared: Prepared) -> Self {
        Self { prepared, device }
    }

    /// The kernel, the schedule and the workspace size.
    pub fn selection(&self) -> &Selection {
        &self.prepared.selection
    }

    /// Queues one run, with no compiling, device allocation or waiting.
    ///
    /// The groups must have the problem's sizes, types and input layouts. Their matrices, strides,
    /// scalars and C may change from run to run, within the problem's [alignment](Problem::alignment)
    /// and [leading dimensions](Problem::leading_dimensions).
    pub fn run<'a>(&mut self, mut groups: impl AsMut<[Gemm<'a>]>) -> Result<()> {
        self.prepared.run(&self.device, groups.as_mut())
    }

    /// Measures the time of one run, once for each replay, by the device's clock where it has one.
    ///
    /// The runs take the `copies` of the operands in turn, so that enough of them defeat the cache.
    /// The copies must differ only in their matrices. It blocks, so a browser cannot call it.
    ///
    /// ```
    /// # use warpweft::{DataType, Device, Gemm, Problem, Timing};
    /// let device = Device::auto()?;
    /// let (x, mut y) = (device.zeros(DataType::F32, [8, 8])?, device.zeros(DataType::F32, [8, 8])?);
    /// let gemm = Gemm::new(&x, x.t(), &mut y);
    /// let times = device.plan(&Problem::of(&gemm)?)?.time(&mut [gemm], &Timing::new(10, 3))?;
    /// assert_eq!(times.len(), 3);
    /// # Ok::<(), warpweft::Error>(())
    /// ```
    pub fn time<'a>(
        &mut self,
        copies: &mut [impl AsMut<[Gemm<'a>]>],
        timing: &Timing,
    ) -> Result<Vec<Duration>> {
        self.time_copies(&Vec::from_iter(copies.iter_mut().map(|copy| &*copy.as_mut())), timing)
    }

    fn time_copies(&mut self, copies: &[&[Gemm<'_>]], timing: &Timing) -> Result<Vec<Duration>> {
        ensure!(
            !copies.is_empty() && timing.calls > 0 && timing.replays > 0,
            InvalidArgument,
            "timing needs at least one copy of the operands, one call and one replay"
        );
        let (device, prepared) = (&self.device, &mut self.prepared);
        let c_type = prepared.bind(device, copies[0])?;
        let first_table = prepared.selection.schedule.clone();
        for copy in &copies[1..] {
            let same = prepared.bind(device, copy)? == c_type && prepared.selection.schedule == first_table;
            ensure!(
                same,
                Shape,
                "the timed copies of the operands differ in their offsets, strides, scalars or types"
            );
        }
        let Prepared { selection, program, setting } = prepared;
        if selection.schedule.order.tile_count == 0 {
            return Ok(vec![Duration::ZERO; timing.replays as usize]);
        }
        let launches = Vec::from_iter(copies.iter().map(|copy| setting.launch(selection, c_type, copy)));
        // SAFETY: `bind` accepted each copy for this plan's program, with this table.
        let totals = match unsafe { program.time(&launches, timing) }? {
            Some(totals) => totals,
            None => time_on_host(device, timing, |call| {
                // SAFETY: as above.
                unsafe { program.launch(&launches[call % launches.len()]) }
            })?,
        };
        Ok(totals.into_iter().map(|total| total / timing.calls).collect())
    }
}

fn time_on_host(
    device: &Device,
    timing: &Timing,
    mut launch: impl FnMut(usize) -> Result<()>,
) -> Result<Vec<Duration>> {
    let mut replay = |_| {
        device.synchronize()?;
        let start = Instant::now();
        (0..timing.calls as usize).try_for_each(&mut launch)?;
        device.synchronize()?;
        Ok(start.elapsed())
    };
    (0..timing.replays).map(&mut replay).collect()
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Plan({})", self.selection().kernel)
    }
}

/// How [`Plan::time`] measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Timing {
    /// The runs in one measurement.
    pub calls: u32,
    /// The number of measurements.
    pub replays: u32,
    /// Whether CUDA records the runs in a graph, which takes the host out of the measurement.
    pub graph: bool,
}

impl Timing {
    /// `replays` measurements of `calls` runs each, recorded in a graph where the device has them.
    pub fn new(calls: u32, replays: u32) -> Self {
        Self { calls, replays, graph: true }
    }
}

/// A plan without its device, so that the device can keep some without holding itself alive.
pub(crate) struct Prepared {
    pub selection: Selection,
    program: Box<dyn Program>,
    setting: Setting,
}

/// What all the launches of a plan share besides the selection.
struct Setting {
    workspace: Buffer,
    variant: Variant,
    scalings: [Option<Scaling>; 3],
}

impl Setting {
    fn launch<'a>(
        &'a self,
        selection: &'a Selection,
        c_type: DataType,
        operands: &'a [Gemm<'a>],
    ) -> Launch<'a> {
        let Self { workspace, variant: Variant { weights, .. }, scalings } = self;
        Launch {
            schedule: &selection.schedule,
            c_type,
            weights: *weights,
            scalings: *scalings,
            workspace,
            operands,
        }
    }
}

impl Prepared {
    /// Allocates the workspace, unless the caller brings one.
    pub fn new(device: &Device, problem: &Problem, workspace: Option<Matrix>) -> Result<Self> {
        let (selection, program) = device.making_room(|| device.compile(problem))?;
        let needed = selection.workspace_bytes;
        let workspace = match workspace {
            None => device.allocate(needed).map_err(|error| error.within("the workspace"))?,
            Some(matrix) => {
                let given = matrix.geometry.byte_span().len();
                ensure!(matrix.device.is(device), WrongDevice, "the workspace lives on another device");
                ensure!(given >= needed, Shape, "the plan needs {needed} bytes of workspace, not {given}");
                matrix.buffer
            }
        };
        let setting = Setting { workspace, variant: problem.variant, scalings: problem.scalings() };
        Ok(Self { selection, program, setting })
    }

    pub fn run(&mut self, device: &Device, operands: &[Gemm<'_>]) -> Result<()> {
        // SAFETY: `with_launch` hands a program only launches that are valid for it.
        self.with_launch(device, operands, |program, launch| unsafe { program.launch(launch) })
    }

    /// Hands `start` the program and a launch that meets the terms of [`Program::launch`], unless it is empty.
    pub fn with_launch(
        &mut self,
        device: &Device,
        operands: &[Gemm<'_>],
        start: impl FnOnce(&mut dyn Program, &Launch<'_>) -> Result<()>,
    ) -> Result<()> {
        let c_type = self.bind(device, operands)?;
        if self.selection.schedule.order.tile_count == 0 {
            return Ok(());
        }
        // The program was compiled for this selection, and `bind` checked the operands against it.
        // Views lie inside their buffers, and a writable one overlaps no other.
        start(&mut *self.program, &self.setting.launch(&self.selection, c_type, operands))
    }

    /// Checks a run's operands against the plan, enters them in the table, and returns C's type.
    fn bind(&mut self, device: &Device, operands: &[Gemm<'_>]) -> Result<DataType> {
        let Selection { kernel, schedule, .. } = &mut self.selection;
        let (planned, given) = (schedule.groups.len(), operands.len());
        ensure!(planned == given, Shape, "the plan is for {planned} groups, but the run has {given}");
        let (variant, mut c_type) = (self.setting.variant, None);
        each_group(operands, |index, gemm| {
            let [a_side, b_side] = gemm.sides();
            let small = [
                ("the list of sizes", gemm.live_sizes),
                ("what goes with A", a_side),
                ("what goes with B", b_side),
                ("the matrix of D's scales", gemm.d_side()),
            ];
            let small = small.into_iter().filter_map(|(name, view)| Some((name, view?.matrix)));
            for (name, matrix) in ["A", "B", "C", "D"].into_iter().zip(gemm.matrices()).rev().chain(small) {
                let (home, here) = (matrix.device.info(), device.info());
                ensure!(
                    matrix.device.is(device),
                    WrongDevice,
                    "{name} lives on {home}, which was opened apart from this {here}"
                );
            }
            kernel.signature.expect(gemm)?;
            variant.expect(gemm)?;
            let has_sides = |gemm: &Gemm<'_>| gemm.sides().map(|side| side.is_some());
            ensure!(
                gemm.weights.is_some() || has_sides(gemm) == has_sides(&operands[0]),
                InvalidArgument,
                "all groups must have the same kinds of scales or picked columns"
            );
            let (planned, given) = (schedule.groups[index].extents(), variant.stored(gemm.extents()?));
            ensure!(planned == given, Shape, "the plan is for {planned}, but the operands are {given}");
            ensure!(
                gemm.alignment() >= kernel.alignment,
                Shape,
                "the plan needs the lines of A and B aligned to {} bytes, but they have {1}; plan with Problem::alignment({1})",
                kernel.alignment,
                gemm.alignment()
            );
            if let Some(found) = gemm.addend().map(|c| c.data_type()) {
                let shared = *c_type.get_or_insert(found);
                ensure!(found.is_wide_float(), Type, "C must be f16, bf16 or f32, not {found}");
                ensure!(found == shared, Type, "C is {found}, but an earlier group's is {shared}");
            }
            schedule.bind(index, gemm);
            Ok(())
        })?;
        Ok(c_type.unwrap_or(kernel.signature.d))
    }
}
