//! Saving a problem's inputs as files that `warpweft run` replays.

use std::path::Path;

use super::point::Point;
use crate::api::{Device, Gemm, View};
use crate::base::Result;
use crate::cli::{AtomicFile, SavedTensor, SoftmaxMode, save_tensors};
use crate::spec::Operation;

/// Writes the files, and returns the command that replays each.
pub(super) fn save(
    folder: &Path,
    point: &Point,
    device: &Device,
    groups: &[Gemm<'_>],
) -> Result<Vec<String>> {
    let signature = point.formats.signature;
    if matches!(signature.operation, Operation::W4A16 | Operation::Quantize | Operation::Narrow)
        || point.formats.is_scaled()
    {
        return Ok(vec![
            "not saved: scaled or narrow operands are not written; --seed makes them again".into(),
        ]);
    }
    let mut products = Vec::new();
    for gemm in groups {
        for batch in 0..gemm.d.shape().batch {
            let operands = [("a", Some(gemm.a)), ("b", Some(gemm.b.t())), ("c", gemm.addend())];
            let present = operands.into_iter().filter_map(|(name, view)| Some((name, view?)));
            let sliced = present.map(|(name, view)| Ok((name, view.batch(batch..=batch)?)));
            products.push(sliced.collect::<Result<Vec<_>>>()?);
        }
    }
    // Only a grouped file holds more than one product.
    let (operation, per_file) = match signature.operation {
        operation if operation.is_softmax() => ("softmax", 1),
        Operation::Int4 => ("w4a4", 1),
        _ => ("grouped", products.len()),
    };
    let mut scalars = match signature.operation {
        Operation::Int4 => String::new(),
        _ => format!(" --alpha={} --beta={} --D={}", point.alpha, point.beta, signature.d),
    };
    if let Some(mode) = SoftmaxMode::name_of(signature.operation) {
        scalars += &format!(" --mode={mode}{}", if point.variant.causal { " --causal" } else { "" });
    }
    let mut commands = Vec::new();
    for (part, products_of_file) in products.chunks(per_file).enumerate() {
        let mut tensors = Vec::new();
        for (group, operands) in products_of_file.iter().enumerate() {
            let suffix = if operation == "grouped" { format!(".{group}") } else { String::new() };
            for (name, view) in operands {
                tensors.push(tensor(format!("{name}{suffix}"), *view));
            }
        }
        let part = if products.len() > per_file { format!(".{part}") } else { String::new() };
        let path = folder.join(format!("{}_{}{part}.safetensors", point.name.snake_case(), point.number));
        save_tensors(AtomicFile::create(&path)?, tensors)?;
        let (path, backend) = (path.display(), device.info().backend);
        commands.push(format!(
            "replay with: warpweft run {operation} {path} d.safetensors --backend={backend}{scalars}"
        ));
    }
    Ok(commands)
}

fn tensor(name: String, view: View<'_>) -> SavedTensor<'_> {
    let shape = vec![view.shape().rows, view.shape().columns.div_ceil(view.data_type().packing())];
    SavedTensor { name, shape, view }
}
