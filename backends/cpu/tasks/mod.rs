//! Tasks, a row at a time on each thread.

mod argmax;
mod combine;
mod gather;
mod gating;
mod lookup;
mod norm;
mod quantize;
mod rope;
mod route;
mod sort;

use std::sync::OnceLock;

use warpweft::backend::task::Task;
use warpweft::backend::{Launch, Program, Role};
use warpweft::{Error, ErrorKind, Result, Shape};

use super::runtime::{Plane, in_parallel, operand};

/// Rows are taken in pieces of this length, so that none needs memory in proportion to its own.
const PIECE: usize = 1024;

/// Roughly what a row takes on one core, beside its elements.
const ROW_NS: usize = 100;
const ELEMENTS_PER_NS: usize = 2;

pub(super) fn compile(task: &Task) -> Result<Box<dyn Program>> {
    #[allow(unreachable_patterns, reason = "outside the crate, there may be other tasks")]
    match *task {
        Task::Quantize(task) => Ok(Box::new(quantize::Quantizer(task))),
        Task::Norm(task) => Ok(Box::new(norm::Normalizer(task))),
        Task::Rope(task) => Ok(Box::new(rope::Rotator(task))),
        Task::Route(task) => Ok(Box::new(route::Router(task))),
        Task::Gather(task) => Ok(Box::new(gather::Gatherer(task))),
        Task::Gating(task) => Ok(Box::new(gating::Gater(task))),
        Task::Sort(task) => Ok(Box::new(sort::Sorter(task))),
        Task::Combine(task) => Ok(Box::new(combine::Combiner(task))),
        Task::Lookup(task) => Ok(Box::new(lookup::Reader(task))),
        Task::Argmax(task) => Ok(Box::new(argmax::Finder(task))),
        _ => Err(Error::new(ErrorKind::Unsupported, format!("the cpu backend has no kernel for {task:?}"))),
    }
}

/// [`each_row`] for a task that may refuse rows. `work` says whether it accepts its own.
fn each_checked_row<const N: usize>(
    launch: &Launch<'_>,
    roles: [Role; N],
    refusal: fn(usize) -> Error,
    work: impl Fn([Plane<'_>; N], usize) -> bool + Sync,
) -> Result<()> {
    let refused = OnceLock::new();
    each_row(launch, roles, |planes, row| {
        if !work(planes, row) {
            refused.get_or_init(|| row);
        }
    })?;
    refused.into_inner().map_or(Ok(()), |row| Err(refusal(row)))
}

/// Calls `work` on each row of a task, with the matrix of each of the `roles` that the row belongs to.
fn each_row<const N: usize>(
    launch: &Launch<'_>,
    roles: [Role; N],
    work: impl Fn([Plane<'_>; N], usize) + Sync,
) -> Result<()> {
    let operands = roles.map(|role| operand(launch, role));
    let Shape { batch, rows, columns, .. } = operands[0].shape;
    let (count, row_ns) = (batch * rows, ROW_NS + columns / ELEMENTS_PER_NS);
    in_parallel(count, count.saturating_mul(row_ns), |(), row| {
        let mut planes = [Plane::of(&operands[0], 0)?; N];
        for (plane, operand) in planes.iter_mut().zip(&operands) {
            *plane = Plane::of(operand, row / rows)?;
        }
        work(planes, row % rows);
        Ok(())
    })
}
