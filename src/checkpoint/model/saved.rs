//! warpweft's own files of layers. `docs/quantization.md` describes them, and every release must read them.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use bytemuck::cast_slice;
use safetensors::Dtype;
use safetensors::tensor::TensorInfo;
use serde::{Deserialize, Serialize};

use super::Layer;
use super::names::{dotted, plain};
use crate::api::{QuantizedWeights, ZeroValues};
use crate::base::{Result, ensure, error};
use crate::checkpoint::files::safetensors::encode_header;
use crate::checkpoint::files::{Files, folder_of};
use crate::checkpoint::formats::Parts;
use crate::checkpoint::tensor::BYTES;
use crate::checkpoint::{Importer, StoredTensor};
use crate::spec::Codes;

/// The key of the file's metadata that holds its [`Contents`].
pub(super) const KEY: &str = "warpweft";
const VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Contents {
    version: u64,
    layers: BTreeMap<String, Description>,
}

/// What a layer's tensors do not show.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Description {
    codes: String,
    inputs: usize,
    /// Of each expert. None is a whole row.
    group_sizes: Vec<Option<u64>>,
    block_rows: usize,
}

/// The saved layers of all files.
pub(super) fn list(files: &Files) -> Result<BTreeMap<String, Description>> {
    let damaged =
        |cause: serde_json::Error| error!(InvalidArgument, "its list of saved layers is damaged: {cause}");
    let mut layers = BTreeMap::new();
    for (_, text) in files.notes.iter().filter(|(key, _)| key == KEY) {
        let contents: serde_json::Value = serde_json::from_str(text).map_err(damaged)?;
        let version = &contents["version"];
        ensure!(
            *version == VERSION,
            Unsupported,
            "its layers were saved in format {version}, and this release reads {VERSION}"
        );
        layers.extend(Contents::deserialize(contents).map_err(damaged)?.layers);
    }
    Ok(layers)
}

pub(super) fn read(files: &Files, name: &str, description: &Description) -> Result<Layer> {
    let kind = Codes::all().find(|kind| kind.to_string() == description.codes);
    let kind = kind.ok_or_else(|| error!(Unsupported, "{} codes are not supported", description.codes))?;
    let experts = description.group_sizes.iter().enumerate().map(|(expert, size)| {
        let prefix = format!("{}{expert}.", dotted(name));
        let tensors = files.names_under(&prefix).map(|full| Ok((&full[prefix.len()..], files.tensor(full)?)));
        let parts = Parts::new(&prefix, tensors.collect::<Result<Vec<_>>>()?);
        let size = size.and_then(|size| usize::try_from(size).ok()).unwrap_or(Importer::PER_CHANNEL);
        let weights = read_weights(&parts, kind, description.inputs, size)?;
        parts.expect_all_read(KEY).map(|()| weights)
    });
    let mut layer = Layer::new(experts.collect::<Result<_>>()?)?;
    layer.block_rows = description.block_rows.max(1);
    match format!("{}bias", dotted(name)) {
        bias if files.contains(&bias) => layer.with_bias(files.tensor(&bias)?.to_f32()?),
        _ => Ok(layer),
    }
}

fn read_weights(parts: &Parts<'_>, kind: Codes, k: usize, group_size: usize) -> Result<QuantizedWeights> {
    let codes = parts.required("codes")?.of(BYTES)?;
    let ([n, _], scales) = (codes.extents("[N, bytes]")?, parts.required("scales")?.to_f32()?);
    let mut weights = QuantizedWeights::from_codes(kind, codes.to_vec()?, scales, [n, k], group_size)?;
    let floats = |part| parts.optional(part).map(StoredTensor::to_f32).transpose();
    if let Some(points) = parts.optional("zero_points") {
        weights = weights.with_zero_points(points.of(BYTES)?.to_vec()?)?;
    } else if let Some(offsets) = floats("offsets")? {
        weights = weights.with_offsets(offsets)?;
    }
    if let Some(groups) = parts.optional("groups") {
        weights = weights.with_groups(groups.of(&["U32"])?.decode(u32::from_le_bytes)?)?;
    }
    if let Some(factors) = floats("block_factors")? {
        weights = weights.with_block_factors(factors.as_chunks().0.to_vec())?;
    }
    floats("row_factors")?.into_iter().try_fold(weights, QuantizedWeights::with_row_factors)
}

/// A tensor's name, type, shape and bytes.
type Entry<'a> = (String, Dtype, Vec<usize>, &'a [u8]);

fn entries<'w>(prefix: &str, weights: &'w QuantizedWeights) -> impl Iterator<Item = Entry<'w>> {
    let QuantizedWeights { n, k, codes, scales, zeros, group_of_input, row_factors, block_factors, .. } =
        weights;
    let entry = |part, dtype, shape: &[usize], bytes: &'w [u8]| {
        (format!("{prefix}{part}"), dtype, shape.to_vec(), bytes)
    };
    let per_group = [*n, weights.groups()];
    let all = [
        Some(entry("codes", Dtype::U8, &[*n, codes.len() / n], codes)),
        Some(entry("scales", Dtype::F32, &per_group, cast_slice(scales))),
        match zeros {
            ZeroValues::Symmetric => None,
            ZeroValues::Points(points) => Some(entry("zero_points", Dtype::U8, &per_group, points)),
            ZeroValues::Offsets(offsets) => {
                Some(entry("offsets", Dtype::F32, &per_group, cast_slice(offsets)))
            }
        },
        group_of_input.as_ref().map(|groups| entry("groups", Dtype::U32, &[*k], cast_slice(groups))),
        row_factors.as_ref().map(|factors| entry("row_factors", Dtype::F32, &[*n], cast_slice(factors))),
        block_factors
            .as_ref()
            .map(|all| entry("block_factors", Dtype::F32, &[*n, weights.blocks(), 2], cast_slice(all))),
    ];
    all.into_iter().flatten()
}

pub(super) fn write(path: &Path, layers: &[(&str, &Layer)]) -> Result<()> {
    let (mut contents, mut tensors) =
        (Contents { version: VERSION, layers: BTreeMap::new() }, Vec::<Entry<'_>>::new());
    for &(name, layer) in layers {
        let (name, shape, experts) = (plain(name), layer.shape(), layer.weights());
        ensure!(!shape.is_empty(), Shape, "layer '{name}' is empty");
        let size = |weights: &QuantizedWeights| {
            (weights.group_size != Importer::PER_CHANNEL).then_some(weights.group_size as u64)
        };
        let description = Description {
            codes: experts[0].kind.to_string(),
            inputs: shape.columns,
            group_sizes: experts.iter().map(size).collect(),
            block_rows: layer.block_rows,
        };
        let is_new = contents.layers.insert(name.into(), description).is_none();
        ensure!(is_new, InvalidArgument, "two layers are named '{name}'");
        let prefix = dotted(name);
        for (expert, weights) in experts.iter().enumerate() {
            tensors.extend(entries(&format!("{prefix}{expert}."), weights));
        }
        let bias = layer.bias().map(cast_slice);
        tensors.extend(
            bias.map(|bias| (format!("{prefix}bias"), Dtype::F32, vec![shape.batch, shape.rows], bias)),
        );
    }
    for name in contents.layers.keys() {
        let mut outer =
            name.match_indices('.').map(|(at, _)| &name[..at]).chain((!name.is_empty()).then_some(""));
        if let Some(outer) = outer.find(|outer| contents.layers.contains_key(*outer)) {
            return Err(error!(
                InvalidArgument,
                "the name of layer '{name}' lies within that of layer '{outer}'"
            ));
        }
    }
    // With the bytes last, every tensor is aligned.
    tensors.sort_by_key(|(_, dtype, ..)| *dtype == Dtype::U8);
    let places = tensors.iter().scan(0, |end, (name, dtype, shape, bytes)| {
        let start = std::mem::replace(end, *end + bytes.len());
        Some((name.clone(), TensorInfo { dtype: *dtype, shape: shape.clone(), data_offsets: (start, *end) }))
    });
    let list =
        serde_json::to_string(&contents).map_err(|cause| error!(Io, "cannot encode the layers: {cause}"))?;
    let header = encode_header(places.collect(), Some((KEY.into(), list)))?;
    let pieces = [&header[..]].into_iter().chain(tensors.iter().map(|(.., bytes)| *bytes));
    replace(path, pieces).map_err(|cause| error!(Io, "cannot write {}: {cause}", path.display()))
}

/// Writes beside the file and then renames, since an open model may have the old one mapped.
fn replace<'a>(path: &Path, mut pieces: impl Iterator<Item = &'a [u8]>) -> io::Result<()> {
    // `create_new` gives the permissions of any new file, where a temporary one would be private.
    let draft = tempfile::Builder::new().make_in(folder_of(path), |draft| File::create_new(draft))?;
    let mut writer = BufWriter::new(draft.as_file());
    pieces.try_for_each(|piece| writer.write_all(piece))?;
    writer.into_inner()?.sync_all()?;
    Ok(draft.persist(path).map(drop)?)
}
