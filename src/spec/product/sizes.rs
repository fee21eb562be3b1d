//! The ways that a launch learns the sizes of its groups.

use std::fmt;

use crate::base::Shape;
use crate::spec::{Extents, Signature};

/// Where the sizes of the groups come from.
///
/// With any but [`Sizes::Host`], a problem has one entry `[groups, m, n, k]` that gives the
/// operands' capacity, and the live sizes are i32 in device memory that the host never reads. If
/// one of them is out of range, the run writes nothing, and it or the next read or
/// [synchronisation](crate::Device::synchronize) returns an error. An empty product reads no sizes.
///
/// Threads that share a device share such errors, and each hears of one once. It reaches the first thread
/// that waits, every thread that has queued a run with sizes on the device since it last waited, and every
/// thread that reads the run's output or anything computed from it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Sizes {
    /// The shapes of each group's operands.
    #[default]
    Host,
    /// See [`Gemm::ragged_rows`](crate::Gemm::ragged_rows). `m` is the rows of all groups together.
    RaggedRows,
    /// See [`Gemm::masked_rows`](crate::Gemm::masked_rows).
    MaskedRows,
    /// See [`Gemm::ragged_k`](crate::Gemm::ragged_k). `k` is the depth of all groups together.
    RaggedK,
    /// See [`Gemm::live_shapes`](crate::Gemm::live_shapes).
    LiveShapes,
}

impl Sizes {
    /// Undoes `as u32`, which is how the GPU knows them.
    pub(crate) fn from_number(number: u32) -> Self {
        let on_device = [Self::RaggedRows, Self::MaskedRows, Self::RaggedK, Self::LiveShapes];
        on_device.into_iter().find(|&form| form as u32 == number).unwrap_or_default()
    }

    /// The shapes of A, B and D. An operand that the groups divide among them is one matrix.
    pub(crate) fn shapes(self, extents: Extents) -> [Shape; 3] {
        let [mut a, mut b, mut d] = extents.shapes();
        match self {
            Self::RaggedRows => (a.batch, d.batch) = (1, 1),
            Self::RaggedK => (a.batch, b.batch) = (1, 1),
            _ => {}
        }
        [a, b, d]
    }

    /// How many numbers each group has on the device.
    pub(crate) fn per_group(self) -> usize {
        match self {
            Self::Host => 0,
            Self::LiveShapes => 3,
            _ => 1,
        }
    }

    /// Whether a group may start in the middle of a contiguous line of A or B.
    pub(crate) fn cuts_lines(self, signature: &Signature) -> bool {
        let [a_is_k_major, b_is_k_major] = signature.k_major();
        match self {
            Self::RaggedRows => !a_is_k_major,
            Self::RaggedK => a_is_k_major || b_is_k_major,
            _ => false,
        }
    }

    /// Groups like those that a run within `capacity` is likely to have, for the cost model.
    ///
    /// They are uneven, so that a mean which happens to fit a tile flatters no kernel. Like ones
    /// form a batch, so that planning costs the same for any number of them.
    pub(crate) fn typical_groups(self, capacity: Extents) -> Vec<Extents> {
        const EIGHTHS: [usize; 4] = [3, 13, 6, 10];
        let Extents { batch: count, m, n, k } = capacity;
        let vary = |mean: usize, group: usize| match count {
            1 => mean,
            _ => (mean as u64 * EIGHTHS[group] as u64).div_ceil(8) as usize,
        };
        let group = |group| match self {
            Self::RaggedRows => [vary(m.div_ceil(count), group).min(m), n, k],
            Self::RaggedK => [m, n, vary(k.div_ceil(count), group).min(k)],
            _ => [vary(m.div_ceil(2), group), n, k],
        };
        let batch =
            |first: usize| Extents { batch: (count - first).div_ceil(EIGHTHS.len()), ..group(first).into() };
        (0..count.min(EIGHTHS.len())).map(batch).collect()
    }

    /// What a group's sizes must satisfy, for the error when they do not.
    pub(crate) fn rule(self) -> &'static str {
        match self {
            Self::RaggedRows => "ends must rise from 0 to at most the rows of A",
            Self::RaggedK => "ends must rise from 0 to at most the columns of A",
            Self::MaskedRows => "counts must lie between 0 and the rows of A",
            Self::Host | Self::LiveShapes => "m, n and k must lie between 0 and the operands' extents",
        }
    }
}

impl fmt::Display for Sizes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Host => "sizes on the host",
            Self::RaggedRows => "ragged rows",
            Self::MaskedRows => "masked rows",
            Self::RaggedK => "ragged K",
            Self::LiveShapes => "shapes on the device",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_few_typical_groups_stand_for_any_number() {
        for count in [0, 1, 3, 4, 7, 1 << 24] {
            let groups = Sizes::RaggedRows.typical_groups([count, 8 * count, 16, 16].into());
            assert!(groups.len() <= 4);
            assert_eq!(groups.iter().map(|group| group.batch).sum::<usize>(), count);
            if count % 4 == 0 {
                assert_eq!(groups.iter().map(|group| group.batch * group.m).sum::<usize>(), 8 * count);
            }
        }
    }
}
