//! What a kernel tells the planner's cost model.

/// A kernel's speed on one of its device's [compute units](super::DeviceInfo::compute_units).
///
/// The figures only rank kernels against each other, so rough ones serve.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Cost {
    /// Multiplications and additions per nanosecond in the mainloop.
    pub ops_per_ns: f64,
    /// Bytes of A and B per nanosecond that the loader can bring from the cache.
    pub bytes_per_ns: f64,
    /// What each further row of tiles pays to read B again, as a share of reading it from memory.
    pub share_read_again: f64,
    /// Nanoseconds of each step along K in which a tile only waits.
    pub step_ns: f64,
    /// Nanoseconds per tile before and after the mainloop, whatever the tile's size.
    pub tile_ns: f64,
    /// Nanoseconds per tile in which its loads stand still, which memory cannot make up for.
    pub stall_ns: f64,
    /// Bytes of D per nanosecond that the epilogue stores.
    pub store_bytes_per_ns: f64,
    /// Elements of a packed B that it unpacks per nanosecond.
    pub unpacks_per_ns: f64,
    /// Logits per nanosecond that a softmax epilogue reduces.
    pub exponentials_per_ns: f64,
    /// Nanoseconds per launch.
    pub launch_ns: f64,
    /// The gap before each light pass, and its least duration.
    pub pass_ns: f64,
    /// Whether it finds [ragged rows](crate::Sizes::RaggedRows) with no pass before it.
    pub walks_ends: bool,
    /// The tiles that a unit holds at once. One's waits and epilogue hide behind another's mainloop.
    pub tiles_at_once: u32,
    /// The fraction of the units that it can occupy.
    pub share_of_units: f64,
    /// The bytes of an element of A as the mainloop loads it, if not those of its type.
    pub loaded_a_size: Option<f64>,
    /// The bytes of an element of B, if not those of its type.
    pub b_size: Option<f64>,
}

impl Default for Cost {
    fn default() -> Self {
        Self {
            ops_per_ns: 100.0,
            bytes_per_ns: 30.0,
            share_read_again: 0.0,
            step_ns: 0.0,
            tile_ns: 500.0,
            stall_ns: 0.0,
            store_bytes_per_ns: 30.0,
            unpacks_per_ns: f64::INFINITY,
            exponentials_per_ns: f64::INFINITY,
            launch_ns: 0.0,
            pass_ns: 2500.0,
            walks_ends: false,
            tiles_at_once: 1,
            share_of_units: 1.0,
            loaded_a_size: None,
            b_size: None,
        }
    }
}
