//! A step as the kernels that run it. It holds no device, so that a device can keep some.
//!
//! Unless a product's kernel does so itself, a task gathers its rows before it, and another applies its gate.

use std::sync::Arc;
use std::time::Duration;

use super::compiled::{Compiled, Work, check_groups, following_a};
use super::{Device, Gemm, Matrix, Step, StepRef, ViewMut};
use crate::backend::{Buffer, Selection, Start, Timing};
use crate::base::{DataType, Error, ErrorKind, Geometry, Region, Result, Shape, error};
use crate::planner::task_ns;
use crate::spec::task::{Gather, Gating};
use crate::spec::{Extents, Gate, Problem, Role, Task};

pub(super) struct Planned {
    work: Work,
    gather: Option<Beside>,
    kernel: Compiled,
    gating: Option<Beside>,
}

/// A task beside a product, with the largest matrix that passes between the two.
struct Beside {
    task: Compiled,
    between: Geometry,
}

/// The memory that a step may use while it runs.
pub(super) struct Room {
    pub workspace: Arc<Buffer>,
    /// One for each of [`Planned::temporary_bytes`].
    pub temporaries: Vec<Arc<Buffer>>,
}

/// Whether a kernel that gathers its own rows is likely to beat a task and the best of the others.
fn gathers_in_kernel(device: &Device, problem: &Problem) -> bool {
    let estimate = |spec| {
        let chosen = device.choose(&Problem { spec, ..problem.clone() }, |_| Ok(()));
        chosen.map_or(f64::INFINITY, |(selection, ())| selection.estimated_ns)
    };
    let Extents { m, k, .. } = problem.groups[0];
    let bytes = m as f64 * problem.spec.a.format.data_type.bytes(k) as f64;
    let in_kernel = estimate(problem.spec);
    in_kernel.is_finite()
        && in_kernel < task_ns(bytes, device.info()) + estimate(problem.spec.between_tasks(false))
}

/// Gives `plan` the problem that a kernel is to solve: with its gathered rows and its gate, as far as it takes those.
pub(super) fn for_kernel<T>(
    device: &Device,
    problem: &Problem,
    plan: impl Fn(&Problem) -> Result<T>,
) -> Result<T> {
    if !problem.spec.gathers && problem.spec.epilogue.gate.is_none() {
        return plan(problem);
    }
    problem.validate()?;
    let attempt =
        |leaves_gate| plan(&Problem { spec: problem.spec.between_tasks(leaves_gate), ..problem.clone() });
    let has_no_kernel =
        |refusal: &Error| matches!(refusal.kind(), ErrorKind::Unsupported | ErrorKind::Compile);
    if problem.spec.gathers && gathers_in_kernel(device, problem) {
        match plan(problem) {
            Err(refusal) if has_no_kernel(&refusal) => {}
            outcome => return outcome,
        }
    }
    match attempt(false) {
        Err(refusal) if problem.spec.epilogue.gate.is_some() && has_no_kernel(&refusal) => attempt(true),
        outcome => outcome,
    }
}

impl Planned {
    pub fn new(device: &Device, work: Work) -> Result<Self> {
        let Work::Product(problem) = &work else {
            return Ok(Self {
                kernel: Compiled::new(device, work.clone())?,
                gather: None,
                gating: None,
                work,
            });
        };
        let kernel =
            for_kernel(device, problem, |problem| Compiled::new(device, Work::Product(problem.clone())))?;
        let (spec, shapes) = (problem.spec, || problem.spec.sizes.shapes(problem.groups[0]));
        let beside = |task, data_type, shape| -> Result<_> {
            Ok(Beside {
                task: Compiled::new(device, Work::Task(task))?,
                between: Region::aligned(data_type, shape)?,
            })
        };
        let in_kernel = kernel.selection().map_or(spec, |selection| selection.spec);
        let gather = (spec.gathers && !in_kernel.gathers).then(|| {
            let ([a, ..], data_type) = (shapes(), spec.a.format.data_type);
            beside(Task::Gather(Gather { columns: a.columns, data_type }), data_type, a)
        });
        let gating = spec.epilogue.gate.filter(|_| in_kernel.epilogue.gate.is_none()).map(|gate| {
            let ([.., product], input, output) = (shapes(), DataType::F32, spec.epilogue.output);
            beside(Task::Gating(Gating { columns: product.columns / 2, input, output, gate }), input, product)
        });
        Ok(Self { gather: gather.transpose()?, gating: gating.transpose()?, kernel, work })
    }

    /// Lets a product's groups have fewer rows than its problem's.
    pub fn taking_fewer_rows(mut self) -> Self {
        self.kernel.takes_fewer_rows = true;
        self
    }

    pub fn work(&self) -> &Work {
        &self.work
    }

    pub fn selection(&self) -> Option<&Selection> {
        self.kernel.selection()
    }

    pub fn workspace_bytes(&self) -> usize {
        let tasks = self.gather.iter().chain(&self.gating).map(|beside| &beside.task);
        tasks.map(Compiled::workspace_bytes).fold(self.kernel.workspace_bytes(), usize::max)
    }

    pub fn temporary_bytes(&self) -> impl Iterator<Item = usize> {
        self.gather.iter().chain(&self.gating).map(|beside| beside.between.byte_span().end)
    }

    /// Memory of its own, with the caller's workspace if there is one.
    pub fn allocate(&self, device: &Device, workspace: Option<Arc<Buffer>>) -> Result<Room> {
        Ok(Room {
            workspace: workspace
                .map_or_else(|| device.allocate_for("the workspace", self.workspace_bytes()), Ok)?,
            temporaries: self
                .temporary_bytes()
                .map(|bytes| device.allocate_for("a temporary", bytes))
                .collect::<Result<_>>()?,
        })
    }

    /// Checks that a step is of the planned kind, and no larger.
    pub fn expect(&self, step: StepRef<'_, '_>) -> Result<()> {
        match (step, &self.work, self.selection()) {
            (StepRef::Task(task, _), Work::Task(planned), _) if task == planned => Ok(()),
            (StepRef::Product(groups), Work::Product(problem), Some(selection)) => {
                check_groups(problem, selection, groups, self.kernel.takes_fewer_rows).map(drop)
            }
            (given, planned, _) => Err(planned.unlike(given)),
        }
    }

    /// See [`Compiled::run`].
    pub fn run(
        &mut self,
        device: &Device,
        room: &Room,
        copies: &[StepRef<'_, '_>],
        start: &mut Start<'_>,
    ) -> Result<()> {
        let gathers = self.gather.as_ref().is_some_and(|gather| gather.between.shape.columns > 0);
        self.each_kernel(device, room, copies, &mut |part, copies| match gathers {
            true => part.run(device, &room.workspace, copies, &mut following_a(start)),
            false => part.run(device, &room.workspace, copies, start),
        })
    }

    /// See [`Compiled::time`]. Several kernels are timed one by one.
    pub fn time(
        &mut self,
        device: &Device,
        room: &Room,
        copies: &[StepRef<'_, '_>],
        timing: &Timing,
    ) -> Result<Vec<Duration>> {
        let mut totals = Vec::new();
        self.each_kernel(device, room, copies, &mut |part, copies| {
            let times = part.time(device, &room.workspace, copies, timing)?;
            totals.resize(times.len(), Duration::ZERO);
            totals.iter_mut().zip(times).for_each(|(total, time)| *total += time);
            Ok(())
        })?;
        Ok(totals)
    }

    /// Hands `visit` each kernel in turn, with its share of the `copies`.
    fn each_kernel(
        &mut self,
        device: &Device,
        room: &Room,
        copies: &[StepRef<'_, '_>],
        visit: &mut dyn FnMut(&mut Compiled, &[StepRef<'_, '_>]) -> Result<()>,
    ) -> Result<()> {
        if self.gather.is_none() && self.gating.is_none() || copies.is_empty() {
            return visit(&mut self.kernel, copies);
        }
        let mut gemms = Vec::new();
        for &step in copies {
            self.expect(step)?;
            let StepRef::Product([gemm]) = step else {
                unreachable!("it is like the one Gemm that was planned")
            };
            gemms.push(gemm);
        }
        let (mut buffers, rows) = (room.temporaries.iter(), gemms[0].d.shape());
        let [gathered, ungated] = [&self.gather, &self.gating].map(|beside| {
            let between = beside.as_ref()?.between;
            let shape = Shape { columns: between.shape.columns, ..rows };
            Some(Matrix::new(device, buffers.next()?.clone(), Geometry { shape, ..between }))
        });
        let (gathered, ungated) = (gathered.as_ref(), ungated.as_ref());
        let mut visit_each = |part: &mut Compiled, steps: Result<Vec<Step<'_>>>| {
            visit(part, &Vec::from_iter(steps?.iter().map(Step::borrowed)))
        };
        if let Some((gather, gathered)) = self.gather.as_mut().zip(gathered) {
            visit_each(&mut gather.task, gemms.iter().map(|gemm| gathering(gemm, gathered)).collect())?;
        }
        let product = |gemm| {
            Ok(Gemm::between_tasks(gemm, gathered.map(Matrix::view), ungated.map(Matrix::view)).into())
        };
        visit_each(&mut self.kernel, gemms.iter().copied().map(product).collect())?;
        if let Some(((task, ungated), gate)) =
            self.gating.as_mut().zip(ungated).zip(gemms[0].spec.epilogue.gate)
        {
            visit_each(&mut task.task, gemms.iter().map(|gemm| gating(gemm, gate, ungated)).collect())?;
        }
        Ok(())
    }
}

fn gathering<'a>(gemm: &Gemm<'a>, gathered: &'a Matrix) -> Result<Step<'a>> {
    let rows = gemm.extra(Role::Rows).ok_or_else(|| error!(Shape, "the list of rows is missing"))?;
    Ok(Step::gather_rows(gemm.a, rows, ViewMut::new(gathered, gathered.geometry)))
}

fn gating<'a>(gemm: &Gemm<'a>, gate: Gate, ungated: &'a Matrix) -> Result<Step<'a>> {
    let (both, width) = (ungated.view(), gemm.d.shape().columns);
    Ok(match gate.is_interleaved() {
        true => Step::gating(both, None, gate, gemm.d),
        false => Step::gating(both.columns(..width)?, Some(both.columns(width..)?), gate, gemm.d),
    })
}
