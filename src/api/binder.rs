//! From the caller's views to the operands that a backend may trust.

use super::{Device, View};
use crate::backend::{Operand, Operands};
use crate::base::{Layout, Result, Shape, ensure, error};
use crate::spec::task::Needed;
use crate::spec::{Role, Task};

/// Checks that each view is on the device, and may be written if its role is.
pub(super) fn bind<'a>(
    device: &Device,
    views: impl Iterator<Item = (Role, View<'a>)>,
) -> Result<Operands<'a>> {
    let bind_one = |(role, View { matrix, geometry, .. }): (Role, View<'a>)| {
        let (home, here) = (matrix.device.info(), device.info());
        ensure!(
            matrix.device.is(device),
            WrongDevice,
            "{role} lives on {home}, which was opened apart from this {here}"
        );
        if role.is_written() {
            matrix.expect_writable().map_err(|error| error.within(role))?;
        }
        Ok((role, Operand::new(&matrix.buffer, &geometry)))
    };
    views.map(bind_one).collect::<Result<_>>().map(Operands)
}

/// Checks a task and its views against the operands that it lists. The first sets the batch and the rows.
pub(crate) fn check_task(task: &Task, views: &[(Role, View<'_>)]) -> Result<()> {
    let (task, Shape { batch, rows, .. }) = (task.described(), views[0].1.shape());
    let find = |role| views.iter().find(|(given, _)| *given == role).map(|(_, view)| view);
    let check = |Needed { role, data_type, shape, may_be_transposed, has_any_height }| {
        let view = find(role).ok_or_else(|| error!(Shape, "{role} is missing"))?;
        let (found, held) = (view.shape(), view.data_type());
        let shape = shape.unwrap_or(found);
        let shape = if has_any_height { Shape { rows: found.rows, ..shape } } else { shape };
        ensure!(held == data_type, Type, "{role} must be {data_type}, not {held}");
        let is_shared = !role.is_written() && found == Shape { batch: 1, ..shape };
        ensure!(found == shape || is_shared, Shape, "{role} is {found}, but it must be {shape}");
        ensure!(may_be_transposed || view.layout() == Layout::RowMajor, Shape, "{role} must be row-major");
        Ok(())
    };
    let checked = task.validate().and_then(|()| task.operands(batch, rows).into_iter().try_for_each(check));
    let given = |role| find(role).expect("the task lists it").geometry;
    checked.and_then(|()| task.check_shapes(&given)).map_err(|error| error.within(task.name()))
}
