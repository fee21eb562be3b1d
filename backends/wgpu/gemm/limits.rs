//! What a device's bounds allow a product.

use super::{carry, kernels};
use crate::backend::schedule::Group;
use crate::backend::{Kernel, Selection};
use crate::backends::wgpu::runtime::bounds::Bounds;
use crate::base::{Result, ensure};

/// Merging a softmax's row of this length takes each thread 32,768 turns, half of the loop limit.
const LOOP_LIMITED_COLUMNS: u32 = 1 << 28;

/// Deriving a table of this length takes each thread under half of the loop limit.
const LOOP_LIMITED_GROUPS: u32 = 1 << 21;

impl Bounds {
    /// The rows of a table that one binding holds.
    pub fn table_rows(&self) -> usize {
        self.reach as usize / size_of::<Group>()
    }

    /// The most of K that one dispatch takes, or `None` for a kernel that must take it all.
    pub fn depth(&self, kernel: &Kernel) -> Option<u32> {
        let in_one_loop = kernels::fit(kernel.clone(), self.abilities)?.max_k.min(self.dispatch_depth) as u32;
        carry::serves(kernel).then_some(in_one_loop / kernel.tile[2] * kernel.tile[2])
    }

    /// Refuses what no cutting would make fit, whatever the operands' strides.
    pub fn check(
        &self,
        Selection { kernel, schedule, spec, leading_dimensions, .. }: &Selection,
    ) -> Result<()> {
        let has_loop_limit = self.abilities.loop_limit.is_some();
        let rows = schedule.order.group_count as usize;
        let most = self.table_rows().min(if has_loop_limit { LOOP_LIMITED_GROUPS as usize } else { rows });
        ensure!(
            schedule.derivation.is_none() || rows <= most,
            Unsupported,
            "the sizes on the device make a table of {rows} groups, past this wgpu device's limit of {most}"
        );
        let columns = schedule.groups.iter().map(|group| group.n).max().unwrap_or(0);
        ensure!(
            !has_loop_limit || !kernel.signature.operation.is_softmax() || columns <= LOOP_LIMITED_COLUMNS,
            Unsupported,
            "a softmax over {columns} columns passes the {LOOP_LIMITED_COLUMNS} of this driver's loop limit"
        );
        let (splits, most) = (schedule.order.splits, carry::capacity(kernel, self));
        ensure!(
            splits <= most,
            Unsupported,
            "this wgpu device binds the sums of {most} splits, not {splits}"
        );
        if spec.epilogue.gate.is_some() {
            let (depth, [_, stride]) =
                (u128::from(schedule.groups[0].k), leading_dimensions.map(|stride| stride as u128));
            let (bits, lines) = (spec.b.format.data_type.bits() as u128, u128::from(columns));
            let line_bits = depth * spec.b.weights.map_or(bits, |format| format.codes.line_bits() as u128);
            let spread = stride * bits * if kernel.signature.k_major()[1] { lines } else { depth };
            let bytes = spread.max(line_bits * lines) / 8 + u128::from(self.slack());
            ensure!(
                bytes <= self.reach.into(),
                Unsupported,
                "a gate's kernel binds all {bytes} bytes of a matrix of B"
            );
        }
        Ok(())
    }
}
