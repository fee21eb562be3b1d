//! Layers that are stored as part of a stack, or as `[K, N]`.

use super::names::Gathered;
use super::settings::Architecture;
use crate::base::{Result, ensure, error, zeroed_vec};
use crate::checkpoint::StoredTensor;
use crate::checkpoint::files::Files;

/// The models whose Conv1D layers are stored `[K, N]`, and those layers.
const CONV1D_MODELS: [&str; 5] = ["gpt2", "openai-gpt", "imagegpt", "decision_transformer", "clvp"];
const CONV1D_LAYERS: [&str; 4] = ["c_attn.", "q_attn.", "c_fc.", "c_proj."];
/// The models whose experts are stored `[E, K, N]`.
const TRANSPOSED_EXPERTS: [&str; 7] =
    ["gpt_oss", "llama4", "llama4_text", "aria", "aria_text", "ergo", "openai_privacy_filter"];
/// Those that have been published both ways round.
const EITHER_WAY: [&str; 2] = ["qwen3_vl_moe", "qwen3_vl_moe_text"];

/// One expert's share of a tensor. What has no axis for the experts belongs to all of them.
pub(super) fn share<'m>(
    part: &str,
    tensor: &StoredTensor<'m>,
    expert: usize,
    count: usize,
) -> Result<StoredTensor<'m>> {
    if tensor.is_scalar() || part == "weight_shape" || part == "bias" && tensor.shape.len() == 1 {
        return Ok(tensor.clone());
    }
    let has_shares = tensor.shape[0] == count && tensor.bytes.len().is_multiple_of(count);
    ensure!(has_shares, Shape, "{tensor} must have a first axis of {count}, for the experts");
    let length = tensor.bytes.len() / count;
    let (name, bytes) = (format!("{}[{expert}]", tensor.name), &tensor.bytes[expert * length..][..length]);
    Ok(StoredTensor { name, shape: tensor.shape[1..].into(), bytes, ..tensor.clone() })
}

/// The bytes of a tensor's transpose, if it has two axes.
pub(super) fn transpose(tensor: &StoredTensor<'_>) -> Result<Option<Vec<u8>>> {
    fn copy<const WIDTH: usize>(source: &[u8], target: &mut [u8], [rows, columns]: [usize; 2]) {
        // A strip of rows stays in the cache while its columns are read.
        const STRIP: usize = 32;
        let (source, target) = (source.as_chunks::<WIDTH>().0, target.as_chunks_mut().0);
        for first in (0..rows).step_by(STRIP) {
            for column in 0..columns {
                (first..rows.min(first + STRIP))
                    .for_each(|row| target[column * rows + row] = source[row * columns + column]);
            }
        }
    }
    let (&[rows, columns], source @ [_, ..]) = (tensor.shape(), tensor.bytes()) else { return Ok(None) };
    let mut target = zeroed_vec(source.len())?;
    match source.len() / rows / columns {
        1 => copy::<1>(source, &mut target, [rows, columns]),
        2 => copy::<2>(source, &mut target, [rows, columns]),
        4 => copy::<4>(source, &mut target, [rows, columns]),
        _ => return Err(error!(Type, "{tensor} is stored transposed, which is not supported for its type")),
    }
    Ok(Some(target))
}

/// Whether a layer's last two axes are K and N. `inputs` is the K that the caller expects.
pub(super) fn is_transposed(
    layer: &Gathered<'_>,
    files: &Files,
    architecture: &Architecture,
    inputs: Option<usize>,
) -> Result<bool> {
    let (part, codes) = layer.codes();
    let (rows, columns) = match codes.shape[..] {
        _ if *part != "weight" => return Ok(false),
        [_, rows, columns] if layer.is_bare => (rows, columns),
        [_, _, _] => {
            return Ok(architecture.is_any_of(&TRANSPOSED_EXPERTS) && layer.prefix.contains("experts"));
        }
        _ => {
            let is_conv1d = CONV1D_LAYERS.iter().any(|name| layer.prefix.ends_with(name));
            return Ok(is_conv1d && architecture.is_any_of(&CONV1D_MODELS));
        }
    };
    // A U8 holds two inputs.
    let packing = if codes.data_type == "U8" { 2 } else { 1 };
    let (module, projection) = codes.name.rsplit_once('.').unwrap_or_default();
    if let Some(answer) = by_both_projections(files, module, packing) {
        return Ok(answer);
    }
    if architecture.is_any_of(&TRANSPOSED_EXPERTS) {
        return Ok(true);
    }
    if rows == columns && (architecture.model_types.is_empty() || architecture.is_any_of(&EITHER_WAY)) {
        return Err(error!(
            Shape,
            "{codes} may be [E, N, K] or [E, K, N], and no model_type in a config.json settles it"
        ));
    }
    let fits = |[n, k]: [usize; 2]| {
        let hidden = if projection.starts_with("down") { n } else { k.saturating_mul(packing) };
        inputs.is_none_or(|inputs| inputs == k.saturating_mul(packing))
            && layer.part("bias").is_none_or(|bias| bias.shape.last() == Some(&n))
            && (architecture.hidden_sizes.is_empty() || architecture.hidden_sizes.contains(&hidden))
    };
    Ok(!fits([rows, columns]) && fits([columns, rows]))
}

/// `[2I, H]` beside `[H, I]` can be read only one way round, even if one of the two is square.
fn by_both_projections(files: &Files, module: &str, packing: usize) -> Option<bool> {
    let matrix = |name| match *files.shape(&format!("{module}.{name}"))? {
        [_, rows, columns] => Some([rows, columns].map(|extent| extent as u128)),
        _ => None,
    };
    let ([a, b], [c, d], packing) = (matrix("gate_up_proj")?, matrix("down_proj")?, packing as u128);
    let agree = |[up_n, up_k]: [u128; 2], [down_n, down_k]: [u128; 2]| {
        up_k * packing == down_n && up_n == 2 * down_k * packing
    };
    [(false, agree([a, b], [c, d])), (true, agree([b, a], [d, c]))]
        .into_iter()
        .find_map(|(answer, holds)| holds.then_some(answer))
}
