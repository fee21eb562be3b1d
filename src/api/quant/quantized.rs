//! Quantised weights on the host, in one plain form that every checkpoint format is read into.

use std::iter::zip;

use half::f16;
use half::slice::HalfFloatSliceExt;
use rayon::prelude::*;

use crate::base::{DataType, MAX_EXTENT, Result, ensure, error};
use crate::spec::{Codes, Meaning, WeightFormat, Zeros};

/// What is subtracted from, or added to, the codes of each `[n, group]`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum ZeroValues {
    Symmetric,
    Points(Vec<u8>),
    Offsets(Vec<f32>),
}

/// The quantised weights `[N, K]` of one linear layer, on the host.
///
/// A weight is what its [code](Codes) stands for, times a scale. Each row has a scale for each group of inputs.
/// An integer code first loses its [middle](Codes::middle), unless zero points or offsets are given.
/// [`Device::upload_weights`](crate::Device::upload_weights) packs them.
#[derive(Clone, Debug, PartialEq)]
pub struct QuantizedWeights {
    pub(crate) n: usize,
    pub(crate) k: usize,
    /// As it was given, so it may pass K.
    pub(crate) group_size: usize,
    /// As [`Self::from_codes`] takes them.
    pub(crate) codes: Vec<u8>,
    pub(crate) kind: Codes,
    /// `[n, groups]`.
    pub(crate) scales: Vec<f32>,
    pub(crate) zeros: ZeroValues,
    /// Each input's group, if they were named.
    pub(crate) group_of_input: Option<Vec<u32>>,
    /// `[n]`.
    pub(crate) row_factors: Option<Vec<f32>>,
    /// `[n, blocks]`, of the scales and of the offsets.
    pub(crate) block_factors: Option<Vec<[f32; 2]>>,
}

impl QuantizedWeights {
    /// [`Self::from_codes`] for unsigned integers of 4 bits.
    pub fn new(codes: Vec<u8>, scales: Vec<f32>, [n, k]: [usize; 2], group_size: usize) -> Result<Self> {
        Self::from_codes(Codes::Integers, codes, scales, [n, k], group_size)
    }

    /// [`Self::from_codes`] for e2m1 codes, as MXFP4 and NVFP4 store them. A weight is `value * scale`.
    pub fn e2m1(codes: Vec<u8>, scales: Vec<f32>, shape: [usize; 2], group_size: usize) -> Result<Self> {
        Self::from_codes(Codes::E2M1, codes, scales, shape, group_size)
    }

    /// Takes `codes` `[N, K]` of any kind, and `scales` `[N, groups]`.
    ///
    /// Codes of 4 bits lie two to a byte, with even k in the low nibble and rows padded to whole bytes. Wide floats
    /// are little-endian, and every other code has a byte. Integers are unsigned, and floats must be finite.
    ///
    /// A group has at least 16 inputs, but the last may be partial, and a `group_size` of K or more means one scale
    /// for each row.
    ///
    /// ```
    /// # use warpweft::quant::{Codes, QuantizedWeights};
    /// let layer = QuantizedWeights::from_codes(Codes::Int8, vec![126, 128, 228], vec![0.5], [1, 3], 32)?;
    /// assert_eq!(layer.dequantize(), [-1.0, 0.0, 50.0]);
    /// # Ok::<(), warpweft::Error>(())
    /// ```
    pub fn from_codes(
        kind: Codes,
        codes: Vec<u8>,
        scales: Vec<f32>,
        [n, k]: [usize; 2],
        group_size: usize,
    ) -> Result<Self> {
        Self::expect_shape([n, k])?;
        ensure!(
            group_size >= WeightFormat::MIN_GROUP_SIZE.min(k).max(1),
            InvalidArgument,
            "a group size of {group_size} is below the least, {}",
            WeightFormat::MIN_GROUP_SIZE
        );
        let (needed, given) = (n as u64 * Self::row_bytes(kind, k) as u64, codes.len() as u64);
        ensure!(needed == given, Shape, "the codes of [{n}, {k}] take {needed} bytes, not {given}");
        let weights = Self {
            n,
            k,
            group_size,
            codes,
            kind,
            scales,
            zeros: ZeroValues::Symmetric,
            group_of_input: None,
            row_factors: None,
            block_factors: None,
        };
        weights.expect_count("scales", weights.groups(), weights.scales.len())?;
        weights.expect_valid_codes()?;
        weights.checked()
    }

    /// Makes each weight `(code - point) * scale`, with `points` `[N, groups]`. For 4 bits they run from 0 to 16,
    /// and for other widths likewise.
    pub fn with_zero_points(self, points: Vec<u8>) -> Result<Self> {
        let (count, largest) = (points.len(), points.iter().copied().max().unwrap_or(0));
        let weights = Self { zeros: ZeroValues::Points(points), ..self }.checked()?;
        weights.expect_count("zero points", weights.groups(), count)?;
        let limit = weights.kind.reach();
        ensure!(
            f32::from(largest) <= limit,
            InvalidArgument,
            "a zero point of {largest} is outside 0 to {limit}"
        );
        Ok(weights)
    }

    /// Makes each weight `code * scale + offset`, with `offsets` `[N, groups]`.
    pub fn with_offsets(self, offsets: Vec<f32>) -> Result<Self> {
        let count = offsets.len();
        let weights = Self { zeros: ZeroValues::Offsets(offsets), ..self }.checked()?;
        weights.expect_count("offsets", weights.groups(), count).map(|()| weights)
    }

    /// Multiplies each row by one of `factors` `[N]`, such as NVFP4's global scale or fp8's scale for a channel.
    ///
    /// Unlike scales, they are never rounded to 16 bits.
    pub fn with_row_factors(self, factors: Vec<f32>) -> Result<Self> {
        self.expect_count("row factors", 1, factors.len())?;
        Ok(Self { row_factors: Some(factors), ..self })
    }

    /// Multiplies the scales and the offsets of each [block](WeightFormat::BLOCK) by one pair of `factors`
    /// `[N, blocks]`, as GGUF's K-quants do.
    ///
    /// The scales and offsets themselves should be values of f16, as small integers are. They then stay exact
    /// beside f32 activations, in half the memory.
    pub fn with_block_factors(self, factors: Vec<[f32; 2]>) -> Result<Self> {
        self.expect_count("block factors", self.blocks(), factors.len())?;
        Self { block_factors: Some(factors), ..self }.checked()
    }

    /// Names each input's group, as GPTQ's activation order does. No group may pass the group size.
    ///
    /// The [format](Self::format) is then reordered, which is slower, even if the groups are in order.
    pub fn with_groups(self, group_of_input: Vec<u32>) -> Result<Self> {
        let (k, given, groups) = (self.k, group_of_input.len(), self.groups());
        ensure!(given == k, Shape, "the weights have {k} inputs, but {given} are given a group");
        let mut members = vec![0; groups];
        for (input, &group) in group_of_input.iter().enumerate() {
            ensure!(
                (group as usize) < groups,
                InvalidArgument,
                "input {input} is in group {group}, of only {groups}"
            );
            members[group as usize] += 1;
            ensure!(
                members[group as usize] <= self.group_size,
                Unsupported,
                "group {group} has more inputs than the group size, {}",
                self.group_size
            );
        }
        Self { group_of_input: Some(group_of_input), ..self }.checked()
    }

    /// `[N, K]`.
    pub fn shape(&self) -> [usize; 2] {
        [self.n, self.k]
    }

    /// What a [`Problem`](crate::Problem) needs to know of them. It does not depend on their values.
    pub fn format(&self) -> WeightFormat {
        self.given_format().simplified_for(self.k)
    }

    /// The format with the group size as it was given, even if one group holds all inputs.
    pub(super) fn given_format(&self) -> WeightFormat {
        let zeros = match self.zeros {
            ZeroValues::Symmetric => Zeros::Symmetric,
            ZeroValues::Points(_) => Zeros::Points,
            ZeroValues::Offsets(_) => Zeros::Offsets,
        };
        let mut format = WeightFormat::grouped(self.group_size).with_codes(self.kind).with_zeros(zeros);
        format.reordered |= self.group_of_input.is_some() && format.group_size().is_some();
        WeightFormat { has_block_factors: self.block_factors.is_some(), ..format }
    }

    /// Whether they have no zero points that make a difference.
    pub(crate) fn is_symmetric(&self) -> bool {
        match &self.zeros {
            ZeroValues::Symmetric => true,
            ZeroValues::Points(points) => points.iter().all(|&point| point == self.kind.middle()),
            ZeroValues::Offsets(_) => false,
        }
    }

    /// Whether the weights of a row of floats are its codes' values.
    pub(super) fn is_unscaled(&self, row: usize) -> bool {
        let scales = &self.scales[row * self.groups()..][..self.groups()];
        self.block_factors.is_none()
            && self.row_factor(row) == 1.0
            && scales.iter().all(|&scale| scale == 1.0)
    }

    /// Whether each group is a run of consecutive inputs.
    pub(crate) fn is_in_order(&self) -> bool {
        self.group_of_input.is_none()
            || (0..self.k).all(|input| self.group_of(input) == input / self.group_size)
    }

    /// The weights `[N, K]` as floats.
    pub fn dequantize(&self) -> Vec<f32> {
        let mut weights = vec![0.0; self.n * self.k];
        let rows = weights.par_chunks_mut(self.k.max(1)).enumerate();
        rows.for_each(|(row, weights)| self.dequantize_row(row, weights));
        weights
    }

    pub(super) fn dequantize_row(&self, row: usize, weights: &mut [f32]) {
        self.read_values(row, weights);
        let factor = self.row_factor(row);
        let scale = |group: usize, weights: &mut [f32]| {
            let [of_scale, of_offset] = self.block_factors_of(row, group);
            let at = row * self.groups() + group;
            let (point, offset) = match &self.zeros {
                ZeroValues::Symmetric => (self.kind.middle(), -0.0),
                ZeroValues::Points(points) => (points[at], -0.0),
                ZeroValues::Offsets(offsets) => (0, offsets[at] * of_offset),
            };
            let (point, scale) = (f32::from(point), self.scales[at] * of_scale);
            weights.iter_mut().for_each(|weight| *weight = ((*weight - point) * scale + offset) * factor);
        };
        let run = if self.group_of_input.is_some() { 1 } else { self.group_size };
        weights.chunks_mut(run).enumerate().for_each(|(at, weights)| scale(self.group_of(at * run), weights));
    }

    /// What a row's codes stand for. Models come in wide floats, so those have loops of their own.
    fn read_values(&self, row: usize, values: &mut [f32]) {
        let words = self.row(row).as_chunks().0.iter().map(|&bytes| u16::from_le_bytes(bytes));
        match self.kind {
            Codes::BF16 => {
                zip(values, words).for_each(|(value, bits)| *value = f32::from_bits(u32::from(bits) << 16))
            }
            Codes::F16 => Vec::from_iter(words.map(f16::from_bits)).convert_to_f32_slice(values),
            kind => zip(values, 0..).for_each(|(value, input)| *value = kind.value(self.code(row, input))),
        }
    }

    pub(crate) fn groups(&self) -> usize {
        self.k.div_ceil(self.group_size).max(1)
    }

    pub(crate) fn blocks(&self) -> usize {
        self.k.div_ceil(WeightFormat::BLOCK).max(1)
    }

    pub(crate) fn group_of(&self, input: usize) -> usize {
        self.group_of_input.as_ref().map_or(input / self.group_size, |groups| groups[input] as usize)
    }

    pub(crate) fn row_factor(&self, row: usize) -> f32 {
        self.row_factors.as_ref().map_or(1.0, |factors| factors[row])
    }

    /// Those of a group's scale and of its offset.
    pub(crate) fn block_factors_of(&self, row: usize, group: usize) -> [f32; 2] {
        let at = || row * self.blocks() + group * self.group_size / WeightFormat::BLOCK;
        self.block_factors.as_ref().map_or([1.0; 2], |factors| factors[at()])
    }

    /// The room that one code takes on the host.
    pub(crate) fn code_room(kind: Codes) -> usize {
        if kind.bits() == 4 { 4 } else { kind.bits().max(8) }
    }

    pub(crate) fn row_bytes(kind: Codes, k: usize) -> usize {
        (k as u64 * Self::code_room(kind) as u64).div_ceil(8) as usize
    }

    pub(crate) fn row(&self, row: usize) -> &[u8] {
        let length = Self::row_bytes(self.kind, self.k);
        &self.codes[row * length..][..length]
    }

    #[inline]
    pub(crate) fn code(&self, row: usize, input: usize) -> u32 {
        let bytes = self.row(row);
        match Self::code_room(self.kind) {
            4 => (bytes[input / 2] >> (input % 2 * 4) & 0xF).into(),
            8 => bytes[input].into(),
            16 => u16::from_le_bytes(bytes.as_chunks().0[input]).into(),
            _ => u32::from_le_bytes(bytes.as_chunks().0[input]),
        }
    }

    /// Sets the codes of every output, which `find` gives for each of its inputs. They must be valid.
    pub(crate) fn fill_codes(&mut self, find: impl Fn(usize, &mut [u32]) + Sync) {
        fn store<const BYTES: usize>(row: &mut [u8], units: impl Iterator<Item = u32>) {
            let low_bytes = |unit: u32| std::array::from_fn::<_, BYTES, _>(|at| unit.to_le_bytes()[at]);
            zip(row.as_chunks_mut().0, units).for_each(|(bytes, unit)| *bytes = low_bytes(unit));
        }
        let (k, room, length) = (self.k, Self::code_room(self.kind), Self::row_bytes(self.kind, self.k));
        let rows = self.codes.par_chunks_mut(length.max(1)).enumerate();
        rows.for_each_init(
            || vec![0; k.next_multiple_of(2)],
            |codes, (row, bytes)| {
                find(row, &mut codes[..k]);
                match room {
                    4 => store::<1>(bytes, codes.as_chunks().0.iter().map(|[even, odd]| even | odd << 4)),
                    8 => store::<1>(bytes, codes.iter().copied()),
                    16 => store::<2>(bytes, codes.iter().copied()),
                    _ => store::<4>(bytes, codes.iter().copied()),
                }
            },
        );
    }

    pub(super) fn expect_shape([n, k]: [usize; 2]) -> Result<()> {
        ensure!(n.max(k) <= MAX_EXTENT / 2, Overflow, "weights of [{n}, {k}] are too large");
        Ok(())
    }

    fn checked(self) -> Result<Self> {
        self.given_format().validate_codes().map(|()| self)
    }

    fn expect_count(&self, name: &str, per_row: usize, given: usize) -> Result<()> {
        let n = self.n;
        ensure!(
            given as u64 == n as u64 * per_row as u64,
            Shape,
            "the {name} must be [{n}, {per_row}], but there are {given}"
        );
        Ok(())
    }

    /// Kernels neither mask codes nor look for NaN.
    fn expect_valid_codes(&self) -> Result<()> {
        fn first_beyond<const BYTES: usize>(codes: &[u8], mask: u32, limit: u32) -> Option<usize> {
            let size =
                |code: &[u8; BYTES]| code.iter().rfold(0, |high, &byte| high << 8 | u32::from(byte)) & mask;
            // A search that cannot stop early is vectorised.
            let has_one =
                |piece: &[[u8; BYTES]]| piece.iter().fold(false, |any, code| any | (size(code) >= limit));
            let codes = codes.as_chunks().0;
            codes
                .par_chunks(1 << 16)
                .any(has_one)
                .then(|| codes.iter().position(|code| size(code) >= limit))?
        }
        let (kind, codes) = (self.kind, &self.codes);
        let found = match kind.meaning() {
            _ if kind.bits() == 4 || kind == Codes::Int8 => None,
            Meaning::Float(DataType::E4M3) => first_beyond::<1>(codes, 0x7F, 0x7F),
            Meaning::Float(DataType::F16) => first_beyond::<2>(codes, 0x7FFF, 0x7C00),
            Meaning::Float(DataType::BF16) => first_beyond::<2>(codes, 0x7FFF, 0x7F80),
            Meaning::Float(_) => first_beyond::<4>(codes, 0x7FFF_FFFF, 0x7F80_0000),
            _ => first_beyond::<1>(codes, 0xFF, 1 << kind.bits()),
        };
        let Some((row, input)) = found.map(|at| (at / self.k, at % self.k)) else { return Ok(()) };
        let value = kind.value(self.code(row, input));
        Err(error!(InvalidArgument, "code [{row}, {input}] is {value}, which {kind} weights cannot have"))
    }
}
