//! Quantising weights to the nearest code.

use half::{bf16, f16};
use rayon::prelude::*;

use super::quantized::QuantizedWeights;
use crate::base::codes::{divided, encode, scale_for};
use crate::base::{DataType, Result, ensure, error, zeroed_vec};
use crate::spec::{Codes, Meaning, WeightFormat, Zeros};

/// The weights that a group's codes stand for: `(value - point) * scale + offset`.
#[derive(Clone, Copy)]
struct Grid {
    scale: f32,
    point: u8,
    offset: f32,
}

fn largest_integer(codes: Codes) -> f64 {
    f64::from(codes.reach()) - 1.0
}

impl Grid {
    /// The finest grid of its kind that clips no value.
    fn covering(values: &[f32], WeightFormat { codes, zeros, .. }: WeightFormat) -> Self {
        let widen = |[least, most]: [f32; 2], &value| {
            [if value < least { value } else { least }, if value > most { value } else { most }]
        };
        let [least, most] =
            values.iter().fold([values.first().copied().unwrap_or(0.0); 2], widen).map(f64::from);
        let (below, above) = (-least.min(0.0), most.max(0.0));
        let (middle, largest) = (f64::from(codes.middle()), largest_integer(codes));
        let scaled = |scale: f64| (scale, middle, 0.0);
        let (scale, point, offset) = match (codes.meaning(), zeros) {
            (Meaning::Float(DataType::E2M1), _) => {
                scaled(scale_for(values, DataType::E2M1, DataType::UE8M0).into())
            }
            (Meaning::Float(narrow), _) if narrow.is_narrow() => {
                scaled(scale_for(values, narrow, DataType::F32).into())
            }
            (Meaning::Float(_), _) => scaled(1.0),
            (Meaning::Levels(&[low, .., high]), _) => {
                scaled((below / -f64::from(low)).max(above / f64::from(high)))
            }
            (_, Zeros::Symmetric) => scaled((below / middle).max(above / (largest - middle))),
            (_, Zeros::Points) if below + above == 0.0 => scaled(0.0),
            (_, Zeros::Points) => {
                let scale = (below + above) / largest;
                (scale, (below / scale).round(), 0.0)
            }
            (_, Zeros::Offsets) => ((most - least) / largest, 0.0, least),
        };
        Self { scale: scale as f32, point: point as u8, offset: offset as f32 }
    }

    fn round(self, values: &[f32], kind: Codes, codes: &mut [u32]) {
        let (pairs, largest) = (codes.iter_mut().zip(values), largest_integer(kind));
        match kind.meaning() {
            Meaning::Integer if self.scale != 0.0 => {
                pairs.for_each(|(code, &value)| *code = self.nearest_integer(value, largest))
            }
            _ => pairs.for_each(|(code, &value)| *code = self.nearest_other(value, kind)),
        }
    }

    fn nearest_integer(self, value: f32, largest: f64) -> u32 {
        // Adding it rounds to the nearest even, and leaves that in the low bits. It needs no instruction that a processor may lack.
        const ROUNDER: f64 = (3u64 << 51) as f64;
        let (steps, point) =
            ((f64::from(value) - f64::from(self.offset)) / f64::from(self.scale), f64::from(self.point));
        ((steps.max(-point).min(largest - point) + ROUNDER).to_bits() as u32).wrapping_add(self.point.into())
    }

    fn nearest_other(self, value: f32, codes: Codes) -> u32 {
        match codes.meaning() {
            Meaning::Float(DataType::F16) => f16::from_f32(value).clamp(f16::MIN, f16::MAX).to_bits().into(),
            Meaning::Float(DataType::BF16) => {
                bf16::from_f32(value).clamp(bf16::MIN, bf16::MAX).to_bits().into()
            }
            Meaning::Float(DataType::F32) => value.to_bits(),
            Meaning::Float(narrow) => encode(narrow, divided(value, self.scale)).into(),
            Meaning::Levels(levels) => {
                let twice = 2.0 * divided(value, self.scale);
                levels
                    .array_windows()
                    .filter(|&&[low, high]| twice > f32::from(low) + f32::from(high))
                    .count() as u32
            }
            Meaning::Integer => self.point.into(),
        }
    }
}

impl QuantizedWeights {
    /// Rounds row-major `values` `[N, K]` to the nearest code, so an integer is off by half its scale at most.
    ///
    /// Only the format's group size, codes and zeros matter. The scale of e2m1 codes is the least power
    /// of two that clips no value, as MXFP4 needs, and their values are off by one scale at most. Wide
    /// floats have a scale of 1, and saturate.
    ///
    /// ```
    /// # use warpweft::quant::{QuantizedWeights, WeightFormat, Zeros};
    /// let format = WeightFormat::grouped(128).with_zeros(Zeros::Points);
    /// let layer = QuantizedWeights::quantize(&[-1.0, 0.2, 6.5], [1, 3], format)?;
    /// assert_eq!(layer.dequantize(), [-1.0, 0.0, 6.5]);
    /// # Ok::<(), warpweft::Error>(())
    /// ```
    pub fn quantize(values: &[f32], [n, k]: [usize; 2], format: WeightFormat) -> Result<Self> {
        Self::expect_shape([n, k])?;
        let given = values.len();
        ensure!(n.checked_mul(k) == Some(given), Shape, "weights of [{n}, {k}] are not {given} values");
        // A search that cannot stop early is vectorised.
        let are_finite = values.iter().fold(true, |all, value| all & value.is_finite());
        if let Some(at) = values.iter().take_while(|_| !are_finite).position(|value| !value.is_finite()) {
            return Err(error!(InvalidArgument, "weight [{}, {}] is {}", at / k, at % k, values[at]));
        }
        let size = format.group_size.min(k).max(1);
        let groups = k.div_ceil(size).max(1);
        // The sizes are checked before any work is done.
        let (codes, scales) = (zeroed_vec(n * Self::row_bytes(format.codes, k))?, zeroed_vec(n * groups)?);
        let mut weights = Self::from_codes(format.codes, codes, scales, [n, k], format.group_size)?;

        let group = |at: usize| {
            let (row, start) = (&values[at / groups * k..][..k], at % groups * size);
            &row[start..k.min(start + size)]
        };
        let grid = |at| Grid::covering(group(at), format);
        let grids: Vec<_> = (0..n * groups).into_par_iter().map(grid).collect();
        weights.scales = grids.iter().map(|grid| grid.scale).collect();
        weights.fill_codes(|row, codes| {
            for (at, codes) in (row * groups..).zip(codes.chunks_mut(size)) {
                grids[at].round(group(at), format.codes, codes);
            }
        });
        match format.zeros {
            Zeros::Symmetric => Ok(weights),
            Zeros::Points => weights.with_zero_points(grids.iter().map(|grid| grid.point).collect()),
            Zeros::Offsets => weights.with_offsets(grids.iter().map(|grid| grid.offset).collect()),
        }
    }
}
