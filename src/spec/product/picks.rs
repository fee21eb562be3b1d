//! A batch of products whose weights are named by ids on the device.

use crate::spec::Role;
use crate::spec::task::LocalExperts;

/// Each product of the batch is a *slot* of [`Role::Ids`] `[T, top]`, and multiplies by the matrix of B that its id
/// names. So a few tokens go through their experts with no sorting.
///
/// A slot that names no local expert leaves anything in its matrix of D.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Picks {
    pub top: usize,
    /// The slots that share a matrix of A: a token's, or just one.
    pub sharers: usize,
    pub experts: LocalExperts,
}

impl Picks {
    /// Whether an operand has a matrix for each expert.
    pub fn follows_b(role: Role) -> bool {
        matches!(role, Role::B | Role::BScales | Role::WeightScales | Role::WeightOrder | Role::Bias)
    }

    /// The matrices that an operand has, in a batch of so many slots.
    pub fn matrices_of(self, role: Role, slots: usize) -> usize {
        match role {
            _ if Self::follows_b(role) => self.experts.count,
            Role::A | Role::AScales => slots / self.sharers.max(1),
            _ => slots,
        }
    }

    /// As the GPUs read them. Without picks, they read zeros.
    #[cfg(any(feature = "cuda", feature = "wgpu"))]
    pub fn words(self) -> [u32; 4] {
        [self.top, self.sharers, self.experts.first, self.experts.count].map(|word| word as u32)
    }
}
