//! Which steps a layer takes for how many tokens.

use super::{Choices, Moe};
use crate::api::{Device, Steps, View};
use crate::base::Result;
use crate::spec::task::LocalExperts;
use crate::spec::{Operation, Problem};

/// About what the steps take that unsorted slots do without.
const SORTING_NS: f64 = 8000.0;
/// Beyond this, products of one row waste more than their weights' bytes show.
const MOST_UNSORTED: usize = 8;
/// A sequence has kernels for its most tokens, and for each such fraction of those in turn.
const TIER: usize = 4;

impl Moe<'_> {
    /// Its steps for just these tokens.
    pub(super) fn describe(&self, steps: &mut Steps<'_>) -> Result<()> {
        self.check()?;
        self.push_steps(steps, self.x.shape().rows.max(1) > self.most_unsorted(steps.device))
    }

    /// Its steps for a sequence that may also run fewer.
    pub(super) fn describe_up_to(&self, steps: &mut Steps<'_>) -> Result<()> {
        self.check()?;
        let (device, tokens) = (steps.device, self.x.shape().rows);
        steps.fork(
            tokens,
            TIER,
            || self.most_unsorted(device),
            |steps, are_few, tokens| self.first_tokens(tokens)?.push_steps(steps, !are_few),
        )
    }

    /// The most tokens for which reading some experts twice is likely to take less time than sorting.
    fn most_unsorted(&self, device: &Device) -> usize {
        let plain = Problem::new(Operation::Gemm, self.x.data_type(), [[1; 3]]).signature();
        if self.top() == 0 || !device.backend().kernels_for(plain).iter().any(|kernel| kernel.takes_picks) {
            return 0;
        }
        let LocalExperts { count, total, .. } = self.experts.ids();
        let chance = (self.top() as f64 / total as f64).min(1.0);
        let repeats = |tokens: usize| {
            count as f64 * (tokens as f64 * chance - 1.0 + (1.0 - chance).powi(tokens as i32))
        };
        let affordable = SORTING_NS * device.info().memory_bytes_per_ns / self.experts.bytes_of_one();
        1 + (2..=MOST_UNSORTED).take_while(|&tokens| repeats(tokens) <= affordable).count()
    }

    fn first_tokens(&self, count: usize) -> Result<Self> {
        let cut = |view| View::rows(view, ..count);
        let choices = match self.choices {
            Choices::Given { ids, weights } => Choices::Given { ids: cut(ids)?, weights: cut(weights)? },
            routed => routed,
        };
        Ok(Self {
            x: cut(self.x)?,
            y: cut(self.y)?,
            addend: self.addend.map(cut).transpose()?,
            choices,
            ..*self
        })
    }
}
