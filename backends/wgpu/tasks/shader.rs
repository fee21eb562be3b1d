//! A task's shader: its recipe's parts, around bindings that are written for its operands.

use super::recipe::Recipe;
use crate::backends::wgpu::runtime::abilities::Abilities;
use crate::backends::wgpu::runtime::shader::{Binding, Extension, Shader, constant, files, number, shouted};
use crate::base::DataType;
use crate::spec::task::Needed;
use crate::spec::{Role, Task};

pub const PARAMETERS: Binding = Binding::Uniform(0);
/// Where the workgroups of one row meet. It holds zeros before and after a run.
pub const BOARD: Binding = Binding::Written(1);

/// The elements that move together.
pub const PIECE: u32 = 8;

/// The storage buffers that WebGPU promises.
pub const MOST_OPERANDS: usize = 8;

/// How pieces reach memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// In vectors, which every row must start and end on.
    Aligned,
    /// In words, from any position.
    Unaligned,
}

/// The elements of one aligned access: a piece, as far as four words hold it.
pub fn unit(data_type: DataType) -> usize {
    (PIECE as usize).min(128 / data_type.bits())
}

/// A task's operands, in the order of their bindings and of their placements in a dispatch.
pub fn operands(task: &Task) -> Vec<(Role, DataType)> {
    let needed = task.described().operands(1, 1).into_iter();
    let mut operands = Vec::from_iter(needed.map(|Needed { role, data_type, .. }| (role, data_type)));
    operands.sort_by_key(|&(role, _)| Binding::from(role).number());
    operands
}

pub fn shader(task: &Task, access: Access, abilities: Abilities) -> Shader {
    let (recipe, operands) = (Recipe::of(task, access), operands(task));
    let writes_f16 =
        operands.iter().any(|&(role, data_type)| role.is_written() && data_type == DataType::F16);
    let rounding = match writes_f16 && abilities.halves {
        true => files!("rows/f16/native").needs(Extension::Halves),
        false => files!("rows/f16/by_hand"),
    };
    let port = |(slot, (role, data_type)): (usize, (Role, DataType))| {
        let cell = match (recipe.scalars.contains(&role), access) {
            (false, Access::Aligned) => Cell::Words(unit(data_type) * data_type.bits() / 32),
            (false, Access::Unaligned) if role.is_written() && data_type.bits() < 32 => Cell::Atomic,
            _ => Cell::Words(1),
        };
        Port { slot, role, data_type, cell }
    };
    let ports = ports(&Vec::from_iter(operands.into_iter().enumerate().map(port)));
    number("MOST_OPERANDS", MOST_OPERANDS as u32)
        + files!("common/block", "common/divide", "common/element", "rows/dispatch", "rows/piece")
            .binds([PARAMETERS])
        + if access == Access::Aligned {
            files!("rows/access/aligned")
        } else {
            files!("rows/access/unaligned")
        }
        + ports
        + rounding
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

/// What an operand is bound as an array of.
#[derive(Clone, Copy, PartialEq)]
enum Cell {
    /// One, two or four.
    Words(usize),
    Atomic,
}

/// `Port` in `shaders/rows/dispatch.wgsl`, with its binding.
struct Port {
    slot: usize,
    role: Role,
    data_type: DataType,
    cell: Cell,
}

impl Port {
    fn array(&self) -> String {
        format!("{}_cells", shouted(self.role).to_lowercase())
    }

    fn declare(&self) -> Shader {
        let (Self { slot, role, data_type, cell }, name, array) = (self, shouted(self.role), self.array());
        let access = if role.is_written() { "read_write" } else { "read" };
        let cell = match cell {
            Cell::Atomic => "atomic<u32>".to_owned(),
            Cell::Words(1) => "u32".to_owned(),
            Cell::Words(count) => format!("vec{count}u"),
        };
        let binding =
            format!("@group(0) @binding(ROLE_{name}) var<storage, {access}> {array}: array<{cell}>;\n");
        constant(&name, format_args!("Port({slot}u, {data_type:?}, {}u)", data_type.bits()))
            + Shader::of_text(binding).binds([*role])
    }

    fn load(&self) -> Option<String> {
        let cell = format!("{}[index]", self.array());
        Some(match self.cell {
            Cell::Atomic => format!("return vec4u(atomicLoad(&{cell}));"),
            Cell::Words(2) => format!("return {cell}.xyxy;"),
            Cell::Words(_) => format!("return vec4u({cell});"),
        })
    }

    fn store(&self) -> Option<String> {
        self.role.is_written().then(|| match self.cell {
            Cell::Atomic => format!("atomicStore(&{}[index], words.x);", self.array()),
            Cell::Words(count) => format!("{}[index] = words.{};", self.array(), &"xyzw"[..count]),
        })
    }

    fn change(&self, atomic: &str) -> Option<String> {
        (self.cell == Cell::Atomic).then(|| format!("{atomic}(&{}[index], word);", self.array()))
    }
}

/// WGSL cannot pass a binding to a function, so these choose one by a port, which is always a constant.
fn ports(ports: &[Port]) -> Shader {
    let function = |head: &str, statement: &dyn Fn(&Port) -> Option<String>, end: &str| {
        let branch =
            |port| Some(format!("    if port.slot == {1}u {{ {0} }}\n", statement(port)?, port.slot));
        Shader::of_text(format!(
            "fn {head} {{\n{}{end}}}\n",
            String::from_iter(ports.iter().filter_map(branch))
        ))
    };
    ports.iter().map(Port::declare).sum::<Shader>()
        + function("load(port: Port, index: u32) -> vec4u", &Port::load, "    return vec4u();\n")
        + function("store(port: Port, index: u32, words: vec4u)", &Port::store, "")
        + function("and_word(port: Port, index: u32, word: u32)", &|port| port.change("atomicAnd"), "")
        + function("or_word(port: Port, index: u32, word: u32)", &|port| port.change("atomicOr"), "")
}
