//! Codes that lie row by row, with scales for the tensor, each output or each block: fp8, fp4 and int8.

use super::{Source, per_group};
use crate::api::QuantizedWeights;
use crate::base::{Result, ensure};
use crate::checkpoint::scheme::spell_size;
use crate::checkpoint::tensor::{BYTES, E4M3, SIGNED_BYTES};
use crate::checkpoint::{Importer, StoredTensor};
use crate::spec::Codes;

const MX_GROUP: usize = 32;
const NVFP4_GROUP: usize = 16;

/// The part that holds NVFP4's scale for the whole tensor, and what it does to the weights.
#[derive(Clone, Copy)]
pub(super) enum Global {
    None,
    Multiplies(&'static str),
    Divides(&'static str),
}

pub(super) fn fp8(source: &Source<'_, '_>) -> Result<QuantizedWeights> {
    let (parts, codes) = (source.parts, source.parts.required("weight")?.of(E4M3)?);
    parts.excuse_rounding();
    // Despite its name, it multiplies the codes.
    let scales =
        parts.required("weight_scale_inv").or_else(|error| parts.optional("weight_scale").ok_or(error))?;
    scaled(source, codes, scales, Global::None)
}

pub(super) fn modelopt(source: &Source<'_, '_>) -> Result<QuantizedWeights> {
    let parts = source.parts;
    parts.excuse_rounding();
    scaled(
        source,
        parts.required("weight")?,
        parts.required("weight_scale")?,
        Global::Multiplies("weight_scale_2"),
    )
}

pub(super) fn mxfp4(source: &Source<'_, '_>) -> Result<QuantizedWeights> {
    const LAYOUT: &str = "[N, K/32, 16]";
    let blocks = source.parts.required("blocks")?.of(BYTES)?;
    let [n, groups, _] = blocks.extents(LAYOUT)?;
    blocks.shaped(LAYOUT, &[n, groups, MX_GROUP / 2])?;
    let rows = StoredTensor { shape: vec![n, groups * MX_GROUP / 2], ..blocks.clone() };
    scaled(source, &rows, source.parts.required("scales")?, Global::None)
}

/// The type of `codes` says what they are. A U8 holds two e2m1.
pub(super) fn scaled(
    source: &Source<'_, '_>,
    codes: &StoredTensor<'_>,
    scales: &StoredTensor<'_>,
    global: Global,
) -> Result<QuantizedWeights> {
    let [n, columns] = codes.of(&[E4M3, BYTES, SIGNED_BYTES].concat())?.extents("[N, K]")?;
    let (kind, k) = match codes.data_type() {
        "U8" => (Codes::E2M1, 2 * columns),
        "I8" => (Codes::Int8, columns),
        _ => (Codes::E4M3, columns),
    };
    // Narrower integers may be stored unpacked.
    let bits = source.scheme.bits.filter(|_| kind == Codes::Int8).unwrap_or(kind.bits());
    source.expect_codes(bits, kind != Codes::Int8, codes)?;
    source.expect_inputs(k, codes)?;

    let has_exponents =
        scales.of(&["F16", "BF16", "F32", "F8_E4M3", "F8_E8M0", "U8"])?.is_of(&["F8_E8M0", "U8"]);
    let is_nvfp4 = kind == Codes::E2M1 && !has_exponents;
    let usual = match kind {
        Codes::E2M1 if is_nvfp4 => NVFP4_GROUP,
        Codes::E2M1 => MX_GROUP,
        _ => Importer::PER_CHANNEL,
    };
    let size = source.scheme.group_size.unwrap_or(usual);
    let is_mistyped = kind == Codes::E2M1 && has_exponents && size != MX_GROUP;
    ensure!(!is_mistyped, Type, "{scales} must be F8_E4M3 for groups of {}", spell_size(size));
    let values = scales_of_rows(scales, [n, k], [source.scheme.block_rows.unwrap_or(1), size])?;

    // Row factors are never rounded, so a row's only scale becomes one.
    let (values, mut factors) = if values.len() == n { (vec![1.0; n], Some(values)) } else { (values, None) };
    if let (true, Global::Multiplies(part) | Global::Divides(part)) = (is_nvfp4, global) {
        let tensor = source.parts.required(part)?;
        ensure!(tensor.is_scalar(), Shape, "{tensor} must be one number");
        let value = tensor.to_f32()?[0];
        let factor = if matches!(global, Global::Divides(_)) { value.recip() } else { value };
        factors.get_or_insert_with(|| vec![1.0; n]).iter_mut().for_each(|own| *own *= factor);
    }
    let stored = codes.decode(|[code]| if kind == Codes::Int8 { code ^ 0x80 } else { code })?;
    let weights = QuantizedWeights::from_codes(kind, stored, values, [n, k], size);
    factors
        .into_iter()
        .try_fold(weights.map_err(|error| error.within(codes))?, QuantizedWeights::with_row_factors)
}

/// `[N, G]`, from a scale for each block of `rows` outputs and `size` inputs.
fn scales_of_rows(
    scales: &StoredTensor<'_>,
    [n, k]: [usize; 2],
    [rows, size]: [usize; 2],
) -> Result<Vec<f32>> {
    let groups = k.div_ceil(size);
    let rows = if scales.is_scalar() && groups == 1 { n } else { rows };
    let grid = [n.div_ceil(rows), groups];
    let is_flat = groups == 1 && (scales.shape() == [grid[0]] || scales.is_scalar() && grid[0] == 1);
    ensure!(
        // ModelOpt keeps the axes along which it reduced each block.
        is_flat || scales.shape() == grid || scales.shape() == [grid[0], 1, groups, 1],
        Shape,
        "{scales} must be {grid:?}, for weights of [{n}, {k}] in blocks of [{rows}, {}]",
        spell_size(size)
    );
    let values = scales.floats()?;
    Ok(if rows == 1 {
        values
    } else {
        per_group([n, groups], |output, group| values[output / rows * groups + group])
    })
}
