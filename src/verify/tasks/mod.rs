//! The references of the tasks.

mod attention;
mod norm;
pub(super) mod quantize;
mod rope;
pub(super) mod route;
mod rows;
mod tokens;

use rayon::prelude::*;

use super::host::HostMatrix;
use super::report::Report;
use crate::api::{View, check_task};
use crate::base::{Result, Shape, ensure};
use crate::spec::{Role, Task};

/// A task's operands as they were before it ran.
pub(super) struct TaskCase {
    task: Task,
    shape: Shape,
    before: Copies,
}

struct Copies(Vec<(Role, HostMatrix)>);

impl Copies {
    fn of(&self, role: Role) -> &HostMatrix {
        &self.0.iter().find(|(own, _)| *own == role).expect("the task's operands were checked").1
    }
}

impl TaskCase {
    pub fn capture(task: &Task, views: &[(Role, View<'_>)]) -> Result<Self> {
        check_task(task, views)?;
        Ok(Self {
            task: *task,
            shape: views[0].1.shape(),
            before: Copies(HostMatrix::download_all(views.iter().copied())?),
        })
    }

    pub fn compare(&self, task: &Task, views: &[(Role, View<'_>)]) -> Result<Report> {
        check_task(task, views)?;
        let (Self { task: captured, shape, before }, given) = (self, views[0].1.shape());
        ensure!(captured == task, InvalidArgument, "the reference is for {captured:?}, not {task:?}");
        ensure!(*shape == given, Shape, "the reference is for rows of {shape}, not {given}");
        for (role, view) in views.iter().filter(|(role, _)| role.is_written()) {
            let (captured, given) = (before.of(*role).axes(), view.geometry.axes());
            ensure!(captured == given, Shape, "in the reference {role} is {captured:?}, not {given:?}");
        }
        let after =
            &Copies(HostMatrix::download_all(views.iter().copied().filter(|(role, _)| role.is_written()))?);
        Ok(match task {
            Task::Quantize(task) => {
                let [codes, scales] = [Role::Output, Role::OutputScales].map(|role| after.of(role));
                quantize::compare(0, *shape, task.scaling, before.of(Role::Input), codes, scales)
            }
            Task::Norm(task) => {
                each_row(*shape, |place, report| norm::compare(task, before, after, place, report))
            }
            Task::Rope(task) => {
                each_row(*shape, |place, report| rope::compare(task, before, after, place, report))
            }
            Task::Route(task) => {
                each_row(*shape, |place, report| route::compare(task, before, after, place, report))
            }
            Task::Gather(_) => {
                each_row(*shape, |place, report| rows::compare_gathered(before, after, place, report))
            }
            Task::Gating(task) => {
                each_row(*shape, |place, report| rows::compare_gated(task.gate, before, after, place, report))
            }
            Task::Lookup(task) => {
                let packed = tokens::packed_weights(task, before)?;
                each_row(*shape, |place, report| {
                    tokens::compare_looked_up(task, packed.as_ref(), before, after, place, report)
                })
            }
            Task::Argmax(_) => {
                each_row(*shape, |place, report| tokens::compare_largest(before, after, place, report))
            }
            Task::Attend(task) => attention::compare(task, before, after)?,
            Task::Append(task) => attention::compare_appended(task, before, after)?,
            Task::Sort(_) | Task::Combine(_) | Task::Choose(_) => {
                unreachable!("only a layer has these steps, and it is checked whole")
            }
        })
    }
}

/// Hands `compare` the matrix and the row of each row.
fn each_row(Shape { batch, rows, .. }: Shape, compare: impl Fn([usize; 2], &mut Report) + Sync) -> Report {
    let compare_row = |line: usize| {
        let mut report = Report::empty();
        compare([line / rows, line % rows], &mut report);
        report
    };
    (0..batch * rows).into_par_iter().map(compare_row).reduce(Report::empty, Report::merge)
}
