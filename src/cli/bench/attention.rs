//! The attention suite: prompts and generated tokens, from a cache in one piece or in shuffled pages.

use std::fmt;

use serde::Deserialize;

use super::method::Work;
use super::task::TimedTask;
use crate::api::{Attention, Lengths, Matrix, Step};
use crate::base::{DataType, MAX_EXTENT, Result, Shape, ensure};
use crate::spec::task::{Attend, Described};
use crate::verify::Distribution;

/// One entry of the suite.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub(super) struct AttentionCase {
    batch: usize,
    heads: usize,
    kv_heads: usize,
    m: usize,
    n: usize,
    d: usize,
    causal: bool,
    /// The tokens of a page.
    page: Option<usize>,
}

impl AttentionCase {
    pub fn validate(self) -> Result<()> {
        let Self { batch, heads, kv_heads, m, n, d, page, .. } = self;
        ensure!(batch.min(m).min(n) > 0, InvalidArgument, "it has nothing to multiply");
        ensure!(page != Some(0), InvalidArgument, "a page must hold at least one token");
        Attend::new(DataType::F32, [heads, kv_heads], d).validate()?;
        let rows = batch.saturating_mul(heads).saturating_mul(m.max(n).max(page.unwrap_or(0)));
        ensure!(rows <= MAX_EXTENT, Overflow, "an extent is past {MAX_EXTENT}");
        Ok(())
    }

    /// Those of each sequence, if it has pages.
    fn pages(self) -> Option<usize> {
        self.page.map(|page| self.n.div_ceil(page))
    }
}

/// A case in one type.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct PosedAttention(pub AttentionCase, pub DataType);

impl PosedAttention {
    /// A causal mask hides half of a square, as the peers count it.
    pub fn work(self) -> Work {
        let AttentionCase { batch, heads, kv_heads, m, n, d, causal, .. } = self.0;
        let pairs =
            if causal { m.min(n) as f64 * (n as f64 - m.min(n) as f64 / 2.0) } else { m as f64 * n as f64 };
        let rows = 2 * batch as u128 * (heads as u128 * m as u128 + kv_heads as u128 * n as u128);
        Work { operations: (4 * batch * heads * d) as f64 * pairs, bytes: rows * self.1.bytes(d) as u128 }
    }
}

impl TimedTask for PosedAttention {
    /// The queries, keys, values and output, then any lengths and table of pages.
    fn matrices(self) -> Vec<(DataType, Shape)> {
        let AttentionCase { batch, heads, kv_heads, m, n, d, page, .. } = self.0;
        let (queries, keys) =
            ([batch * heads, m, d], [batch * self.0.pages().unwrap_or(1) * kv_heads, page.unwrap_or(n), d]);
        let lists = self
            .0
            .pages()
            .into_iter()
            .flat_map(|pages| [1, pages])
            .map(|width| (DataType::I32, [batch, width].into()));
        [queries, keys, keys, queries].map(|shape| (self.1, shape.into())).into_iter().chain(lists).collect()
    }

    fn generate(self) -> Vec<Option<Vec<u8>>> {
        let drawn = |(seed, (data_type, shape)): (u64, (_, Shape))| {
            Some(Distribution::NORMAL.draw(data_type, shape.elements(), seed))
        };
        let mut images = Vec::from_iter((0..3).zip(self.matrices()).map(drawn).chain([None]));
        if let Some(pages) = self.0.pages() {
            let mut table = Vec::from_iter(0..(self.0.batch * pages) as i32);
            fastrand::Rng::with_seed(0).shuffle(&mut table);
            let lists = [vec![self.0.n as i32; self.0.batch], table];
            images.extend(lists.map(|list| Some(list.into_iter().flat_map(i32::to_le_bytes).collect())));
        }
        images
    }

    fn step(self, matrices: &mut [Matrix]) -> Result<Step<'_>> {
        let AttentionCase { heads, kv_heads, causal, .. } = self.0;
        let [q, k, v, output, lists @ ..] = matrices else { unreachable!("they are those of `matrices`") };
        let [k, v] = [&*k, &*v].map(|tensor| tensor.view().stacked_heads(kv_heads));
        let mut attention =
            Attention::new(q.view().stacked_heads(heads)?, k?, v?, output.view_mut().stacked_heads(heads)?);
        if let [lengths, table] = &*lists {
            attention = attention.lengths(Lengths::new().keys(lengths).pages(table));
        }
        Ok(if causal { attention.causal() } else { attention }.into())
    }

    fn emptied(self) -> Self {
        Self(AttentionCase { batch: 0, ..self.0 }, self.1)
    }
}

impl fmt::Display for PosedAttention {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "attention_{}", self.1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_causal_mask_halves_a_square_and_leaves_the_keys_before_it() {
        let case =
            AttentionCase { batch: 2, heads: 6, kv_heads: 3, m: 10, n: 10, d: 8, causal: false, page: None };
        let work = |n, causal| PosedAttention(AttentionCase { n, causal, ..case }, DataType::BF16).work();
        assert_eq!(work(10, false), Work { operations: 384.0 * 100.0, bytes: 2 * 2 * (60 + 30) * 16 });
        assert_eq!([10, 30].map(|n| work(n, true).operations), [384.0 * 50.0, 384.0 * 250.0]);
    }
}
