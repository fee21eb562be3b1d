//! The shaders of attention and of appending. Sizes are parameters of a dispatch, so tasks of like types and options
//! share them.

use crate::backends::attention::{ROLES, moves_in_pieces};
use crate::backends::refusals::{BAD_LENGTH, BAD_PAGE};
use crate::backends::wgpu::runtime::abilities::Abilities;
use crate::backends::wgpu::runtime::fault;
use crate::backends::wgpu::runtime::ports::{self, Access, Port};
use crate::backends::wgpu::runtime::shader::{Binding, Shader, constant, each, files, number, shouted};
use crate::base::DataType;
use crate::spec::task::Attend;
use crate::spec::{Role, Task};

pub const PARAMETERS: Binding = Binding::Uniform(0);
/// The numbers of the bindings of the table that [`Pass::Tabulate`] writes, and of the parts that are merged.
pub const TABLE: u32 = 1;
pub const PARTS: u32 = 2;

/// The keys that a thread takes in a step. Their weights nearly fill the workgroup memory that WebGPU promises.
pub const HELD: u32 = 2;

#[derive(Clone, Copy, Debug)]
pub enum Pass {
    Tabulate,
    Main(Access),
    Merge,
}

impl Pass {
    /// Those that a run of the task may take.
    pub fn all_of(task: &Task) -> [Option<Self>; 4] {
        let (has_table, attends) = match task {
            Task::Attend(task) => (task.batching.has_lists() || task.sinks.is_some(), true),
            Task::Append(task) => (task.batching.has_lists(), false),
            _ => return [None; 4],
        };
        let [aligned, unaligned] = [Access::Aligned, Access::Unaligned].map(Self::Main).map(Some);
        [has_table.then_some(Self::Tabulate), aligned, unaligned, attends.then_some(Self::Merge)]
    }

    fn binds(self, role: Role) -> bool {
        let is_listed = matches!(role, Role::Sinks | Role::QueryLengths | Role::KeyLengths);
        match self {
            Self::Tabulate => is_listed || role == Role::Pages,
            Self::Main(_) => !is_listed,
            Self::Merge => role.is_written(),
        }
    }

    pub fn shader(self, task: &Task, abilities: Abilities) -> Shader {
        let (needed, access) = (
            task.described().operands(1, 1),
            if let Self::Main(access) = self { access } else { Access::Unaligned },
        );
        let (mut ports, mut parts) = (Vec::new(), Shader::default());
        for (slot, role) in ROLES.into_iter().enumerate() {
            let data_type = needed.iter().find(|needed| needed.role == role).map(|needed| needed.data_type);
            let port = Port {
                slot,
                role,
                data_type: data_type.unwrap_or(DataType::F32),
                is_scalar: !moves_in_pieces(role),
            };
            parts = parts + constant(format!("HAS_{}", shouted(role)), data_type.is_some());
            match data_type.is_some() && self.binds(role) {
                true => ports.push(port),
                false => parts = parts + port.name(),
            }
        }
        let tiles = || files!("attention/tile").binds([Binding::Read(TABLE)]);
        let own = match (self, task) {
            (Self::Tabulate, _) => {
                let causes = number("BAD_LENGTH", BAD_LENGTH) + number("BAD_PAGE", BAD_PAGE);
                causes + fault::reporter() + files!("attention/tabulate").binds([Binding::Written(TABLE)])
            }
            (Self::Main(_), Task::Attend(task)) => tiles() + files!("attention/softmax") + mainloop(task),
            (Self::Main(_), _) => tiles() + files!("attention/append"),
            (Self::Merge, _) => {
                tiles() + files!("attention/softmax", "attention/merge").binds([Binding::Read(PARTS)])
            }
        };
        let constants = [
            ("MOST_OPERANDS", ROLES.len() as u32),
            ("MOST_HEADS", Attend::MOST_HEADS as u32),
            ("TABLE", TABLE),
            ("PARTS", PARTS),
        ];
        constants.into_iter().map(|(name, value)| number(name, value)).sum::<Shader>()
            + parts
            + ports::shader(&ports, access, abilities)
            + files!("attention/dispatch").binds([PARAMETERS])
            + own
    }
}

fn mainloop(task: &Attend) -> Shader {
    const KEYS: &str = "ptr<function, Held>";
    number("HELD", HELD)
        + constant("HAS_SOFTCAP", task.softcap.is_some())
        + files!("attention/mainloop")
        + each("choose_key", &[KEYS, "Band", "vec2u"], HELD)
        + each("multiply_key", &[KEYS, "u32", "u32", "mat4x4f", "mat4x4f"], HELD)
        + each("make_logits", &[KEYS, "Band", "ptr<function, vec4f>"], HELD)
        + each("leave_weights", &[KEYS, "Band", "vec4f"], HELD)
}
