//! The element-wise steps, which run on the host in f32. Activations are row-major, a row to a token.

use anyhow::Result;
use warpweft::{Device, Matrix, bf16};

use crate::checkpoint::Checkpoint;
use crate::config::Config;

pub fn round(values: &[f32]) -> Vec<bf16> {
    values.iter().copied().map(bf16::from_f32).collect()
}

/// Rounds rows of `width` values to bf16, and copies them to the device.
pub fn upload(device: &Device, rows: &[f32], width: usize) -> Result<Matrix> {
    Ok(device.upload(&round(rows), [rows.len() / width, width])?)
}

pub struct RmsNorm {
    weights: Vec<f32>,
    epsilon: f32,
}

impl RmsNorm {
    pub fn load(checkpoint: &Checkpoint, config: Config, name: &str) -> Result<Self> {
        let weights = checkpoint.tensor(&format!("{name}.weight"), &[config.hidden_size])?.values();
        Ok(Self { weights, epsilon: config.rms_norm_eps })
    }

    pub fn apply(&self, rows: &[f32]) -> Vec<f32> {
        let mut normed = Vec::with_capacity(rows.len());
        for row in rows.chunks_exact(self.weights.len()) {
            let mean_square = row.iter().map(|x| x * x).sum::<f32>() / row.len() as f32;
            let scale = (mean_square + self.epsilon).sqrt().recip();
            normed.extend(row.iter().zip(&self.weights).map(|(x, weight)| x * scale * weight));
        }
        normed
    }
}

/// Rotary position embedding: turns element i of each head's first half with element i of its second.
pub fn rotate(rows: &mut [f32], width: usize, first_position: usize, config: Config) {
    let half = config.head_size() / 2;
    for (position, row) in (first_position..).zip(rows.chunks_exact_mut(width)) {
        for i in 0..half {
            let angle = position as f64 * config.rope_theta.powf(-(i as f64) / half as f64);
            let (sin, cos) = (angle.sin() as f32, angle.cos() as f32);
            for head in row.chunks_exact_mut(2 * half) {
                let (x, y) = (head[i], head[half + i]);
                (head[i], head[half + i]) = (x * cos - y * sin, y * cos + x * sin);
            }
        }
    }
}

pub fn add_scaled(sums: &mut [f32], scale: f32, terms: &[f32]) {
    sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += scale * term);
}

/// The place of the largest value. The earlier place wins a tie.
pub fn largest(values: &[f32]) -> usize {
    (0..values.len()).min_by(|&a, &b| values[b].total_cmp(&values[a])).unwrap_or(0)
}
