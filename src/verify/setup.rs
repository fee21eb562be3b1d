//! The choices that a problem leaves open when operands are made up for it.

use super::Distribution;
use super::tolerance::Tolerance;
use crate::base::Layout;
use crate::spec::Format;

/// How a [`Trial`](super::Trial) makes its operands.
///
/// By default they are dense, alpha is 1 and beta is 0, and D and C are row-major and of one type,
/// or C is f32 beside a narrow D. Block scales lie as their operands do, and D's constant is 1.
/// Each operand's groups share one matrix, in which each starts on a multiple of 256 bytes.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Setup {
    pub(super) seed: u64,
    pub(super) alpha: f32,
    pub(super) beta: f32,
    pub(super) distribution: Option<Distribution>,
    pub(super) c: Option<Format>,
    pub(super) in_place: bool,
    pub(super) d_layout: Layout,
    pub(super) padding: usize,
    pub(super) offset: usize,
    pub(super) separate_buffers: bool,
    pub(super) shared: [bool; 2],
    pub(super) repeated_c: [bool; 3],
    pub(super) scales: [bool; 2],
    pub(super) transposed_scales: bool,
    pub(super) picking: bool,
    pub(super) int8_activations: bool,
    pub(super) sizes: Option<Vec<i32>>,
    pub(super) tolerance: Option<Tolerance>,
}

impl Default for Setup {
    fn default() -> Self {
        Self {
            seed: 0,
            alpha: 1.0,
            beta: 0.0,
            distribution: None,
            c: None,
            in_place: false,
            d_layout: Layout::RowMajor,
            padding: 0,
            offset: 0,
            separate_buffers: false,
            shared: [false; 2],
            repeated_c: [false; 3],
            scales: [false; 2],
            transposed_scales: false,
            picking: false,
            int8_activations: false,
            sizes: None,
            tolerance: None,
        }
    }
}

impl Setup {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the seed. Within a release, the same seed gives the same operands on every device.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Sets the factor on every product.
    pub fn alpha(self, alpha: f32) -> Self {
        Self { alpha, ..self }
    }

    /// Sets the factor on C. With 0 there is no C.
    pub fn beta(self, beta: f32) -> Self {
        Self { beta, ..self }
    }

    /// Sets the values of A, B and C. The default is uniform: -1 to 1 for floats, -6 to 6 for narrow
    /// floats, and -8 to 7 for s4.
    ///
    /// The codes of 4-bit weights are always uniform. With [`Distribution::SmallIntegers`] every
    /// scale is a power of two, so that the results are exact.
    pub fn distribution(self, distribution: Distribution) -> Self {
        Self { distribution: Some(distribution), ..self }
    }

    /// Judges floats by CUTLASS's rule instead of the derived bound, which is usually far tighter.
    ///
    /// A result and its reference may differ by `epsilon` times the sum of their sizes. Where that
    /// sum is below `nonzero_floor`, or either is 0, they may differ by `epsilon` times the floor.
    pub fn tolerance(self, epsilon: f64, nonzero_floor: f64) -> Self {
        Self { tolerance: Some(Tolerance { epsilon, nonzero_floor }), ..self }
    }

    /// Gives C a type and layout of its own, instead of D's.
    pub fn c(self, format: Format) -> Self {
        Self { c: Some(format), in_place: false, ..self }
    }

    /// Makes D serve as C. Each run then changes the next one's input, until a [reset](super::Trial::reset).
    pub fn in_place(self) -> Self {
        Self { in_place: true, ..self }
    }

    /// Sets D's layout.
    pub fn d_layout(self, d_layout: Layout) -> Self {
        Self { d_layout, ..self }
    }

    /// Adds this many elements to every leading dimension, and a spare line between a batch's matrices.
    ///
    /// This and [`Self::offset`] can lower the alignment, so plan for
    /// [`Problem::of`](crate::Problem::of) the trial's groups. For packed types both round up to whole bytes.
    pub fn padding(self, elements: usize) -> Self {
        Self { padding: elements, ..self }
    }

    /// Starts every operand this many elements past its 256-byte boundary.
    pub fn offset(self, elements: usize) -> Self {
        Self { offset: elements, ..self }
    }

    /// Gives each group matrices of its own.
    pub fn separate_buffers(self) -> Self {
        Self { separate_buffers: true, ..self }
    }

    /// Says whether A, and whether B, is one matrix that a group's whole batch shares.
    pub fn shared(self, shared: [bool; 2]) -> Self {
        Self { shared, ..self }
    }

    /// Says whether C is repeated along the batch, the rows and the columns.
    ///
    /// Ragged rows share one C, unless its rows repeat and its batch does not: a bias for each group.
    pub fn repeated_c(self, repeated_c: [bool; 3]) -> Self {
        Self { repeated_c, ..self }
    }

    /// Says whether an int4 product into floats has scales for its rows, and for its columns.
    pub fn int4_scales(self, scales: [bool; 2]) -> Self {
        Self { scales, ..self }
    }

    /// Gives every matrix of block scales the other layout, in which the blocks of one line lie apart.
    pub fn transposed_scales(self) -> Self {
        Self { transposed_scales: true, ..self }
    }

    /// Makes a logsumexp report the logit at a random column of each row too.
    pub fn picking(self) -> Self {
        Self { picking: true, ..self }
    }

    /// Beside quantised weights, draws an A that [rounding to int8](crate::Options::int8_activations) leaves as it is.
    /// The usual bound then holds with that option too.
    pub fn int8_activations(self) -> Self {
        Self { int8_activations: true, ..self }
    }

    /// Sets the list that goes to the device for a problem with [`Sizes`](crate::Sizes) there: ends,
    /// counts, or each group's m, n and k. The default is a valid list drawn from the seed.
    ///
    /// If a size is out of range, the check passes only while D is as it started.
    pub fn sizes(self, sizes: impl IntoIterator<Item = i32>) -> Self {
        Self { sizes: Some(sizes.into_iter().collect()), ..self }
    }
}
