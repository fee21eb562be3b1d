//! Quantising weights to the nearest code.

use rayon::prelude::*;

use super::quantized::QuantizedWeights;
use crate::base::codes::{encode, scale_for};
use crate::base::{DataType, MAX_EXTENT, Result, ensure, error, zeroed_vec};
use crate::spec::{Codes, WeightFormat, Zeros};

const LARGEST_CODE: f64 = 15.0;
const MIDDLE_CODE: f64 = 8.0;

/// The 16 values that a group's codes stand for: `(code - point) * scale + offset`.
#[derive(Clone, Copy)]
struct Grid {
    scale: f32,
    point: u8,
    offset: f32,
}

impl Grid {
    /// The finest grid of its kind that has every value within half a step.
    fn covering(values: &[f32], zeros: Zeros) -> Self {
        let least = f64::from(values.iter().copied().reduce(f32::min).unwrap_or(0.0));
        let most = f64::from(values.iter().copied().reduce(f32::max).unwrap_or(0.0));
        let (below, above) = (-least.min(0.0), most.max(0.0));
        let (scale, point, offset) = match zeros {
            Zeros::Symmetric => {
                ((below / MIDDLE_CODE).max(above / (LARGEST_CODE - MIDDLE_CODE)), MIDDLE_CODE, 0.0)
            }
            Zeros::Points if below + above == 0.0 => (0.0, MIDDLE_CODE, 0.0),
            Zeros::Points => {
                let scale = (below + above) / LARGEST_CODE;
                (scale, (below / scale).round(), 0.0)
            }
            Zeros::Offsets => ((most - least) / LARGEST_CODE, 0.0, least),
        };
        Self { scale: scale as f32, point: point as u8, offset: offset as f32 }
    }

    fn nearest_code(self, value: f32) -> u8 {
        if self.scale == 0.0 {
            return self.point;
        }
        let steps = (f64::from(value) - f64::from(self.offset)) / f64::from(self.scale);
        (steps.round_ties_even() + f64::from(self.point)).clamp(0.0, LARGEST_CODE) as u8
    }
}

impl QuantizedWeights {
    /// Rounds row-major `values` `[N, K]` to the nearest code, so each is off by half its scale at most.
    ///
    /// Only the format's group size, codes and zeros matter. The scale of e2m1 codes is the least power
    /// of two that clips no value, as MXFP4 needs, and their values are off by one scale at most.
    ///
    /// ```
    /// # use warpweft::quant::{QuantizedWeights, WeightFormat, Zeros};
    /// let format = WeightFormat::grouped(128).with_zeros(Zeros::Points);
    /// let layer = QuantizedWeights::quantize(&[-1.0, 0.2, 6.5], [1, 3], format)?;
    /// assert_eq!(layer.dequantize(), [-1.0, 0.0, 6.5]);
    /// # Ok::<(), warpweft::Error>(())
    /// ```
    pub fn quantize(values: &[f32], [n, k]: [usize; 2], format: WeightFormat) -> Result<Self> {
        ensure!(n.max(k) <= MAX_EXTENT / 2, Overflow, "weights of [{n}, {k}] are too large");
        let given = values.len();
        ensure!(n.checked_mul(k) == Some(given), Shape, "weights of [{n}, {k}] are not {given} values");
        if let Some(at) = values.iter().position(|value| !value.is_finite()) {
            return Err(error!(InvalidArgument, "weight [{}, {}] is {}", at / k, at % k, values[at]));
        }
        let size = format.group_size.min(k).max(1);
        let groups = k.div_ceil(size).max(1);
        // The sizes are checked before any work is done.
        let (codes, scales) = (zeroed_vec(n * k.div_ceil(2))?, zeroed_vec(n * groups)?);
        let mut weights = Self::new(codes, scales, [n, k], format.group_size)?;

        let group = |at: usize| {
            let (row, start) = (&values[at / groups * k..][..k], at % groups * size);
            &row[start..k.min(start + size)]
        };
        if format.codes == Codes::E2M1 {
            format.codes.expect_zeros(format.zeros)?;
            let scale = |at| scale_for(group(at), DataType::E2M1, DataType::UE8M0);
            let scales: Vec<_> = (0..n * groups).into_par_iter().map(scale).collect();
            weights.fill_codes(|row, input| {
                encode(DataType::E2M1, values[row * k + input] / scales[row * groups + input / size])
            });
            return Ok(Self { kind: Codes::E2M1, scales, ..weights });
        }
        let grid = |at| Grid::covering(group(at), format.zeros);
        let grids: Vec<_> = (0..n * groups).into_par_iter().map(grid).collect();
        weights.scales = grids.iter().map(|grid| grid.scale).collect();
        weights.fill_codes(|row, input| {
            grids[row * groups + input / size].nearest_code(values[row * k + input])
        });
        match format.zeros {
            Zeros::Symmetric => Ok(weights),
            Zeros::Points => weights.with_zero_points(grids.iter().map(|grid| grid.point).collect()),
            Zeros::Offsets => weights.with_offsets(grids.iter().map(|grid| grid.offset).collect()),
        }
    }

    /// Sets the code of every output and input.
    pub(crate) fn fill_codes(&mut self, code: impl Fn(usize, usize) -> u8 + Sync) {
        let k = self.k;
        self.codes.par_chunks_mut(k.div_ceil(2).max(1)).enumerate().for_each(|(row, bytes)| {
            for (byte, input) in bytes.iter_mut().zip((0..k).step_by(2)) {
                *byte = code(row, input) | if input + 1 < k { code(row, input + 1) << 4 } else { 0 };
            }
        });
    }
}
