//! GGUF's types of tensor. One that can be read is a row of this table with a decoder from [`super::blocks`].

use std::fmt::Display;

use rayon::prelude::*;

use super::blocks::{self, Block};
use crate::api::QuantizedWeights;
use crate::base::{Result, Shape, ensure, error, zeroed_vec};
use crate::checkpoint::tensor::BYTES;
use crate::checkpoint::{Importer, StoredTensor};
use crate::spec::Codes::{self, BF16, E2M1, F16, F32, Int2, Int3, Int5, Int6, Int8, Integers, NonLinear};
use crate::spec::WeightFormat;

/// The blocks that a thread decodes at a time.
const BLOCKS_IN_TASK: usize = 1 << 10;

/// Reads the bytes of `[N, K]` values.
type Decoder = fn(&[u8], [usize; 2]) -> Result<QuantizedWeights>;

pub(super) struct TensorType {
    number: u32,
    pub name: &'static str,
    /// The values in a block, and its size.
    pub values: usize,
    pub bytes: usize,
    decoder: Option<Decoder>,
}

const fn refused(number: u32, name: &'static str, [values, bytes]: [usize; 2]) -> TensorType {
    TensorType { number, name, values, bytes, decoder: None }
}

const fn read(number: u32, name: &'static str, block: [usize; 2], decoder: Decoder) -> TensorType {
    TensorType { decoder: Some(decoder), ..refused(number, name, block) }
}

const TYPES: [TensorType; 34] = [
    read(0, "F32", [1, 4], |bytes, shape| floats(bytes, shape, F32)),
    read(1, "F16", [1, 2], |bytes, shape| floats(bytes, shape, F16)),
    read(30, "BF16", [1, 2], |bytes, shape| floats(bytes, shape, BF16)),
    read(2, "Q4_0", [32, 18], |bytes, shape| decode(bytes, shape, Integers, blocks::q4_0)),
    read(3, "Q4_1", [32, 20], |bytes, shape| decode(bytes, shape, Integers, blocks::q4_1)),
    read(6, "Q5_0", [32, 22], |bytes, shape| decode(bytes, shape, Int5, blocks::q5_0)),
    read(7, "Q5_1", [32, 24], |bytes, shape| decode(bytes, shape, Int5, blocks::q5_1)),
    read(8, "Q8_0", [32, 34], |bytes, shape| decode(bytes, shape, Int8, blocks::q8_0)),
    read(10, "Q2_K", [256, 84], |bytes, shape| decode(bytes, shape, Int2, blocks::q2_k)),
    read(11, "Q3_K", [256, 110], |bytes, shape| decode(bytes, shape, Int3, blocks::q3_k)),
    read(12, "Q4_K", [256, 144], |bytes, shape| decode(bytes, shape, Integers, blocks::q4_k)),
    read(13, "Q5_K", [256, 176], |bytes, shape| decode(bytes, shape, Int5, blocks::q5_k)),
    read(14, "Q6_K", [256, 210], |bytes, shape| decode(bytes, shape, Int6, blocks::q6_k)),
    read(20, "IQ4_NL", [32, 18], |bytes, shape| decode(bytes, shape, NonLinear, blocks::q4_0)),
    read(23, "IQ4_XS", [256, 136], |bytes, shape| decode(bytes, shape, NonLinear, blocks::iq4_xs)),
    read(39, "MXFP4", [32, 17], |bytes, shape| decode(bytes, shape, E2M1, blocks::mxfp4)),
    refused(9, "Q8_1", [32, 36]),
    refused(15, "Q8_K", [256, 292]),
    refused(16, "IQ2_XXS", [256, 66]),
    refused(17, "IQ2_XS", [256, 74]),
    refused(18, "IQ3_XXS", [256, 98]),
    refused(19, "IQ1_S", [256, 50]),
    refused(21, "IQ3_S", [256, 110]),
    refused(22, "IQ2_S", [256, 82]),
    refused(24, "I8", [1, 1]),
    refused(25, "I16", [1, 2]),
    refused(26, "I32", [1, 4]),
    refused(27, "I64", [1, 8]),
    refused(28, "F64", [1, 8]),
    refused(29, "IQ1_M", [256, 56]),
    refused(34, "TQ1_0", [256, 54]),
    refused(35, "TQ2_0", [256, 66]),
    refused(40, "NVFP4", [64, 36]),
    refused(41, "Q1_0", [128, 18]),
];

impl TensorType {
    pub fn numbered(number: u32) -> Option<&'static Self> {
        TYPES.iter().find(|row| row.number == number)
    }

    fn readable(name: &str, tensor: impl Display) -> Result<(&'static Self, Decoder)> {
        let readable = || TYPES.iter().filter_map(|row| Some((row, row.decoder?)));
        readable().find(|(row, _)| row.name.eq_ignore_ascii_case(name)).ok_or_else(|| {
            let names = Vec::from_iter(readable().map(|(row, _)| row.name)).join(", ");
            error!(Unsupported, "{tensor} is not supported: the types of weights are {names}")
        })
    }
}

/// Reads a tensor `[N, K]` whose file has vouched for its length.
pub(in crate::checkpoint) fn read_tensor(tensor: &StoredTensor<'_>) -> Result<QuantizedWeights> {
    let (_, decoder) = TensorType::readable(tensor.data_type(), tensor)?;
    ensure!(!tensor.bytes().is_empty(), Shape, "{tensor} is empty");
    decoder(tensor.bytes(), tensor.extents("[N, K]")?).map_err(|error| error.within(tensor))
}

/// Reads a U8 tensor that holds the rows of a GGUF tensor of the named type.
pub(in crate::checkpoint) fn read_rows(name: &str, rows: &StoredTensor<'_>) -> Result<QuantizedWeights> {
    let (&TensorType { values, bytes, .. }, decoder) = TensorType::readable(name, rows)?;
    let layout = format!("[N, K/{values} * {bytes}]");
    let [n, row_bytes] = rows.of(BYTES)?.extents(&layout)?;
    ensure!(row_bytes.is_multiple_of(bytes), Shape, "{rows} must be {layout}");
    decoder(rows.bytes(), [n, row_bytes / bytes * values]).map_err(|error| error.within(rows))
}

/// Reads a stack of matrices from blocks of the named type.
pub(in crate::checkpoint) fn read_blocks(
    name: &str,
    blocks: &[u8],
    shape: Shape,
) -> Result<Vec<QuantizedWeights>> {
    let (&TensorType { values, bytes, .. }, decoder) = TensorType::readable(name, name)?;
    let Shape { batch, rows, columns, .. } = shape;
    ensure!(!shape.is_empty(), Shape, "weights of {shape} are empty");
    ensure!(
        columns.is_multiple_of(values),
        Shape,
        "{name} needs rows of a multiple of {values}, not {columns}"
    );
    let (needed, given) = ((shape.elements() / values).saturating_mul(bytes), blocks.len());
    ensure!(given == needed, Shape, "{shape} of {name} takes {needed} bytes, but the data has {given}");
    blocks.chunks(needed / batch).map(|matrix| decoder(matrix, [rows, columns])).collect()
}

fn floats(bytes: &[u8], [n, k]: [usize; 2], kind: Codes) -> Result<QuantizedWeights> {
    let mut codes = zeroed_vec(bytes.len())?;
    codes.copy_from_slice(bytes);
    QuantizedWeights::from_codes(kind, codes, vec![1.0; n], [n, k], Importer::PER_CHANNEL)
}

fn decode<const BYTES: usize, const CODES: usize, const GROUPS: usize>(
    bytes: &[u8],
    [n, k]: [usize; 2],
    kind: Codes,
    decode_block: impl Fn(&[u8; BYTES]) -> Block<CODES, GROUPS> + Sync,
) -> Result<QuantizedWeights> {
    let stored = bytes.as_chunks().0;
    // Every block of a type has the same parts.
    let (sample, count) = (decode_block(&[0; BYTES]), stored.len());
    let (mut codes, mut scales) = (zeroed_vec::<u8>(count * CODES)?, zeroed_vec::<f32>(count * GROUPS)?);
    let mut offsets = zeroed_vec::<f32>(sample.offsets.map_or(0, |_| count * GROUPS))?;
    let mut factors = zeroed_vec::<[f32; 2]>(sample.factors.map_or(0, |_| count))?;

    let mut offset_pieces = offsets.as_chunks_mut::<GROUPS>().0.chunks_mut(BLOCKS_IN_TASK);
    let mut factor_pieces = factors.chunks_mut(BLOCKS_IN_TASK);
    let code_pieces = codes.as_chunks_mut::<CODES>().0.chunks_mut(BLOCKS_IN_TASK);
    let pieces = code_pieces.zip(scales.as_chunks_mut::<GROUPS>().0.chunks_mut(BLOCKS_IN_TASK));
    let tasks = pieces.map(|(codes, scales)| {
        (codes, scales, offset_pieces.next().unwrap_or_default(), factor_pieces.next().unwrap_or_default())
    });
    let tasks = Vec::from_iter(tasks).into_par_iter().zip(stored.par_chunks(BLOCKS_IN_TASK));
    tasks.for_each(|((codes, scales, offsets, factors), stored)| {
        for (at, block) in stored.iter().map(&decode_block).enumerate() {
            (codes[at], scales[at]) = (block.codes, block.scales);
            block.offsets.into_iter().for_each(|own| offsets[at] = own);
            block.factors.into_iter().for_each(|own| factors[at] = own);
        }
    });

    let group_size = CODES * 8 / QuantizedWeights::code_room(kind) / GROUPS;
    debug_assert!(sample.factors.is_none() || group_size * GROUPS == WeightFormat::BLOCK);
    let mut weights = QuantizedWeights::from_codes(kind, codes, scales, [n, k], group_size)?;
    if sample.offsets.is_some() {
        weights = weights.with_offsets(offsets)?;
    }
    if sample.factors.is_some() { weights.with_block_factors(factors) } else { Ok(weights) }
}
