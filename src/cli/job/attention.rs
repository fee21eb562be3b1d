//! The job of `run attention`.

use std::path::Path;

use super::JobKind;
use super::named::Named;
use crate::api::{Attention, Device, Lengths, Matrix};
use crate::base::{DataType, Result, ensure};
use crate::cli::{SavedTensor, Tensor, TensorFile, finite};

/// Every tensor that the input may hold, with its number of axes.
const TENSORS: [(&str, usize); 6] =
    [("q", 4), ("k", 4), ("v", 4), ("lengths", 1), ("pages", 2), ("sinks", 1)];

/// The flags that shape the logits, beside `--causal`.
#[derive(Clone, Copy, Debug, Default, PartialEq, clap::Args)]
#[command(next_help_heading = "Logits, for attention")]
pub struct LogitArgs {
    /// Scales the products of queries and keys [default: 1/sqrt(D)]
    #[arg(long, value_name = "X", allow_hyphen_values = true, value_parser = finite)]
    scale: Option<f32>,

    /// Turns a scaled logit s into C tanh(s / C)
    #[arg(long, value_name = "C", allow_hyphen_values = true, value_parser = finite)]
    softcap: Option<f32>,

    /// As --causal, and each query sees only its last W keys
    #[arg(long, value_name = "W")]
    window: Option<usize>,
}

/// The input's tensors, or what they become on a device.
pub struct AttentionJob<T = Tensor> {
    /// `q`, `k` and `v`, each with its number of heads.
    tensors: [(T, usize); 3],
    lengths: Option<T>,
    pages: Option<T>,
    sinks: Option<T>,
}

/// `d` and `lse`.
pub struct Attended(Matrix, Matrix);

impl AttentionJob {
    /// Checks the tensors' names and axes. Attention itself checks them against each other.
    pub fn read(path: &Path) -> Result<Self> {
        Self::of(&TensorFile::open(path)?).map_err(|error| error.within(path.display()))
    }

    fn of(file: &TensorFile) -> Result<Self> {
        let named = Named::new(file, JobKind::Attention, &TENSORS)?;
        let [q, k, v] = ["q", "k", "v"].map(|name| {
            let tensor = named.needed(name)?;
            let heads = tensor.shape()[1];
            ensure!(heads > 0, Shape, "{tensor} has no heads");
            Ok((tensor, heads))
        });
        let [lengths, pages, sinks] = ["lengths", "pages", "sinks"].map(|name| named.optional(name));
        Ok(Self { tensors: [q?, k?, v?], lengths, pages, sinks })
    }

    pub fn upload(&self, device: &Device) -> Result<AttentionJob<Matrix>> {
        let [q, k, v] = self
            .tensors
            .each_ref()
            .map(|(tensor, heads)| tensor.stacked().upload(device).map(|it| (it, *heads)));
        let indices =
            |list: &Option<Tensor>| list.as_ref().map(|list| list.upload_indices(device)).transpose();
        Ok(AttentionJob {
            tensors: [q?, k?, v?],
            lengths: indices(&self.lengths)?,
            pages: indices(&self.pages)?,
            sinks: self.sinks.as_ref().map(|sinks| sinks.upload(device)).transpose()?,
        })
    }
}

impl AttentionJob<Matrix> {
    /// Queues it. Its output has the queries' type, unless another is given.
    pub fn run(
        &self,
        device: &Device,
        flags: LogitArgs,
        is_causal: bool,
        output: Option<DataType>,
    ) -> Result<Attended> {
        let [q, k, v] = self.tensors.each_ref().map(|(matrix, heads)| matrix.view().stacked_heads(*heads));
        let (q, k, v) = (q?, k?, v?);
        let [sequences, heads, tokens, _] = q.shape();
        let mut d = device.zeros(output.unwrap_or(q.data_type()), self.tensors[0].0.shape())?;
        let mut lse = device.zeros(DataType::F32, [sequences, heads, tokens])?;
        let lengths =
            self.pages.iter().fold(self.lengths.iter().fold(Lengths::new(), Lengths::keys), Lengths::pages);
        let mut attention =
            Attention::new(q, k, v, d.view_mut().stacked_heads(heads)?).lengths(lengths).logsumexp(&mut lse);
        attention = self.sinks.iter().fold(attention, Attention::sinks);
        attention = flags.scale.into_iter().fold(attention, Attention::scale);
        attention = flags.softcap.into_iter().fold(attention, Attention::softcap);
        attention = flags.window.into_iter().fold(attention, Attention::window);
        device.run_step(if is_causal { attention.causal() } else { attention })?;
        Ok(Attended(d, lse))
    }
}

impl Attended {
    pub fn tensors(&self) -> Vec<SavedTensor<'_>> {
        let Self(d, lse) = self;
        let rows = [lse.shape().batch, lse.shape().rows, lse.shape().columns];
        vec![
            SavedTensor {
                name: "d".into(),
                shape: [&rows[..], &[d.shape().columns]].concat(),
                view: d.view(),
            },
            SavedTensor { name: "lse".into(), shape: rows.into(), view: lse.view() },
        ]
    }
}
