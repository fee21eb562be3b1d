//! Dot products in f64, of one row with several columns at once.

use std::array::from_fn;
use std::ops::Range;

use super::host::HostMatrix;

/// The columns in a panel: enough independent sums to fill a core's vector units.
pub(super) const LANES: usize = 8;
/// The running sum is sampled this often along K.
const STRIDE: usize = 32;
/// Columns are widened in pieces that stay in the first-level cache.
const PIECE: usize = 256;

/// What the error bound needs to know of a row of A or a column of B.
#[derive(Clone, Copy, Default)]
pub(super) struct Magnitude {
    /// The Euclidean length.
    pub norm: f64,
    /// Whether every element is an integer.
    pub integral: bool,
}

fn is_integer(value: f64) -> bool {
    f64::from(value as i32) == value
}

/// One row of A.
pub(super) struct Row {
    pub values: Vec<f64>,
    pub magnitude: Magnitude,
}

impl Row {
    pub fn new(a: &HostMatrix, batch: usize, row: usize, depth: usize) -> Self {
        let values = a.line([batch, row, 0], depth);
        let norm = values.iter().map(|value| value * value).sum::<f64>().sqrt();
        let integral = values.iter().copied().all(is_integer);
        Self { values, magnitude: Magnitude { norm, integral } }
    }
}

/// One dot product.
#[derive(Clone, Copy)]
pub(super) struct Dot {
    pub sum: f64,
    /// The sum, over K, of the running sum's size. Each addition errs in proportion to its term.
    pub path: f64,
}

/// Up to [`LANES`] columns side by side, indexed by K. Spare lanes hold zeros.
#[derive(Default)]
pub(super) struct Panel(pub Vec<[f64; LANES]>);

impl Panel {
    /// Takes columns of B, which are rows of its transpose.
    pub fn load(&mut self, transposed_b: &HostMatrix, batch: usize, columns: Range<usize>, depth: usize) {
        if columns.len() < LANES {
            self.0.clear();
        }
        self.0.resize(depth, [0.0; LANES]);
        for (index, piece) in self.0.chunks_mut(PIECE).enumerate() {
            for (lane, column) in (0..LANES).zip(columns.clone()) {
                let targets = piece.iter_mut().map(|lanes| &mut lanes[lane]);
                transposed_b.widen([batch, column, index * PIECE], targets);
            }
        }
    }

    pub fn norms(&self) -> [f64; LANES] {
        let mut squares = [0.0; LANES];
        for lanes in &self.0 {
            for lane in 0..LANES {
                squares[lane] += lanes[lane] * lanes[lane];
            }
        }
        squares.map(f64::sqrt)
    }

    pub fn magnitudes(&self, known_integral: bool) -> [Magnitude; LANES] {
        let norms = self.norms();
        let integral = |lane: usize| known_integral || self.0.iter().all(|lanes| is_integer(lanes[lane]));
        from_fn(|lane| Magnitude { norm: norms[lane], integral: integral(lane) })
    }

    pub fn dots(&self, row: &[f64]) -> [Dot; LANES] {
        let (mut sums, mut paths) = ([0.0f64; LANES], [0.0; LANES]);
        for (factors, stretch) in row.chunks(STRIDE).zip(self.0.chunks(STRIDE)) {
            for (factor, lanes) in factors.iter().zip(stretch) {
                for lane in 0..LANES {
                    sums[lane] += factor * lanes[lane];
                }
            }
            for lane in 0..LANES {
                paths[lane] += sums[lane].abs() * factors.len() as f64;
            }
        }
        from_fn(|lane| Dot { sum: sums[lane], path: paths[lane] })
    }
}
