//! Tasks, a row at a time on rayon's threads.

mod combine;
mod gather;
mod gating;
mod norm;
mod quantize;
mod rope;
mod route;
mod sort;

use std::sync::OnceLock;

use rayon::prelude::*;
use warpweft::backend::task::Task;
use warpweft::backend::{Launch, Program, Role};
use warpweft::{Error, ErrorKind, Result, Shape};

use super::runtime::{Plane, operand};

/// Rows are taken in pieces of this length, so that none needs memory in proportion to its own.
const PIECE: usize = 1024;

/// The fewest elements that are worth handing to another thread.
const LEAST_SHARE: usize = 1 << 14;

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
    (0..batch).into_par_iter().with_min_len(LEAST_SHARE.div_ceil((rows * columns).max(1))).try_for_each(
        |matrix| {
            let planes =
                operands.iter().map(|operand| Plane::of(operand, matrix)).collect::<Result<Vec<_>>>()?;
            let planes = std::array::from_fn(|at| planes[at]);
            (0..rows)
                .into_par_iter()
                .with_min_len(LEAST_SHARE.div_ceil(columns.max(1)))
                .for_each(|row| work(planes, row));
            Ok(())
        },
    )
}
