//! The two mainloops: the tiles that each takes, and its WGSL.

use crate::backends::wgpu::runtime::THREADS;
use crate::backends::wgpu::runtime::abilities::{Abilities, Matrices};
use crate::backends::wgpu::runtime::ports::PIECE;
use crate::backends::wgpu::runtime::shader::{Shader, each, files, matrix_types, number, slots};
use crate::base::DataType;
use crate::spec::task::Attend;

/// `shaders/attention/mainloop/registers.wgsl`, which serves any task.
pub struct Registers;

impl Registers {
    /// The rows of a band, and the fewest and the most threads that share one.
    const BAND: u32 = 4;
    const BAND_THREADS: [u32; 2] = [16, THREADS / 2];
    /// The keys that a thread takes in a step. Their weights nearly fill the workgroup memory that WebGPU promises.
    const HELD: u32 = 2;

    /// For a sequence of so many rows. A band needs a thread for each piece of a row.
    pub fn tile_rows(task: &Attend, rows: u32) -> u32 {
        let [fewest, most] = Self::BAND_THREADS;
        let threads = [most, (task.size as u32 / PIECE).next_power_of_two().max(fewest)];
        let [least, largest] = threads.map(|threads| THREADS / threads * Self::BAND);
        rows.clamp(least, largest).next_power_of_two()
    }

    /// At least the turns that a thread's loops take over so many keys.
    pub fn loop_turns(task: &Attend, tile_rows: u32, keys: u32) -> u64 {
        /// For the peaks of a step, and for the teams' sums at the end.
        const OTHER_TURNS: [u32; 2] = [40, 9 * THREADS];
        let steps = keys.div_ceil(THREADS * Self::BAND / tile_rows * Self::HELD) + 1;
        let per_step = (2 * Self::HELD + 1) * task.size as u32 / PIECE + OTHER_TURNS[0];
        u64::from(steps) * u64::from(per_step) + u64::from(OTHER_TURNS[1])
    }

    pub fn shader() -> Shader {
        const KEYS: &str = "ptr<function, Held>";
        number("HELD", Self::HELD)
            + files!("attention/mainloop/registers")
            + each("choose_key", &[KEYS, "Band", "vec2u"], Self::HELD)
            + each("multiply_key", &[KEYS, "u32", "u32", "mat4x4f", "mat4x4f"], Self::HELD)
            + each("make_logits", &[KEYS, "Band", "ptr<function, vec4f>"], Self::HELD)
            + each("leave_weights", &[KEYS, "Band", "vec4f"], Self::HELD)
    }
}

/// `shaders/attention/mainloop/cooperative.wgsl`, for aligned f16.
#[derive(Clone, Copy, Debug)]
pub struct Cooperative {
    matrices: Matrices,
    size: u32,
    pub tile_rows: u32,
    step: u32,
    sharers: u32,
}

impl Cooperative {
    /// A tile's rows, a step's keys and the subgroups that share a row, from the most work between two barriers to the least.
    const FOR_MANY_ROWS: &[[u32; 3]] = &[[128, 32, 1], [128, 16, 1], [64, 32, 1]];
    const FOR_FEW_ROWS: &[[u32; 3]] = &[[32, 64, 4]];
    /// A head's size is padded to a multiple of this and of a step, which keeps the shaders few.
    const SIZE_STEP: u32 = 32;

    /// For few rows and for many, the first of the tiles for which a device has the subgroups and the memory.
    pub fn of(task: &Attend, abilities: Abilities) -> [Option<Self>; 2] {
        [Self::FOR_FEW_ROWS, Self::FOR_MANY_ROWS].map(|tiles| {
            // A driver with a loop limit would spend it on a few steps.
            let matrices = abilities
                .matrices
                .filter(|_| task.data_type == DataType::F16 && abilities.loop_limit.is_none())?;
            let mut mainloops = tiles.iter().map(|&[tile_rows, step, sharers]| {
                let size = (task.size as u32).next_multiple_of(step.max(Self::SIZE_STEP));
                Self { matrices, size, tile_rows, step, sharers }
            });
            mainloops.find(|it| {
                it.tile_rows * it.sharers <= matrices.side * matrices.subgroups[0]
                    && it.workgroup_bytes() <= abilities.workgroup_bytes
            })
        })
    }

    pub fn workgroup_bytes(self) -> usize {
        let Self { size, tile_rows, step, .. } = self;
        let halves = 2 * step * (size + PIECE) + tile_rows * (step + PIECE);
        (2 * halves + 4 * (tile_rows * (step + 4) + THREADS)) as usize
    }

    pub fn shader(self, abilities: Abilities) -> Shader {
        const QUERIES: &str = "ptr<function, Queries>";
        const SUMS: &str = "ptr<function, Sums>";
        const FETCHED: &str = "ptr<function, Fetched>";
        const HELD: &str = "ptr<function, Held>";
        const FOUR: &str = "ptr<function, vec4f>";
        let Self { matrices, size, tile_rows, step, sharers } = self;
        let (held, fetched) = (tile_rows * step / PIECE / THREADS, (step * size / PIECE).div_ceil(THREADS));
        let (runs, in_step, in_size) = (size / step, step / matrices.side, size / matrices.side);
        let constants = [
            ("SIZE", size),
            ("TILE_ROWS", tile_rows),
            ("STEP", step),
            ("SHARERS", sharers),
            ("HELD", held),
            ("FETCHED", fetched),
        ];
        constants.into_iter().map(|(name, value)| number(name, value)).sum::<Shader>()
            + matrix_types(matrices)
            + slots(abilities.open_vectors)
            + files!("attention/mainloop/cooperative")
            + each("stash_query", &["Post", "u32"], held)
            + each("keep_query", &[QUERIES, "u32"], in_step)
            + each("load_queries", &[QUERIES, "Post"], runs)
            + each("fetch_piece", &[FETCHED, "Post", "Port", "vec2u"], fetched)
            + each("stash_piece", &[FETCHED, "u32", "u32"], fetched)
            + each("multiply_depth", &["ptr<function, Total>", QUERIES, "u32"], in_size)
            + each("multiply_keys", &[QUERIES], in_step / sharers)
            + each("add_column", &[SUMS, "Left", "u32"], in_size / sharers)
            + each("add_values", &[SUMS], in_step)
            + each("take_logits", &[HELD, "Post", "u32", FOUR], 2 * held)
            + each("leave_weights", &[HELD, "Post", "f32", FOUR], held)
            + each("stage_column", &[SUMS, "u32"], in_step / sharers)
            + each("reload_column", &[SUMS, "u32"], in_step / sharers)
            + each("rescale", &[SUMS, "Post", "f32"], runs)
            + each("leave_sums", &[SUMS, "Post", "u32", "f32", "f32"], runs)
    }
}
