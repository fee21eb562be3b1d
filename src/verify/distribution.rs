//! Making up the elements of operands.

use std::f64::consts::TAU;

use fastrand::Rng;
use half::{bf16, f16};

use super::narrow;
use crate::base::{DataType, Result, ensure};

/// Random elements are drawn from a table of 2^12 samples, five to each 64 random bits.
const INDEX_BITS: usize = 12;
const TABLE_LENGTH: usize = 1 << INDEX_BITS;
const DRAWS_PER_WORD: usize = u64::BITS as usize / INDEX_BITS;

/// The values of generated operands. They are rounded to the operand's type, and clamped for s4
/// and the narrow floats.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Distribution {
    /// Evenly spread over a range.
    Uniform {
        /// The low end.
        min: f64,
        /// The high end.
        max: f64,
    },
    /// Normally distributed.
    Gaussian {
        /// The centre.
        mean: f64,
        /// The standard deviation.
        stddev: f64,
    },
    /// An arithmetic sequence through each operand, in the order that it is stored.
    Sequential {
        /// The first element.
        start: f64,
        /// The step from one element to the next.
        delta: f64,
    },
    /// Integers from -3 to 3, or all 16 values of s4. Their sums are exact, and are checked as such.
    SmallIntegers,
}

#[cfg(feature = "cli")]
impl Distribution {
    pub(crate) const NORMAL: Self = Self::Gaussian { mean: 0.0, stddev: 1.0 };

    /// The bytes of `count` elements.
    pub(crate) fn draw(self, data_type: DataType, count: usize, seed: u64) -> Vec<u8> {
        let mut bytes = vec![0; data_type.line_bytes(count)];
        Generator::new(self, data_type, &mut Rng::with_seed(seed)).fill(0, 0, &mut bytes);
        bytes
    }
}

impl Distribution {
    pub(crate) fn validate(self) -> Result<()> {
        let (first, second, ordered) = match self {
            Self::Uniform { min, max } => (min, max, min <= max),
            Self::Gaussian { mean, stddev } => (mean, stddev, stddev >= 0.0),
            Self::Sequential { start, delta } => (start, delta, true),
            Self::SmallIntegers => return Ok(()),
        };
        ensure!(first.is_finite() && second.is_finite(), InvalidArgument, "{self:?} is not finite");
        ensure!(ordered, InvalidArgument, "{self:?} has a negative width");
        Ok(())
    }

    fn sample(self, data_type: DataType, index: usize, random: &mut Rng) -> f64 {
        match self {
            Self::Uniform { min, max } => min + (max - min) * random.f64(),
            Self::Gaussian { mean, stddev } => {
                mean + stddev * (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (TAU * random.f64()).cos()
            }
            Self::Sequential { start, delta } => start + delta * index as f64,
            Self::SmallIntegers if data_type == DataType::S4 => random.i8(-8..8).into(),
            Self::SmallIntegers => random.i8(-3..=3).into(),
        }
    }
}

/// A scale of either sign that brings 4-bit codes to about 1. An `exact` one is a power of two.
pub(super) fn draw_scale(exact: bool, random: &mut Rng) -> f64 {
    let mantissa = if exact { 1.0 } else { 1.0 + random.f64() };
    mantissa / f64::from(4 << random.u8(..3)) * if random.bool() { 1.0 } else { -1.0 }
}

/// Fills a line of floats in blocks of 32. Each is a power of two times integers, of which the largest in size is 127.
pub(super) fn fill_with_int8(data_type: DataType, line: &mut [u8], mut random: Rng) {
    let size = data_type.bytes(1);
    for block in line.chunks_mut(32 * size) {
        let (unit, peak) = (draw_scale(true, &mut random) / 16.0, random.usize(..block.len() / size));
        for (place, element) in block.chunks_exact_mut(size).enumerate() {
            let code = if place == peak { 127 } else { random.i8(-127..=127) };
            element.copy_from_slice(&bits_of(unit * f64::from(code), data_type).to_le_bytes()[..size]);
        }
    }
}

/// The generator for the line whose first element is number `first` of its group's operand.
pub(super) fn line_random(seed: u64, group: usize, first: usize) -> Rng {
    let mix = |seed: u64, with: usize| Rng::with_seed(seed ^ with as u64).u64(..);
    Rng::with_seed(mix(mix(seed, group), first))
}

/// The little-endian bytes of one element, or of the packed ones that fill whole bytes.
type Unit = [u8; 4];

/// Fills lines of one type from one distribution.
pub(super) struct Generator {
    distribution: Distribution,
    data_type: DataType,
    seed: u64,
    table: Box<[Unit; TABLE_LENGTH]>,
}

impl Generator {
    pub fn new(distribution: Distribution, data_type: DataType, random: &mut Rng) -> Self {
        let table = Box::new(std::array::from_fn(|_| unit(distribution, data_type, 0, random)));
        Self { distribution, data_type, seed: random.u64(..), table }
    }

    /// Fills a line, whose first element is number `first` of its group's operand.
    pub fn fill(&self, group: usize, first: usize, line: &mut [u8]) {
        let random = line_random(self.seed, group, first);
        match self.data_type.line_bytes(1) {
            1 => self.fill_units::<1>(first, line, random),
            2 => self.fill_units::<2>(first, line, random),
            3 => self.fill_units::<3>(first, line, random),
            _ => self.fill_units::<4>(first, line, random),
        }
    }

    fn fill_units<const SIZE: usize>(&self, first: usize, line: &mut [u8], mut random: Rng) {
        let (units, rest) = line.as_chunks_mut::<SIZE>();
        if !rest.is_empty() {
            let index = first + units.len() * self.data_type.packing();
            rest.copy_from_slice(&unit(self.distribution, self.data_type, index, &mut random)[..rest.len()]);
        }
        if let Distribution::Sequential { .. } = self.distribution {
            for (target, index) in units.iter_mut().zip((first..).step_by(self.data_type.packing())) {
                target.copy_from_slice(&unit(self.distribution, self.data_type, index, &mut random)[..SIZE]);
            }
            return;
        }
        for targets in units.chunks_mut(DRAWS_PER_WORD) {
            let mut bits = random.u64(..);
            for target in targets {
                target.copy_from_slice(&self.table[bits as usize % TABLE_LENGTH][..SIZE]);
                bits >>= INDEX_BITS;
            }
        }
    }
}

fn unit(distribution: Distribution, data_type: DataType, index: usize, random: &mut Rng) -> Unit {
    let element = |at| {
        bits_of(distribution.sample(data_type, index + at, random), data_type) << (at * data_type.bits())
    };
    (0..data_type.packing()).map(element).sum::<u32>().to_le_bytes()
}

/// The element that is nearest to a value.
pub(super) fn bits_of(value: f64, data_type: DataType) -> u32 {
    match data_type {
        DataType::F16 => f16::from_f64(value).to_bits().into(),
        DataType::BF16 => bf16::from_f64(value).to_bits().into(),
        DataType::F32 => (value as f32).to_bits(),
        DataType::I32 => value.round() as i32 as u32,
        DataType::S4 => value.round().clamp(-8.0, 7.0) as i32 as u32 & 0xF,
        _ => narrow::code_of(data_type, value) as u32,
    }
}
