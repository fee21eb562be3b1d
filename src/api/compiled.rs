//! A product or a task that is compiled and ready to launch.

use std::time::{Duration, Instant};

use super::binder::{bind, check_task};
use super::{Device, Gemm, StepRef};
use crate::backend::{Buffer, Launch, Operands, Program, Selection, Start, Timing};
use crate::base::{DataType, Error, ErrorKind, Result, Scaling, ensure, error};
use crate::spec::task::Quantize;
use crate::spec::{Arithmetic, Capability, Extents, Problem, Role, Task, each_group};

/// What a step asks for, apart from its data.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Work {
    Product(Problem),
    Task(Task),
}

impl Work {
    pub fn of(step: StepRef<'_, '_>) -> Result<Self> {
        match step {
            StepRef::Product(groups) => Problem::of(groups).map(Self::Product),
            StepRef::Task(task, views) => check_task(task, views).map(|()| Self::Task(*task)),
        }
    }

    /// The error for a step of another kind.
    pub fn unlike(&self, given: StepRef<'_, '_>) -> Error {
        let given = if let StepRef::Task(task, _) = given { format!("{task:?}") } else { "a product".into() };
        let planned = if let Self::Task(task) = self { format!("{task:?}") } else { "a product".into() };
        error!(InvalidArgument, "it is {given}, but was planned as {planned}")
    }

    /// The rows of all a product's matrices. A task takes any number.
    pub fn rows(&self) -> usize {
        let Self::Product(problem) = self else { return 0 };
        problem.groups.iter().fold(0, |rows, group| group.batch.saturating_mul(group.m).saturating_add(rows))
    }
}

/// The [`Start`] that queues them.
pub(super) fn launch(program: &mut dyn Program, launches: &[Launch<'_>]) -> Result<()> {
    // SAFETY: a `Start` is given only launches that are valid for the program.
    launches.iter().try_for_each(|launch| unsafe { program.launch(launch) })
}

/// `start` for a step whose A has just been made. See [`Launch::follows_a`].
pub(super) fn following_a<'s>(
    start: &'s mut Start<'_>,
) -> impl FnMut(&mut dyn Program, &[Launch<'_>]) -> Result<()> + Send + 's {
    |program, launches| {
        let mut numbered = launches.iter().enumerate();
        numbered
            .try_for_each(|(number, &launch)| start(program, &[Launch { follows_a: number == 0, ..launch }]))
    }
}

pub(super) struct Compiled {
    work: Work,
    /// For a product.
    selection: Option<Selection>,
    programs: Programs,
    /// Whether a product's groups may have fewer rows than its problem's.
    pub takes_fewer_rows: bool,
}

enum Programs {
    One(Box<dyn Program>),
    /// Each group of [`Gemm::quantize_rows`] is a task.
    ForEachGroup(Vec<Box<dyn Program>>),
}

impl Compiled {
    pub fn new(device: &Device, work: Work) -> Result<Self> {
        let (selection, programs) = device.making_room(|| match &work {
            Work::Task(task) => Ok((None, Programs::One(device.backend().compile_task(task)?))),
            Work::Product(problem) => {
                let chosen = device.choose(problem, |selection| compile(device, problem, selection));
                chosen.map(|(selection, programs)| (Some(selection), programs))
            }
        })?;
        Ok(Self { work, selection, programs, takes_fewer_rows: false })
    }

    pub fn selection(&self) -> Option<&Selection> {
        self.selection.as_ref()
    }

    pub fn workspace_bytes(&self) -> usize {
        match (&self.selection, &self.programs) {
            (None, Programs::One(task)) => task.workspace_bytes(),
            (selection, _) => selection.as_ref().map_or(0, |selection| selection.workspace_bytes),
        }
    }

    /// Checks `copies` of one step, which differ only in their matrices, and hands `start` a launch of each.
    /// Work that is empty has none.
    pub fn run(
        &mut self,
        device: &Device,
        workspace: &Buffer,
        copies: &[StepRef<'_, '_>],
        start: &mut Start<'_>,
    ) -> Result<()> {
        let (mut bound, mut first_table) = (Vec::with_capacity(copies.len()), None);
        for &step in copies {
            bound.push(self.bind(device, step)?);
            if copies.len() > 1 {
                let table = (
                    self.selection().map(|selection| selection.schedule.clone()),
                    c_type(&bound[bound.len() - 1])?,
                );
                ensure!(
                    *first_table.get_or_insert_with(|| table.clone()) == table,
                    Shape,
                    "the timed copies of the operands differ in their offsets, strides, scalars or types"
                );
            }
        }
        // From here on the programs were compiled for this work, and the operands were checked against it.
        // Views lie inside their buffers, and a writable one overlaps no other.
        match (&mut self.programs, &self.work, &self.selection) {
            (Programs::One(program), Work::Product(problem), Some(selection)) => {
                let (schedule, weights, scalings) =
                    (&selection.schedule, problem.spec.b.weights, problem.scalings());
                let c_type = c_type(&bound[0])?.unwrap_or(problem.spec.epilogue.output);
                let launch = |groups| Launch {
                    schedule,
                    c_type,
                    weights,
                    scalings,
                    gate: problem.spec.epilogue.gate,
                    picks: problem.spec.picks,
                    overlap: selection.overlap,
                    follows_a: false,
                    kernel_pattern: None,
                    workspace,
                    groups,
                    may_wait: false,
                };
                let launches = Vec::from_iter(bound.iter().map(Vec::as_slice).map(launch));
                if selection.schedule.order.tile_count == 0 {
                    Ok(())
                } else {
                    start(&mut **program, &launches)
                }
            }
            (Programs::One(program), ..) => start_task(device, &mut **program, &bound, 0, workspace, start),
            (Programs::ForEachGroup(programs), ..) => (0..).zip(programs).try_for_each(|(group, program)| {
                start_task(device, &mut **program, &bound, group, workspace, start)
            }),
        }
    }

    /// The time of one run, once for each replay. The runs take the `copies` in turn.
    pub fn time(
        &mut self,
        device: &Device,
        workspace: &Buffer,
        copies: &[StepRef<'_, '_>],
        timing: &Timing,
    ) -> Result<Vec<Duration>> {
        ensure!(
            !copies.is_empty() && timing.calls > 0 && timing.replays > 0,
            InvalidArgument,
            "timing needs at least one copy of the operands, one call and one replay"
        );
        let mut times = vec![Duration::ZERO; timing.replays as usize];
        self.run(device, workspace, copies, &mut |program, launches| {
            // SAFETY: a `Start` is given only launches that are valid for the program.
            let totals = match unsafe { program.time(launches, timing) }? {
                Some(totals) => totals,
                None => time_on_host(device, timing, |call| {
                    launch(program, &launches[call % launches.len()..][..1])
                })?,
            };
            times.iter_mut().zip(totals).for_each(|(time, total)| *time += total / timing.calls);
            Ok(())
        })?;
        Ok(times)
    }

    /// Checks a step against the work, and enters a product's operands in its table.
    fn bind<'a>(&mut self, device: &Device, step: StepRef<'_, 'a>) -> Result<Vec<Operands<'a>>> {
        match (step, &self.work, &mut self.selection) {
            (StepRef::Task(task, views), Work::Task(planned), _) if task == planned => {
                check_task(task, views)?;
                Ok(vec![bind(device, views.iter().copied())?])
            }
            (StepRef::Product(groups), Work::Product(problem), Some(selection)) => {
                let extents = check_groups(problem, selection, groups, self.takes_fewer_rows)?;
                let mut bound = Vec::with_capacity(groups.len());
                if let Programs::ForEachGroup(_) = self.programs {
                    each_group(groups, |_, gemm| {
                        bind(device, gemm.as_task()).map(|operands| bound.push(operands))
                    })?;
                    return Ok(bound);
                }
                if self.takes_fewer_rows {
                    selection.schedule =
                        selection.schedule.retiled(&problem.spec, &extents, &selection.kernel)?;
                }
                each_group(groups, |index, gemm| {
                    bound.push(bind(device, gemm.operands(problem.spec.b.weights))?);
                    selection.schedule.bind(index, gemm.factors(), &bound[index]);
                    Ok(())
                })?;
                Ok(bound)
            }
            (given, planned, _) => Err(planned.unlike(given)),
        }
    }
}

/// A backend with no tasks may still have claimed [`Operation::Quantize`](crate::Operation::Quantize) as a product.
fn compile(device: &Device, problem: &Problem, selection: &Selection) -> Result<Programs> {
    if problem.spec.arithmetic == Arithmetic::Quantize {
        let task = |extents: &Extents| {
            let (input, codes) = (problem.spec.a.format.data_type, DataType::S4);
            let task = Quantize { columns: extents.k, input, codes, scaling: Scaling::PER_LINE };
            device.backend().compile_task(&Task::Quantize(task))
        };
        match problem.groups.iter().map(task).collect::<Result<_>>() {
            Err(error) if error.kind() == ErrorKind::Unsupported => {}
            tasks => return tasks.map(Programs::ForEachGroup),
        }
    }
    device.backend().compile(selection).map(Programs::One)
}

fn start_task(
    device: &Device,
    program: &mut dyn Program,
    copies: &[Vec<Operands<'_>>],
    group: usize,
    workspace: &Buffer,
    start: &mut Start<'_>,
) -> Result<()> {
    let (overlap, kernel_pattern) = (device.options().overlaps(), device.options().pattern.as_deref());
    let launch = |operands| Launch { kernel_pattern, ..Launch::of_task(operands, workspace, overlap) };
    let launches = Vec::from_iter(copies.iter().map(|groups| launch(&groups[group])));
    let writes =
        copies[0][group].iter().any(|(role, operand)| role.is_written() && !operand.shape.is_empty());
    if writes { start(program, &launches) } else { Ok(()) }
}

/// Checks a run's groups against the plan, and returns their extents.
pub(super) fn check_groups(
    problem: &Problem,
    selection: &Selection,
    groups: &[Gemm<'_>],
    takes_fewer_rows: bool,
) -> Result<Vec<Extents>> {
    let (planned, given, kernel) = (problem.groups.len(), groups.len(), &selection.kernel);
    ensure!(planned == given, Shape, "the plan is for {planned} groups, but the run has {given}");
    let mut extents = Vec::with_capacity(given);
    each_group(groups, |index, gemm| {
        gemm.expect_in(&problem.spec)?;
        ensure!(
            gemm.has_extras_of(&groups[0]),
            InvalidArgument,
            "all groups must have the same kinds of scales or picked columns"
        );
        let (planned, given) = (problem.groups[index], gemm.extents()?);
        let has_fewer_rows = takes_fewer_rows
            && match problem.spec.picks {
                Some(_) => {
                    given.batch < planned.batch && planned == Extents { batch: planned.batch, ..given }
                }
                None => given.m < planned.m && planned == Extents { m: planned.m, ..given },
            };
        ensure!(
            planned == given || has_fewer_rows,
            Shape,
            "the plan is for {planned}, but the operands are {given}"
        );
        ensure!(
            !has_fewer_rows || kernel.can(Capability::FewerRows),
            Unsupported,
            "{kernel} takes only the {} rows that it was planned for",
            planned.m
        );
        ensure!(
            gemm.alignment() >= kernel.alignment,
            Shape,
            "the plan needs the lines of A and B aligned to {} bytes, but they have {1}; plan with Problem::alignment({1})",
            kernel.alignment,
            gemm.alignment()
        );
        extents.push(given);
        Ok(())
    })?;
    Ok(extents)
}

/// The type that every group's C has, if any has one.
fn c_type(groups: &[Operands<'_>]) -> Result<Option<DataType>> {
    let mut first = None;
    each_group(groups, |_, operands| {
        let Some(found) = operands.get(Role::C).map(|c| c.data_type) else { return Ok(()) };
        let shared = *first.get_or_insert(found);
        ensure!(found.is_wide_float(), Type, "C must be f16, bf16 or f32, not {found}");
        ensure!(found == shared, Type, "C is {found}, but an earlier group's is {shared}");
        Ok(())
    })?;
    Ok(first)
}

pub(super) fn time_on_host(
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
