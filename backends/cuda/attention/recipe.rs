//! The two kernels that a task of attention has, and their stubs.

use std::fmt::Write;

use crate::backends::cuda::runtime::sources::type_name;
use crate::base::DataType;
use crate::spec::task::Attend;

/// As in `kernels/attention/fragment.cuh`.
const WARPS: usize = 4;
const BAND: usize = 16;
const CHUNK: usize = 16;

/// A head's size is padded to a multiple of this, which keeps the kernels few.
const SIZE_STEP: usize = 32;
/// Beyond this size, a thread's sums fill its registers with one band, and f32's stages an SM's shared memory.
const LONG: usize = 128;

/// The constants of `kernels/README.md`.
#[derive(Clone, Copy)]
pub struct Recipe {
    task: Attend,
    size: usize,
    bands: usize,
    key_warps: usize,
    step: usize,
    /// Keys are cut into parts until each SM has so many blocks.
    pub blocks_per_unit: u32,
}

impl Recipe {
    /// One for few rows, whose warps share out the keys, and one for many, whose warps share out the rows.
    pub fn both(task: Attend) -> [Self; 2] {
        let size = task.size.next_multiple_of(SIZE_STEP);
        let (bands, [step_of_few, step_of_many]) = match (task.data_type, size > LONG) {
            (DataType::F32, is_long) => (1, [32, if is_long { 16 } else { 32 }]),
            (_, is_long) => (if is_long { 1 } else { 2 }, [64, 64]),
        };
        [
            Self { task, size, bands: 1, key_warps: WARPS, step: step_of_few, blocks_per_unit: 4 },
            Self { task, size, bands, key_warps: 1, step: step_of_many, blocks_per_unit: 2 },
        ]
    }

    pub fn tile_rows(&self) -> usize {
        WARPS / self.key_warps * self.bands * BAND
    }

    pub fn shared_bytes(&self) -> usize {
        (self.tile_rows() + 2 * self.step) * (self.task.data_type.bytes(self.size) + CHUNK)
    }

    /// Of a tile's `PartRow`s in `kernels/attention/finish.cuh`.
    pub fn part_bytes(&self) -> usize {
        self.tile_rows() * (self.size + 8) * size_of::<f32>()
    }

    pub fn stub(&self) -> String {
        let Attend { data_type, softcap, mask, .. } = self.task;
        let mut text =
            format!("#include \"common/element.cuh\"\n\nconstexpr Type INPUT = {};\n", type_name(data_type));
        for (name, value) in [
            ("SIZE", self.size),
            ("BANDS", self.bands),
            ("KEY_WARPS", self.key_warps),
            ("STEP", self.step),
            ("SHARED_BYTES", self.shared_bytes()),
        ] {
            let _ = writeln!(text, "constexpr int {name} = {value};");
        }
        for (name, value) in [("HAS_SOFTCAP", softcap.is_some()), ("HAS_MASK", mask.is_some())] {
            let _ = writeln!(text, "constexpr bool {name} = {value};");
        }
        let multiplier = if data_type == DataType::F32 { "fma" } else { "mma" };
        text + &format!(
            "\n#include \"attention/multiply/{multiplier}.cuh\"\n#include \"attention/ampere.cuh\"\n"
        )
    }
}
