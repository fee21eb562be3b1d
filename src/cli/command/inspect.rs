//! `warpweft inspect`: a model's linear layers, and whether each loads.

use std::path::PathBuf;

use anyhow::Result;
use indicatif::HumanBytes;

use crate::base::{ErrorKind, Shape, error};
use crate::checkpoint::{Layer, Model};
use crate::cli::{ConfigArgs, as_bad_input, print, progress_bar};

const HEADINGS: [&str; 5] = ["layer", "shape", "format", "bytes", "status"];

#[derive(clap::Args)]
pub struct Arguments {
    /// A model's folder, an index of shards, a safetensors file or a GGUF file
    path: PathBuf,

    #[command(flatten)]
    config: ConfigArgs,
}

pub fn main(Arguments { path, config }: &Arguments) -> Result<()> {
    let model = config.open(path).map_err(as_bad_input)?;
    let (count, progress) = (model.layer_names().len(), progress_bar(model.layer_names().len()));
    let (mut rows, mut bytes, mut refused) = (vec![HEADINGS.map(String::from)], 0, Vec::new());
    for name in model.layer_names() {
        progress.set_message(name.to_owned());
        // Only reading a layer shows all that can be wrong with it.
        let layer = model.layer(name);
        if let Err(error) = &layer
            && error.kind() == ErrorKind::OutOfMemory
        {
            return Err(error.clone().into());
        }
        let (row, size) = describe(&model, name, &layer);
        refused.extend(layer.is_err().then_some(rows.len()));
        rows.push(row);
        bytes += size;
        progress.inc(1);
    }
    drop(progress);
    if count == 0 {
        model.importer().map_err(as_bad_input)?;
        return Err(error!(InvalidArgument, "{} holds no linear layer", path.display()).into());
    }

    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let [of_name, of_shape, of_format, of_size] = std::array::from_fn(width);
    for [name, shape, format, size, status] in &rows {
        print(format_args!(
            "{name:of_name$}  {shape:of_shape$}  {format:of_format$}  {size:>of_size$}  {status}"
        ))?;
    }
    print(format_args!(
        "\n{} of {count} layers load; they take {} in the files",
        count - refused.len(),
        HumanBytes(bytes)
    ))?;
    let Some(&first) = refused.first() else { return Ok(()) };
    let ([name, .., status], refused) = (&rows[first], refused.len());
    Err(error!(InvalidArgument, "{refused} of {count} layers cannot be loaded; {name} is {status}").into())
}

/// A layer's row, and its bytes. One that does not load shows the shape of its tensor of codes.
fn describe(model: &Model, name: &str, layer: &crate::base::Result<Layer>) -> ([String; 5], u64) {
    let storage = model.storage(name).unwrap_or_default();
    let (mut shape, mut format) = (storage.shape, storage.format);
    if let Ok(layer) = layer {
        let (Shape { batch, rows, columns }, weights) = (layer.shape(), layer.weights()[0].format());
        shape = [batch].into_iter().filter(|&experts| experts > 1).chain([rows, columns]).collect();
        // A type says it all, but a format has many widths and group sizes.
        if !storage.is_a_type {
            let groups = weights.group_size().map(|size| format!("/{size}")).unwrap_or_default();
            format = format!("{format} {}{groups}", weights.codes());
        }
    }
    let shape = Vec::from_iter(shape.iter().map(usize::to_string)).join("x");
    let status = layer.as_ref().map_or_else(|error| format!("refused: {error}"), |_| "loads".into());
    // Names come from the file, and must not steer the terminal.
    let cells = [name.into(), shape, format, storage.bytes.to_string(), status];
    (cells.map(|cell| cell.replace(char::is_control, "\u{FFFD}")), storage.bytes)
}
