//! Grouped-query attention over a cache of keys and values on the device.
//!
//! Every matrix here has a row for each token, with its heads side by side. A head is a strided view,
//! so nothing is transposed, and no head of keys is repeated for the queries that share it.

use std::iter::zip;

use anyhow::Result;
use warpweft::{DataType, Device, Gemm, Matrix};

use crate::checkpoint::Checkpoint;
use crate::config::Config;
use crate::host;

/// Rows that start on 16 bytes get the fastest kernels.
const ALIGNED_ELEMENTS: usize = 16 / size_of::<warpweft::bf16>();

/// One layer's keys and values.
pub struct KeyValues {
    keys: Matrix,
    values: Matrix,
}

impl KeyValues {
    pub fn new(device: &Device, config: Config, capacity: usize) -> Result<Self> {
        let empty = || device.zeros(DataType::BF16, [capacity, config.key_value_size()]);
        Ok(Self { keys: empty()?, values: empty()? })
    }
}

pub struct Attention {
    config: Config,
    query: Matrix,
    key: Matrix,
    value: Matrix,
    output: Matrix,
}

impl Attention {
    pub fn load(device: &Device, checkpoint: &Checkpoint, config: Config, layer: usize) -> Result<Self> {
        let projection = |name: &str, outputs: usize| {
            let name = format!("model.layers.{layer}.self_attn.{name}.weight");
            checkpoint.matrix(device, &name, &[outputs, config.hidden_size])
        };
        Ok(Self {
            config,
            query: projection("q_proj", config.hidden_size)?,
            key: projection("k_proj", config.key_value_size())?,
            value: projection("v_proj", config.key_value_size())?,
            output: projection("o_proj", config.hidden_size)?,
        })
    }

    /// Attends from the rows of `x`, which follow the `past` tokens in the cache and join them there.
    pub fn forward(
        &self,
        device: &Device,
        x: &[f32],
        cache: &mut KeyValues,
        past: usize,
    ) -> Result<Vec<f32>> {
        let x = host::upload(device, x, self.config.hidden_size)?;
        let queries = self.project(device, &x, cache, past)?;
        let mixed = self.attend(device, &queries, cache, past)?;
        let mut y = device.zeros(DataType::F32, x.shape())?;
        device.run(Gemm::new(&mixed, self.output.t(), &mut y))?;
        Ok(y.read()?)
    }

    /// Appends the keys and values of `x` to the cache, and returns its queries.
    fn project(&self, device: &Device, x: &Matrix, cache: &mut KeyValues, past: usize) -> Result<Matrix> {
        let tokens = x.shape().rows;
        let new_rows = past..past + tokens;
        // Values need no rotation, so the product writes them straight into the cache.
        device.run(Gemm::new(x, self.value.t(), cache.values.view_mut().rows(new_rows.clone())?))?;

        let mut queries = device.zeros(DataType::F32, [tokens, self.config.hidden_size])?;
        let mut keys = device.zeros(DataType::F32, [tokens, self.config.key_value_size()])?;
        device.run([Gemm::new(x, self.query.t(), &mut queries), Gemm::new(x, self.key.t(), &mut keys)])?;
        let rotated = |matrix: &Matrix| {
            let mut rows = matrix.read()?;
            host::rotate(&mut rows, matrix.shape().columns, past, self.config);
            anyhow::Ok(rows)
        };
        cache.keys.view_mut().rows(new_rows)?.write(&host::round(&rotated(&keys)?))?;
        host::upload(device, &rotated(&queries)?, self.config.hidden_size)
    }

    /// `softmax(Q K^T) V` for every head.
    fn attend(&self, device: &Device, queries: &Matrix, cache: &KeyValues, past: usize) -> Result<Matrix> {
        let Config { num_attention_heads: heads, num_key_value_heads: shared_heads, .. } = self.config;
        let (tokens, sharers) = (queries.shape().rows, heads / shared_heads);
        let length = past + tokens;
        let mut scores =
            device.zeros(DataType::BF16, [heads, tokens, length.next_multiple_of(ALIGNED_ELEMENTS)])?;
        let mut mixed = device.zeros(DataType::BF16, queries.shape())?;

        // Each launch has a group for each head of keys, whose batch is the heads of queries that share it.
        let inputs = zip(
            queries.view().split_heads(heads)?.batch_chunks(sharers)?,
            cache.keys.view().rows(..length)?.split_heads(shared_heads)?.batch_chunks(1)?,
        );
        let outputs = scores.view_mut().columns(..length)?.batch_chunks(sharers)?;
        device.run(Vec::from_iter(zip(inputs, outputs).map(|((queries, keys), scores)| {
            Gemm::new(queries, keys.t(), scores).alpha(self.config.attention_multiplier).softmax().causal()
        })))?;

        let inputs = zip(
            scores.view().columns(..length)?.batch_chunks(sharers)?,
            cache.values.view().rows(..length)?.split_heads(shared_heads)?.batch_chunks(1)?,
        );
        let outputs = mixed.view_mut().split_heads(heads)?.batch_chunks(sharers)?;
        device.run(Vec::from_iter(
            zip(inputs, outputs).map(|((scores, values), mixed)| Gemm::new(scores, values, mixed)),
        ))?;
        Ok(mixed)
    }
}
