//! A task's shader: its recipe's parts, around bindings that are written for its operands.

use super::recipe::Recipe;
use crate::backends::wgpu::runtime::abilities::Abilities;
use crate::backends::wgpu::runtime::ports::{self, Access, Port};
use crate::backends::wgpu::runtime::shader::{Binding, Shader, files, number};
use crate::base::DataType;
use crate::spec::task::Needed;
use crate::spec::{Role, Task};

pub const PARAMETERS: Binding = Binding::Uniform(0);
/// Where the workgroups of one row meet. It holds zeros before and after a run.
pub const BOARD: Binding = Binding::Written(1);

/// The storage buffers that WebGPU promises.
pub const MOST_OPERANDS: usize = 8;

/// A task's operands, in the order of their bindings and of their placements in a dispatch.
pub fn operands(task: &Task) -> Vec<(Role, DataType)> {
    let needed = task.described().operands(1, 1).into_iter();
    let mut operands = Vec::from_iter(needed.map(|Needed { role, data_type, .. }| (role, data_type)));
    operands.sort_by_key(|&(role, _)| Binding::from(role).number());
    operands
}

pub fn shader(task: &Task, access: Access, abilities: Abilities) -> Shader {
    let (recipe, operands) = (Recipe::of(task, access), operands(task));
    let port =
        |(slot, (role, data_type))| Port { slot, role, data_type, is_scalar: recipe.scalars.contains(&role) };
    number("MOST_OPERANDS", MOST_OPERANDS as u32)
        + ports::shader(&Vec::from_iter(operands.into_iter().enumerate().map(port)), access, abilities)
        + files!("rows/dispatch").binds([PARAMETERS])
        + recipe.parts
}

/// The shader that quantises rows of any length and alignment for a kernel of this signature.
#[cfg(any(test, feature = "cli"))]
pub fn general_quantizer(signature: crate::spec::Signature) -> Shader {
    use crate::base::{MAX_EXTENT, Scaling};
    let (input, codes) = (signature.a.data_type, signature.d);
    let task = crate::spec::task::Quantize { columns: MAX_EXTENT, input, codes, scaling: Scaling::PER_LINE };
    shader(&Task::Quantize(task), Access::Unaligned, Abilities::BASELINE)
}
