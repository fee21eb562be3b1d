//! Dot products in f64, of one row with several columns at once.

use std::array::from_fn;
use std::ops::Range;

use super::host::HostMatrix;
use super::weights::HostWeights;
use crate::element::DataType;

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
    /// A power of two that divides every element, or 0 if none is known.
    pub grain: f64,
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
        Self { values, magnitude: Magnitude { norm, grain: integral.into() } }
    }
}

/// The columns of B.
#[derive(Clone)]
pub(super) enum Columns {
    /// The rows of B's transpose.
    Dense(HostMatrix),
    Weights(HostWeights),
}

impl Columns {
    /// The same columns, from a matrix of the batch and a place along K on. Weights are not cut along K.
    pub fn starting_at(&self, batch: usize, depth: usize) -> Self {
        match self {
            Self::Dense(transposed) => Self::Dense(transposed.starting_at([batch, 0, depth])),
            Self::Weights(weights) => Self::Weights(weights.starting_at(batch)),
        }
    }

    /// The other values that a kernel may take them for: weights need not be rounded to A's type.
    pub fn alternative(&self) -> Option<Self> {
        match self {
            Self::Dense(_) => None,
            Self::Weights(weights) => Some(Self::Weights(weights.unrounded())),
        }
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
    /// Takes some columns of B, and returns their magnitudes.
    pub fn load(
        &mut self,
        b: &Columns,
        batch: usize,
        columns: Range<usize>,
        depth: usize,
    ) -> [Magnitude; LANES] {
        if columns.len() < LANES {
            self.0.clear();
        }
        self.0.resize(depth, [0.0; LANES]);
        let grains: [f64; LANES] = match b {
            Columns::Dense(transposed) => {
                self.widen(transposed, batch, columns);
                let is_packed = transposed.data_type() == DataType::S4;
                from_fn(|lane| (is_packed || self.0.iter().all(|lanes| is_integer(lanes[lane]))).into())
            }
            Columns::Weights(weights) => {
                weights.decode(batch, columns.clone(), &mut self.0);
                from_fn(|lane| weights.grain(batch, (columns.start + lane).min(columns.end - 1)))
            }
        };
        let norms = self.norms();
        from_fn(|lane| Magnitude { norm: norms[lane], grain: grains[lane] })
    }

    fn widen(&mut self, transposed_b: &HostMatrix, batch: usize, columns: Range<usize>) {
        for (index, piece) in self.0.chunks_mut(PIECE).enumerate() {
            for (lane, column) in (0..LANES).zip(columns.clone()) {
                let targets = piece.iter_mut().map(|lanes| &mut lanes[lane]);
                transposed_b.widen([batch, column, index * PIECE], targets);
            }
        }
    }

    fn norms(&self) -> [f64; LANES] {
        let mut squares = [0.0; LANES];
        for lanes in &self.0 {
            for lane in 0..LANES {
                squares[lane] += lanes[lane] * lanes[lane];
            }
        }
        squares.map(f64::sqrt)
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
