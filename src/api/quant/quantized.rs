//! 4-bit weights on the host, in one plain form that every checkpoint format is read into.

use crate::base::codes::decode;
use crate::base::{DataType, MAX_EXTENT, Result, ensure};
use crate::spec::{Codes, WeightFormat, Zeros};

/// What is subtracted from, or added to, the codes of each `[n, group]`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum ZeroValues {
    Symmetric,
    Points(Vec<u8>),
    Offsets(Vec<f32>),
}

/// The 4-bit weights `[N, K]` of one linear layer, on the host.
///
/// A weight is `(code - 8) * scale`, unless zero points or offsets are given. Each row has a scale
/// for each group of inputs. [`Device::upload_weights`](crate::Device::upload_weights) packs them.
#[derive(Clone, Debug, PartialEq)]
pub struct QuantizedWeights {
    pub(crate) n: usize,
    pub(crate) k: usize,
    /// As it was given, so it may pass K.
    pub(crate) group_size: usize,
    /// `[n, k / 2]`, rounded up, with even k in the low nibble.
    pub(crate) codes: Vec<u8>,
    pub(crate) kind: Codes,
    /// `[n, groups]`.
    pub(crate) scales: Vec<f32>,
    pub(crate) zeros: ZeroValues,
    /// Each input's group, if they were named.
    pub(crate) group_of_input: Option<Vec<u32>>,
}

impl QuantizedWeights {
    /// Takes unsigned `codes` `[N, K / 2]`, with even k in the low nibble and rows padded to whole
    /// bytes, and `scales` `[N, groups]`. A group has at least 16 inputs, but the last may be partial, and a `group_size` of K or
    /// more means one scale for each row.
    pub fn new(codes: Vec<u8>, scales: Vec<f32>, [n, k]: [usize; 2], group_size: usize) -> Result<Self> {
        ensure!(n.max(k) <= MAX_EXTENT / 2, Overflow, "weights of [{n}, {k}] are too large");
        ensure!(
            group_size >= WeightFormat::MIN_GROUP_SIZE.min(k).max(1),
            InvalidArgument,
            "a group size of {group_size} is below the least, {}",
            WeightFormat::MIN_GROUP_SIZE
        );
        let (needed, given) = (n as u64 * k.div_ceil(2) as u64, codes.len() as u64);
        ensure!(needed == given, Shape, "the codes of [{n}, {k}] take {needed} bytes, not {given}");
        let weights = Self {
            n,
            k,
            group_size,
            codes,
            kind: Codes::Integers,
            scales,
            zeros: ZeroValues::Symmetric,
            group_of_input: None,
        };
        weights.expect_one_per_group("scales", weights.scales.len())?;
        Ok(weights)
    }

    /// [`Self::new`] for e2m1 codes, as MXFP4 and NVFP4 store them. A weight is `value * scale`.
    pub fn e2m1(codes: Vec<u8>, scales: Vec<f32>, shape: [usize; 2], group_size: usize) -> Result<Self> {
        Ok(Self { kind: Codes::E2M1, ..Self::new(codes, scales, shape, group_size)? })
    }

    /// Makes each weight `(code - point) * scale`, with `points` `[N, groups]` from 0 to 16.
    pub fn with_zero_points(self, points: Vec<u8>) -> Result<Self> {
        self.kind.expect_zeros(Zeros::Points)?;
        self.expect_one_per_group("zero points", points.len())?;
        let largest = points.iter().copied().max().unwrap_or(0);
        ensure!(largest <= 16, InvalidArgument, "a zero point of {largest} is outside 0 to 16");
        Ok(Self { zeros: ZeroValues::Points(points), ..self })
    }

    /// Makes each weight `code * scale + offset`, with `offsets` `[N, groups]`.
    pub fn with_offsets(self, offsets: Vec<f32>) -> Result<Self> {
        self.kind.expect_zeros(Zeros::Offsets)?;
        self.expect_one_per_group("offsets", offsets.len())?;
        Ok(Self { zeros: ZeroValues::Offsets(offsets), ..self })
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
        Ok(Self { group_of_input: Some(group_of_input), ..self })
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
        let format = WeightFormat::grouped(self.group_size).with_codes(self.kind).with_zeros(zeros);
        if self.group_of_input.is_some() && format.group_size().is_some() {
            format.with_reordering()
        } else {
            format
        }
    }

    /// Whether they have no zero points that make a difference.
    pub(crate) fn is_symmetric(&self) -> bool {
        match &self.zeros {
            ZeroValues::Symmetric => true,
            ZeroValues::Points(points) => points.iter().all(|&point| point == 8),
            ZeroValues::Offsets(_) => false,
        }
    }

    /// Whether each group is a run of consecutive inputs.
    pub(crate) fn is_in_order(&self) -> bool {
        (0..self.k).all(|input| self.group_of(input) == input / self.group_size)
    }

    /// The weights `[N, K]` as floats.
    pub fn dequantize(&self) -> Vec<f32> {
        let weight = |row: usize, input: usize| {
            let (code, at) = (f32::from(self.code(row, input)), row * self.groups() + self.group_of(input));
            match &self.zeros {
                _ if self.kind == Codes::E2M1 => {
                    decode(DataType::E2M1, self.code(row, input)) * self.scales[at]
                }
                ZeroValues::Symmetric => (code - 8.0) * self.scales[at],
                ZeroValues::Points(points) => (code - f32::from(points[at])) * self.scales[at],
                ZeroValues::Offsets(offsets) => code * self.scales[at] + offsets[at],
            }
        };
        (0..self.n).flat_map(|row| (0..self.k).map(move |input| weight(row, input))).collect()
    }

    pub(crate) fn groups(&self) -> usize {
        self.k.div_ceil(self.group_size).max(1)
    }

    pub(crate) fn group_of(&self, input: usize) -> usize {
        self.group_of_input.as_ref().map_or(input / self.group_size, |groups| groups[input] as usize)
    }

    pub(crate) fn code(&self, row: usize, input: usize) -> u8 {
        self.codes[row * self.k.div_ceil(2) + input / 2] >> (input % 2 * 4) & 0xF
    }

    fn expect_one_per_group(&self, name: &str, given: usize) -> Result<()> {
        let (n, groups) = (self.n, self.groups());
        ensure!(
            given as u64 == n as u64 * groups as u64,
            Shape,
            "the {name} must be [{n}, {groups}], but there are {given}"
        );
        Ok(())
    }
}
