//! The shaders of attention and of appending. Sizes are parameters of a dispatch, so tasks of like types and options
//! share them.

use super::mainloops::{Cooperative, Registers};
use crate::backends::attention::{ROLES, moves_in_pieces};
use crate::backends::refusals::{BAD_LENGTH, BAD_PAGE};
use crate::backends::wgpu::runtime::abilities::Abilities;
use crate::backends::wgpu::runtime::fault;
use crate::backends::wgpu::runtime::ports::{self, Access, Port};
use crate::backends::wgpu::runtime::shader::{Binding, Shader, constant, files, number, shouted};
use crate::base::DataType;
use crate::spec::task::{Attend, Batching, Listed};
use crate::spec::{Role, Task};

pub const PARAMETERS: Binding = Binding::Uniform(0);
/// The numbers of the bindings of the table that [`Pass::Tabulate`] writes, and of the parts that are merged.
pub const TABLE: u32 = 1;
pub const PARTS: u32 = 2;

#[derive(Clone, Copy, Debug)]
pub enum Pass {
    Tabulate,
    Main(Access),
    Cooperative(Cooperative),
    Merge,
}

/// Whether the task has more lists than the other passes have bindings for.
fn has_table(task: &Task) -> bool {
    let (Batching { queries, keys, is_paged }, has_sinks) = match task {
        Task::Attend(task) => (task.batching, task.sinks.is_some()),
        Task::Append(task) => (task.batching, false),
        _ => return false,
    };
    has_sinks || is_paged || queries.is_some() || keys == Some(Listed::Ends)
}

impl Pass {
    /// Those that a run of the task may take.
    pub fn all_of(task: &Task, abilities: Abilities) -> [Option<Self>; 6] {
        let attend = match task {
            Task::Attend(task) => Some(task),
            Task::Append(_) => None,
            _ => return [None; 6],
        };
        let [aligned, unaligned] = [Access::Aligned, Access::Unaligned].map(Self::Main).map(Some);
        let cooperative = attend.map_or([None; 2], |task| Cooperative::of(task, abilities));
        let [few, many] = cooperative.map(|mainloop| mainloop.map(Self::Cooperative));
        [
            has_table(task).then_some(Self::Tabulate),
            aligned,
            unaligned,
            few,
            many,
            attend.map(|_| Self::Merge),
        ]
    }

    fn access(self) -> Access {
        match self {
            Self::Main(access) => access,
            Self::Cooperative(_) => Access::Aligned,
            Self::Tabulate | Self::Merge => Access::Unaligned,
        }
    }

    fn binds(self, role: Role, has_table: bool) -> bool {
        let is_listed = matches!(role, Role::Sinks | Role::QueryLengths | Role::KeyLengths);
        match self {
            Self::Tabulate => is_listed || role == Role::Pages,
            _ if is_listed => !has_table,
            Self::Main(_) | Self::Cooperative(_) => true,
            Self::Merge => role.is_written(),
        }
    }

    pub fn shader(self, task: &Task, abilities: Abilities) -> Shader {
        let (needed, has_table) = (task.described().operands(1, 1), has_table(task));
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
            match data_type.is_some() && self.binds(role, has_table) {
                true => ports.push(port),
                false => parts = parts + port.name(),
            }
        }
        let reporter = || number("BAD_LENGTH", BAD_LENGTH) + number("BAD_PAGE", BAD_PAGE) + fault::reporter();
        let tiles = || match has_table {
            true => files!("attention/sequences/table", "attention/tile").binds([Binding::Read(TABLE)]),
            false => reporter() + files!("attention/sequences/direct", "attention/tile"),
        };
        let around_mainloop = || {
            let is_capped = matches!(task, Task::Attend(task) if task.softcap.is_some());
            tiles() + constant("HAS_SOFTCAP", is_capped) + files!("attention/softmax", "attention/part")
        };
        let own = match (self, task) {
            (Self::Tabulate, _) => reporter() + files!("attention/tabulate").binds([Binding::Written(TABLE)]),
            (Self::Cooperative(mainloop), _) => around_mainloop() + mainloop.shader(abilities),
            (Self::Main(_), Task::Attend(_)) => around_mainloop() + Registers::shader(),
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
            + ports::shader(&ports, self.access(), abilities)
            + files!("attention/dispatch").binds([PARAMETERS])
            + own
    }
}
