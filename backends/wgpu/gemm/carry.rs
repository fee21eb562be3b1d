//! Taking K in parts: side by side when it is split to fill the device, and one dispatch after another when it is too
//! long for one.
//!
//! A pass that multiplies then becomes two shaders. One adds each part's sums to a buffer, the
//! carry, and the other runs the epilogue on the totals. They keep the pass's loader and epilogue,
//! and replace only `whole.wgsl`, so a product that needs no parts pays nothing for them. The second dispatch
//! cannot be saved, since WGSL has no way for one workgroup to see another's writes.

use super::kernels::{ROWS, STREAM};
use crate::backend::schedule::Group;
use crate::backend::{Kernel, Launch, Selection};
use crate::backends::wgpu::runtime::Runtime;
use crate::backends::wgpu::runtime::bounds::Bounds;
use crate::backends::wgpu::runtime::memory::{Memory, STORAGE};
use crate::backends::wgpu::runtime::window::Window;
use crate::base::{Result, ensure};
use crate::spec::{Format, Signature, each_group};

/// The carry's binding.
pub const BINDING: u32 = 2;

/// The most that WebGPU lets a device ask of the start of a binding.
pub const WIDEST_ALIGNMENT: usize = 256;

/// Enough for several waves of tiles on the largest GPU.
const MOST_BYTES: u64 = 64 << 20;

pub enum Carry {
    /// So many bytes that the planner set aside for a split K.
    InWorkspace(u64),
    /// The planner does not know when K is too long.
    Own(wgpu::Buffer),
}

impl Carry {
    /// There is one if K may have to be taken in parts.
    pub fn of(Runtime { gpu, bounds, .. }: &Runtime, selection: &Selection) -> Result<Option<Self>> {
        let (kernel, order) = (&selection.kernel, selection.schedule.order);
        let bytes =
            u64::from(order.tile_count.clamp(1, capacity(kernel, bounds))) * kernel.bytes_of_sums() as u64;
        if order.splits > 1 {
            return Ok(Some(Self::InWorkspace(bytes)));
        }
        is_too_deep(selection, bounds).then(|| gpu.allocate(bytes, STORAGE).map(Self::Own)).transpose()
    }

    pub fn window<'a>(&'a self, launch: &Launch<'a>, bounds: &Bounds) -> Result<Window<'a>> {
        Ok(match self {
            Self::Own(buffer) => Window::whole(buffer),
            // A kernel that splits K has nothing else there.
            Self::InWorkspace(bytes) => {
                let Memory { buffer, offset } = launch.workspace().get()?;
                let start = offset.next_multiple_of(bounds.alignment);
                Window { buffer, bytes: start..start + bytes }
            }
        })
    }
}

/// Whether a kernel can take K in parts.
pub fn serves(kernel: &Kernel) -> bool {
    !matches!(kernel.family, ROWS | STREAM)
}

/// Whether some K may be too long for one dispatch.
fn is_too_deep(selection: &Selection, bounds: &Bounds) -> bool {
    let Selection { kernel, schedule, leading_dimensions, .. } = selection;
    let (Some(depth), k_major) = (bounds.depth(kernel), kernel.signature.k_major()) else { return false };
    schedule.groups.iter().any(|group| {
        let across = |side: usize| (leading_dimensions[side] as u64).max([group.m, group.n][side].into());
        let k_strides = [0, 1].map(|side| if k_major[side] { 1 } else { across(side) });
        group.k > depth || passes_a_binding(kernel, bounds, group, k_strides)
    })
}

/// Checks that a plan without a carry can do without one.
pub fn refuse_wider_strides(launch: &Launch<'_>, kernel: &Kernel, bounds: &Bounds) -> Result<()> {
    each_group(&launch.schedule.groups, |_, group| {
        let k_strides = [group.a.column_stride, group.b.row_stride].map(u64::from);
        ensure!(
            !serves(kernel) || !passes_a_binding(kernel, bounds, group, k_strides),
            Shape,
            "with strides of {k_strides:?} along K, A or B passes this wgpu device's binding limit of {}; \
             plan with Problem::of or Problem::leading_dimensions",
            bounds.reach
        );
        Ok(())
    })
}

/// Whether a tile of a group reads more of A or B than a binding holds, given their strides along K.
fn passes_a_binding(kernel: &Kernel, bounds: &Bounds, group: &Group, k_strides: [u64; 2]) -> bool {
    let Signature { a, b, .. } = kernel.signature;
    let inputs = [(a, group.m.min(2 * kernel.tile[0])), (b, group.n.min(kernel.tile[1]))];
    // A tile takes all of K, and up to twice its height if the table is derived.
    let is_too_long = |((format, lines), stride): ((Format, u32), u64)| {
        let elements = u128::from(group.k) * u128::from(stride.max(lines.into()));
        elements * format.data_type.bits() as u128 / 8 + u128::from(bounds.slack()) > bounds.reach.into()
    };
    inputs.into_iter().zip(k_strides).any(is_too_long)
}

/// The tiles whose sums the carry holds at once. Each split counts as one.
pub fn capacity(kernel: &Kernel, bounds: &Bounds) -> u32 {
    (bounds.reach.min(MOST_BYTES) / kernel.bytes_of_sums() as u64).max(1) as u32
}
