//! The bindings of a task's operands, and the WGSL that moves their elements.

use super::abilities::Abilities;
use super::shader::{Extension, Shader, constant, files, shouted};
use crate::base::DataType;
use crate::spec::Role;

/// The elements that move together.
pub const PIECE: u32 = 8;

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

/// `Port` in `shaders/common/port.wgsl`.
#[derive(Clone, Copy)]
pub struct Port {
    pub slot: usize,
    pub role: Role,
    pub data_type: DataType,
    /// Whether it is taken a word at a time, and not in pieces.
    pub is_scalar: bool,
}

impl Port {
    /// Its constant. Without a binding too, it reads as zeros and takes no writes.
    pub fn name(self) -> Shader {
        let Self { slot, role, data_type, .. } = self;
        constant(shouted(role), format_args!("Port({slot}u, {data_type:?}, {}u)", data_type.bits()))
    }
}

/// Binds the ports, and defines all that reads and writes through them.
pub fn shader(ports: &[Port], access: Access, abilities: Abilities) -> Shader {
    let writes_f16 = ports.iter().any(|port| port.role.is_written() && port.data_type == DataType::F16);
    let rounding = match writes_f16 && abilities.halves {
        true => files!("common/f16/native").needs(Extension::Halves),
        false => files!("common/f16/by_hand"),
    };
    let moving = match access {
        Access::Aligned => files!("common/access/aligned"),
        Access::Unaligned => files!("common/access/unaligned"),
    };
    files!("common/block", "common/divide", "common/element", "common/port", "common/piece")
        + moving
        + rounding
        + accessors(&Vec::from_iter(ports.iter().map(|&port| Bound::new(port, access))))
}

/// What an operand is bound as an array of.
#[derive(Clone, Copy, PartialEq)]
enum Cell {
    /// One, two or four.
    Words(usize),
    Atomic,
}

/// A port with its binding.
struct Bound {
    port: Port,
    cell: Cell,
}

impl Bound {
    fn new(port @ Port { role, data_type, is_scalar, .. }: Port, access: Access) -> Self {
        let cell = match (is_scalar, access) {
            (false, Access::Aligned) => Cell::Words(unit(data_type) * data_type.bits() / 32),
            (false, Access::Unaligned) if role.is_written() && data_type.bits() < 32 => Cell::Atomic,
            _ => Cell::Words(1),
        };
        Self { port, cell }
    }

    fn array(&self) -> String {
        format!("{}_cells", shouted(self.port.role).to_lowercase())
    }

    fn declare(&self) -> Shader {
        let (Self { port: port @ Port { role, .. }, cell }, name, array) =
            (self, shouted(self.port.role), self.array());
        let access = if role.is_written() { "read_write" } else { "read" };
        let cell = match cell {
            Cell::Atomic => "atomic<u32>".to_owned(),
            Cell::Words(1) => "u32".to_owned(),
            Cell::Words(count) => format!("vec{count}u"),
        };
        let binding =
            format!("@group(0) @binding(ROLE_{name}) var<storage, {access}> {array}: array<{cell}>;\n");
        port.name() + Shader::of_text(binding).binds([*role])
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
        self.port.role.is_written().then(|| match self.cell {
            Cell::Atomic => format!("atomicStore(&{}[index], words.x);", self.array()),
            Cell::Words(count) => format!("{}[index] = words.{};", self.array(), &"xyzw"[..count]),
        })
    }

    fn change(&self, atomic: &str) -> Option<String> {
        (self.cell == Cell::Atomic).then(|| format!("{atomic}(&{}[index], word);", self.array()))
    }
}

/// WGSL cannot pass a binding to a function, so these choose one by a port, which is always a constant.
fn accessors(ports: &[Bound]) -> Shader {
    let function = |head: &str, statement: &dyn Fn(&Bound) -> Option<String>, end: &str| {
        let branch =
            |bound| Some(format!("    if port.slot == {1}u {{ {0} }}\n", statement(bound)?, bound.port.slot));
        Shader::of_text(format!(
            "fn {head} {{\n{}{end}}}\n",
            String::from_iter(ports.iter().filter_map(branch))
        ))
    };
    ports.iter().map(Bound::declare).sum::<Shader>()
        + function("load(port: Port, index: u32) -> vec4u", &Bound::load, "    return vec4u();\n")
        + function("store(port: Port, index: u32, words: vec4u)", &Bound::store, "")
        + function("and_word(port: Port, index: u32, word: u32)", &|bound| bound.change("atomicAnd"), "")
        + function("or_word(port: Port, index: u32, word: u32)", &|bound| bound.change("atomicOr"), "")
}
