//! Following a description of steps, to plan them or to run them.

use std::fmt;
use std::sync::Arc;

use super::pool::Pool;
use crate::api::compiled::{Work, following_a};
use crate::api::planned::{Planned, Room};
use crate::api::{Device, Matrix, Step, StepRef};
use crate::backend::{Buffer, Start};
use crate::base::{DataType, Geometry, Region, Result, Shape, ensure, error};
use crate::spec::Task;

/// What planning has recorded of a description. Each list is in the order of asking.
#[derive(Default)]
pub(super) struct Script {
    is_planned: bool,
    /// Each step's plans, from the fewest rows to the most.
    steps: Vec<Vec<Way>>,
    /// The buffer of the pool that each temporary takes.
    temporaries: Vec<usize>,
    forks: Vec<Fork>,
    /// The tasks that were [asked for](Steps::has_kernel_for) and found.
    found: Vec<Task>,
}

/// One plan of a step, with the buffers of the pool that it takes while it runs.
struct Way {
    planned: Planned,
    temporaries: Vec<usize>,
}

/// See [`Steps::fork`].
struct Fork {
    most_rows: usize,
    few: Script,
    many: Script,
}

impl Script {
    pub fn len(&self) -> usize {
        self.steps.len() + self.forks.len()
    }

    /// See [`Sequence::kernels`](super::Sequence::kernels). Those of forks come last.
    #[cfg(feature = "cli")]
    pub fn kernels(&self) -> Vec<String> {
        let own =
            self.steps.iter().filter_map(|ways| Some(ways.last()?.planned.selection()?.kernel.to_string()));
        let forked = self.forks.iter().map(|Fork { few, many, .. }| if many.is_planned { many } else { few });
        own.chain(forked.flat_map(Self::kernels)).collect()
    }

    /// Runs a description by `start`, or without one plans it.
    pub fn follow(
        &mut self,
        device: &Device,
        pool: &mut Pool,
        start: Option<&mut Start<'_>>,
        describe: impl FnOnce(&mut Steps<'_>) -> Result<()>,
    ) -> Result<()> {
        let start = start.map(|start| start as &mut Start<'_>);
        let mut steps = Steps { device, script: self, pool, start, steps: 0, temporaries: 0, forks: 0 };
        describe(&mut steps)?;
        let (given, planned) = (steps.steps + steps.forks, self.len());
        ensure!(
            given == planned,
            InvalidArgument,
            "the sequence has {planned} steps, but the run has {given}"
        );
        self.is_planned = true;
        Ok(())
    }
}

/// What the steps of a [`Sequence`](super::Sequence) are described to.
pub struct Steps<'s> {
    pub(crate) device: &'s Device,
    script: &'s mut Script,
    pool: &'s mut Pool,
    /// Absent while they are being planned.
    start: Option<&'s mut Start<'s>>,
    /// How many of each there have been.
    steps: usize,
    temporaries: usize,
    forks: usize,
}

impl Steps<'_> {
    /// A matrix of any content, for one step to write and later ones to read. Dropping it lends its memory
    /// to the next temporary. While the sequence is being planned it has none.
    pub fn temporary(&mut self, data_type: DataType, shape: impl Into<Shape>) -> Result<Matrix> {
        self.temporary_like(Region::new(shape).resolve(data_type)?)
    }

    /// [`Self::temporary`] with its rows padded, as the fastest kernels want them.
    pub(crate) fn aligned_temporary(
        &mut self,
        data_type: DataType,
        shape: impl Into<Shape>,
    ) -> Result<Matrix> {
        self.temporary_like(Region::aligned(data_type, shape)?)
    }

    fn temporary_like(&mut self, geometry: Geometry) -> Result<Matrix> {
        let (number, bytes) = (self.temporaries, geometry.byte_span().end);
        if !self.script.is_planned {
            self.script.temporaries.push(self.pool.reserve(bytes));
        }
        let unplanned = || error!(InvalidArgument, "the sequence was planned with only {number} temporaries");
        let index = *self.script.temporaries.get(number).ok_or_else(unplanned)?;
        if self.start.is_none() {
            self.pool.temporaries[index].grow_to(bytes);
        }
        let room = self.pool.temporaries[index].bytes;
        ensure!(bytes <= room, Shape, "temporary {number} takes {bytes} bytes, but only {room} were planned");
        let buffer = take(self.pool, index, format_args!("temporary {number}"))?;
        self.temporaries += 1;
        Ok(Matrix::new(self.device, buffer, geometry))
    }

    /// Adds a [`Step`], a [`Gemm`](crate::Gemm), or a `Vec` of them as one grouped launch.
    pub fn push<'a>(&mut self, step: impl Into<Step<'a>>) -> Result<()> {
        self.push_as(format_args!("step {}", self.steps + self.forks), step)
    }

    /// [`Self::push`] for a step that errors know by this name.
    pub(crate) fn push_as<'a>(&mut self, name: impl fmt::Display, step: impl Into<Step<'a>>) -> Result<()> {
        self.push_following(name, step, false)
    }

    /// [`Self::push_as`] for a product that may [follow its A](crate::backend::Launch::follows_a).
    pub(crate) fn push_following<'a>(
        &mut self,
        name: impl fmt::Display,
        step: impl Into<Step<'a>>,
        follows_a: bool,
    ) -> Result<()> {
        self.plan_or_run(step.into().borrowed(), follows_a).map_err(|error| error.within(name))?;
        self.steps += 1;
        Ok(())
    }

    fn plan_or_run(&mut self, step: StepRef<'_, '_>, follows_a: bool) -> Result<()> {
        let Self { device, script, pool, start, .. } = self;
        if !script.is_planned {
            script.steps.resize_with(self.steps + 1, Vec::new);
        }
        let planned = script.len();
        let ways = script
            .steps
            .get_mut(self.steps)
            .ok_or_else(|| error!(InvalidArgument, "only {planned} were planned"))?;
        let Some(start) = start else { return add_way(ways, device, pool, step) };
        pool.keep_operands(step);
        // If no other serves, the largest says why it does not.
        let largest = ways.len() - 1;
        let chosen = ways[..largest].iter().position(|way| way.planned.expect(step).is_ok());
        let way = &mut ways[chosen.unwrap_or(largest)];
        if follows_a {
            way.run(device, pool, step, &mut following_a(start))
        } else {
            way.run(device, pool, step, start)
        }
    }

    /// Whether a task that other steps can stand in for compiles. A run gets the answer that planning got.
    pub(crate) fn has_kernel_for(&mut self, task: Task) -> bool {
        let found = &mut self.script.found;
        if self.start.is_none() && self.device.backend().compile_task(&task).is_ok() {
            found.push(task);
        }
        found.contains(&task)
    }

    /// Describes one of two lists of steps: one for few rows and one for many. Planning describes each that a run
    /// of up to `rows` may take, and asks `most_rows` once where they part. It also plans for many rows divided by
    /// `tier`, again and again, so that such runs get kernels that suit them.
    ///
    /// `describe` is told whether the rows are few, and how many to take.
    pub(crate) fn fork(
        &mut self,
        rows: usize,
        tier: usize,
        most_rows: impl FnOnce() -> usize,
        mut describe: impl FnMut(&mut Steps<'_>, bool, usize) -> Result<()>,
    ) -> Result<()> {
        let Self { device, script, pool, start, .. } = self;
        if !script.is_planned {
            script.forks.truncate(self.forks);
            script.forks.push(Fork {
                most_rows: most_rows(),
                few: Script::default(),
                many: Script::default(),
            });
        }
        let unplanned = || error!(InvalidArgument, "it has {rows} rows, which is more than were planned");
        let Fork { most_rows, few, many } =
            script.forks.get_mut(self.forks).ok_or_else(|| error!(InvalidArgument, "it was not planned"))?;
        let are_few = *most_rows > 0 && rows <= *most_rows;
        if let Some(start) = start {
            let taken = Some(if are_few { few } else { many }).filter(|taken| taken.is_planned);
            taken
                .ok_or_else(unplanned)?
                .follow(device, pool, Some(start), |steps| describe(steps, are_few, rows))?;
        } else {
            let fewer = |rows: &usize| Some(rows / tier).filter(|&rows| rows > tier.max(*most_rows));
            for rows in std::iter::successors((!are_few).then_some(rows), fewer) {
                many.follow(device, pool, None, |steps| describe(steps, false, rows))?;
            }
            if *most_rows > 0 {
                few.follow(device, pool, None, |steps| describe(steps, true, rows.min(*most_rows)))?;
            }
        }
        self.forks += 1;
        Ok(())
    }
}

fn take(pool: &Pool, index: usize, name: impl fmt::Display) -> Result<Arc<Buffer>> {
    let pooled = &pool.temporaries[index];
    ensure!(
        pooled.is_free(),
        InvalidArgument,
        "{name} shares memory with an earlier one, which is kept longer than when it was planned"
    );
    Ok(pooled.buffer.clone())
}

/// Plans for a step, unless one of its `ways` is for just that.
fn add_way(ways: &mut Vec<Way>, device: &Device, pool: &mut Pool, step: StepRef<'_, '_>) -> Result<()> {
    let work = Work::of(step)?;
    if ways.iter().any(|way| *way.planned.work() == work) {
        return Ok(());
    }
    let place = ways.partition_point(|way| way.planned.work().rows() < work.rows());
    let planned = Planned::new(device, work)?.taking_fewer_rows();
    pool.workspace.grow_to(planned.workspace_bytes());
    // Each is held, so that the next takes another buffer.
    let (temporaries, held): (_, Vec<_>) = planned
        .temporary_bytes()
        .map(|bytes| {
            let index = pool.reserve(bytes);
            (index, pool.temporaries[index].buffer.clone())
        })
        .unzip();
    drop(held);
    let mut way = Way { planned, temporaries };
    way.run(device, pool, step, &mut |_, _| Ok(()))?;
    ways.insert(place, way);
    Ok(())
}

impl Way {
    fn run(
        &mut self,
        device: &Device,
        pool: &Pool,
        step: StepRef<'_, '_>,
        start: &mut Start<'_>,
    ) -> Result<()> {
        let temporaries = self.temporaries.iter().map(|&index| take(pool, index, "a temporary of its own"));
        let room = Room {
            workspace: pool.workspace.buffer.clone(),
            temporaries: temporaries.collect::<Result<_>>()?,
        };
        self.planned.run(device, &room, &[step], start)
    }
}

impl fmt::Debug for Steps<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Steps({} of {} on {})", self.steps + self.forks, self.script.len(), self.device.info())
    }
}
