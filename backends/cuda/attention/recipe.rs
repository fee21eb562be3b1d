//! The kernels that a task of attention has, and their stubs.

use std::fmt::Write;

use crate::backends::cuda::occupancy::SharedMemory;
use crate::backends::cuda::runtime::sources::type_name;
use crate::base::DataType;
use crate::spec::task::Attend;

/// As in `kernels/attention/`.
const BAND: usize = 16;
const CHUNK: usize = 16;
pub const PANEL_BYTES: usize = 128;
/// Room for Hopper's barriers and its ring of parts.
const CONTROL_BYTES: usize = 2048;
const MOST_STAGES: usize = 4;

/// A head's size is padded to a multiple of this, which keeps the kernels few.
const SIZE_STEP: usize = 32;
/// Up to this size, a thread's sums leave room for twice the threads.
const SHORT: usize = 64;
/// Beyond this size, a thread's sums leave it fewer registers, and the stages less shared memory.
const LONG: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// Its warps share out the keys.
    FewRows,
    /// Its warps share out the rows.
    ManyRows,
    /// So do these, by `wgmma` and TMA.
    Hopper,
}

/// The constants of `kernels/README.md`.
#[derive(Clone, Copy)]
pub struct Recipe {
    task: Attend,
    pub kind: Kind,
    pub size: usize,
    warps: usize,
    bands: usize,
    key_warps: usize,
    pub step: usize,
}

impl Recipe {
    /// Those that a chip runs, in the order of [`Kind`] and then of their rows.
    pub fn all(task: Attend, architecture: u32) -> impl Iterator<Item = Self> {
        let (size, is_wide) = (task.size.next_multiple_of(SIZE_STEP), task.data_type == DataType::F32);
        let by_size = |short, long| if size > LONG { long } else { short };
        let few = Self {
            task,
            kind: Kind::FewRows,
            size,
            warps: 4,
            bands: 1,
            key_warps: 4,
            step: if is_wide { 32 } else { 64 },
        };
        let many = Self { kind: Kind::ManyRows, key_warps: 1, ..few };
        // Short heads need longer steps to keep as many bytes in flight.
        let few = if size <= SHORT { Self { step: 2 * few.step, ..few } } else { few };
        let hopper = Self { kind: Kind::Hopper, warps: 8, step: by_size(128, 80), ..many };
        let many = if is_wide {
            Self { step: by_size(32, 16), ..many }
        } else {
            Self { bands: by_size(2, 1), ..many }
        };
        // With short heads a consumer mostly weighs, so it takes four to keep the tensor cores busy.
        let tall = (size <= SHORT).then_some(Self { warps: 16, step: 64, ..hopper });
        [few, many]
            .into_iter()
            .chain([hopper].into_iter().chain(tall).filter(move |_| architecture == 90 && !is_wide))
    }

    pub fn tile_rows(&self) -> usize {
        self.warps / self.key_warps * self.bands * BAND
    }

    /// Keys are cut into parts until each SM has so many blocks.
    pub fn blocks_per_unit(&self) -> u32 {
        match self.kind {
            Kind::FewRows | Kind::ManyRows => 2,
            Kind::Hopper => 1,
        }
    }

    /// The fewest keys that are worth a part.
    pub fn least_part(&self) -> u32 {
        if self.kind == Kind::FewRows { self.step.max(64) as u32 } else { 256 }
    }

    /// Of a row in shared memory.
    pub fn row_bytes(&self) -> usize {
        let bytes = self.task.data_type.bytes(self.size);
        if self.kind == Kind::Hopper { bytes.next_multiple_of(PANEL_BYTES) } else { bytes + CHUNK }
    }

    /// The tiles of queries, and the steps of keys and of values, that shared memory holds.
    fn stages(&self) -> [usize; 2] {
        if self.kind != Kind::Hopper {
            return [1, 1];
        }
        let rows = (SharedMemory::HOPPER.0 - CONTROL_BYTES) / self.row_bytes();
        // Short prompts take a step or two each, so their queries must load as far ahead as their keys.
        let most_queries = if self.size <= SHORT { MOST_STAGES } else { 2 };
        let queries = (rows.saturating_sub(4 * self.step) / self.tile_rows()).min(most_queries);
        [queries, ((rows - queries * self.tile_rows()) / (2 * self.step)).min(MOST_STAGES)]
    }

    pub fn shared_bytes(&self) -> usize {
        let [queries, steps] = self.stages();
        let control = if self.kind == Kind::Hopper { CONTROL_BYTES } else { 0 };
        (queries * self.tile_rows() + 2 * steps * self.step) * self.row_bytes() + control
    }

    /// Of a tile's `PartRow`s in `kernels/attention/finish.cuh`.
    pub fn part_bytes(&self) -> usize {
        self.tile_rows() * (self.size + 8) * size_of::<f32>()
    }

    pub fn stub(&self) -> String {
        let Attend { data_type, scale, softcap, mask, .. } = self.task;
        let mut text =
            format!("#include \"common/element.cuh\"\n\nconstexpr Type INPUT = {};\n", type_name(data_type));
        for (name, value) in [
            ("SIZE", self.size),
            ("WARPS", self.warps),
            ("BANDS", self.bands),
            ("KEY_WARPS", self.key_warps),
            ("STEP", self.step),
            ("QUERY_STAGES", self.stages()[0]),
            ("STAGES", self.stages()[1]),
            ("SHARED_BYTES", self.shared_bytes()),
        ] {
            let _ = writeln!(text, "constexpr int {name} = {value};");
        }
        // A scale that is moderate and above 0 keeps the logits' order, and their infinities.
        let defers_scale = softcap.is_none() && mask.is_none() && (1e-9..1e9).contains(&scale);
        for (name, value) in
            [("DEFERS_SCALE", defers_scale), ("HAS_SOFTCAP", softcap.is_some()), ("HAS_MASK", mask.is_some())]
        {
            let _ = writeln!(text, "constexpr bool {name} = {value};");
        }
        let [multiplier, mainloop] = match (self.kind, data_type) {
            (Kind::Hopper, _) => ["wgmma", "hopper"],
            (_, DataType::F32) => ["fma", "ampere"],
            _ => ["mma", "ampere"],
        };
        text + &format!(
            "\n#include \"attention/multiply/{multiplier}.cuh\"\n#include \"attention/{mainloop}.cuh\"\n"
        )
    }
}
