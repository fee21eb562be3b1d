//! The kinds of product that are calibrated, and their random shapes.

use std::fmt;
use std::ops::RangeInclusive;

use clap::ValueEnum;
use fastrand::Rng;

use crate::base::DataType;
use crate::cli::bench::Precision;
use crate::spec::{Extents, Operation, Problem, Sizes, WeightFormat};
use crate::verify::{Distribution, Setup};

/// N and K are multiples of this, as a model's are.
const STEP: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Kind {
    /// A layer in bf16, which on CUDA stands for f16 too
    Linear,
    /// A small one at up to 32 rows
    SmallLinear,
    /// A layer in f16
    F16,
    /// Ragged rows in bf16
    Experts,
    /// Groups of unlike sizes in bf16
    Groups,
    /// A layer in bf16 whose K is odd
    Unaligned,
    /// A layer in f32
    F32,
    /// A layer of 4-bit integers in groups of 128
    W4a16,
    /// A large one at up to 64 rows, as when generating
    W4a16FewRows,
    /// Ragged rows by those
    W4a16Experts,
    /// A layer of GGUF's Q4_K
    #[value(name = "q4_k")]
    Q4K,
    /// The same at a few rows, alone or as the experts of one token
    #[value(name = "q4_k-few-rows")]
    Q4KFewRows,
    /// A layer of Q4_K with f16 activations
    #[value(name = "q4_k-f16")]
    Q4KBesideF16,
    /// Of Q4_0, with f16 activations
    #[value(name = "q4_0-f16")]
    Q4_0BesideF16,
    /// Of Q6_K
    #[value(name = "q6_k")]
    Q6K,
    /// The same at a few rows, alone or as the experts of one token
    #[value(name = "q6_k-few-rows")]
    Q6KFewRows,
    /// Of Q8_0
    #[value(name = "q8_0")]
    Q8_0,
    /// Of MXFP4 weights
    Mxfp4,
    /// s4 by s4
    W4a4,
    /// A layer in blockwise fp8
    Fp8,
    /// Ragged rows in that
    Fp8Experts,
    /// MXFP4 by MXFP4
    Mx,
    /// A softmax over a vocabulary or a corpus
    Softmax,
    /// One over attention's scores
    Scores,
    /// One over up to 512 experts
    Router,
    /// A logsumexp
    Logsumexp,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().expect("none is skipped").get_name())
    }
}

impl Kind {
    /// How many shapes it gets for each one of the rarest kind, which goes by how many ways there are to run it.
    pub fn share(self) -> usize {
        match self {
            Self::Linear => 18,
            Self::W4a16 => 8,
            Self::SmallLinear | Self::Experts | Self::Router | Self::F16 | Self::Q4_0BesideF16 => 6,
            Self::Groups | Self::W4a16FewRows | Self::Softmax | Self::Scores => 4,
            Self::W4a4 | Self::Fp8Experts | Self::Q4KFewRows | Self::Q6KFewRows => 3,
            Self::Unaligned | Self::F32 | Self::Logsumexp => 1,
            _ => 2,
        }
    }

    /// Only wgpu runs f16 in another way than bf16.
    pub fn is_usual_on(self, backend: &str) -> bool {
        backend == "wgpu" || !matches!(self, Self::F16 | Self::Q4KBesideF16 | Self::Q4_0BesideF16)
    }

    fn is_ragged(self) -> bool {
        matches!(self, Self::Experts | Self::W4a16Experts | Self::Fp8Experts)
    }

    /// Every size is log-uniform.
    pub fn draw(self, random: &mut Rng) -> Shape {
        let mut between = |range: RangeInclusive<usize>, step: usize| {
            let [low, high] = [*range.start(), *range.end()].map(|end| (end as f64).ln());
            ((low + (high - low) * random.f64()).exp() / step as f64).round() as usize * step
        };
        let extents = match self {
            _ if self.is_ragged() => {
                let experts = between(8..=256, 8);
                [
                    experts,
                    experts * between(4..=8192, 1) / 4,
                    between(512..=16384, 256),
                    between(512..=8192, 256),
                ]
            }
            Self::Groups => {
                let size = between(96..=1536, 1);
                let [m, n, k] = [(); 3].map(|()| between(size / 2..=2 * size, 4));
                [between(4..=2048, 4), m, n, k]
            }
            Self::Softmax | Self::Logsumexp => {
                [1, between(8..=16384, 1), between(512..=131_072, 8), between(128..=4096, STEP)]
            }
            Self::Scores => {
                let keys = between(128..=6144, 8);
                [between(4..=256, 1), between(keys / 4..=keys, 1), keys, between(48..=192, STEP)]
            }
            Self::SmallLinear => {
                [1, between(1..=32, 1), between(512..=4096, STEP), between(512..=8192, STEP)]
            }
            Self::W4a16FewRows => {
                [1, between(1..=64, 1), between(3072..=32768, STEP), between(3072..=32768, 256)]
            }
            Self::Q4KFewRows | Self::Q6KFewRows => {
                let batch = between(1..=10, 1);
                [batch, between(1..=12 / batch, 1), between(512..=8192, STEP), between(384..=6144, 256)]
            }
            Self::Router => [1, between(512..=49152, 1), between(32..=512, 32), between(1024..=8192, STEP)],
            _ => {
                let is_plain = matches!(self, Self::Linear | Self::F16 | Self::Unaligned | Self::F32);
                let k_step = if is_plain { STEP } else { 256 };
                let k = between(512..=16384, k_step) + usize::from(self == Self::Unaligned);
                [1, between(1..=8192, 1), between(512..=16384, STEP), k]
            }
        };
        Shape { kind: self, extents: extents.into() }
    }
}

/// Ragged rows have a group for each of the batch, and M rows in all. Unlike groups are as many, of about these sizes at most.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shape {
    pub kind: Kind,
    pub extents: Extents,
}

impl Shape {
    pub fn problem(self) -> Problem {
        let Extents { batch, m, n, k } = self.extents;
        let of = |operation, input| Problem::new(operation, input, [self.extents]);
        let precision = match self.kind {
            Kind::Linear | Kind::SmallLinear | Kind::Experts | Kind::Unaligned => Precision::Bf16,
            Kind::F16 => Precision::F16,
            Kind::F32 => Precision::F32,
            Kind::W4a16 | Kind::W4a16FewRows | Kind::W4a16Experts => Precision::W4a16,
            Kind::Q4K | Kind::Q4KFewRows => Precision::Q4K,
            Kind::Q4KBesideF16 => Precision::Q4KBesideF16,
            Kind::Q6K | Kind::Q6KFewRows => Precision::Q6K,
            Kind::Q8_0 => Precision::Q8_0,
            Kind::Mxfp4 => Precision::Mxfp4,
            Kind::Fp8 | Kind::Fp8Experts => Precision::Fp8,
            Kind::Mx => Precision::Mx,
            Kind::Groups => {
                let mut random = Rng::with_seed((m * n * k) as u64);
                let mut up_to = |most: usize| random.usize(most / 8..=most).next_multiple_of(8);
                let groups = Vec::from_iter((0..batch).map(|_| [1, up_to(m), up_to(n), up_to(k)]));
                return Precision::Bf16.product(&groups);
            }
            Kind::Q4_0BesideF16 => {
                return of(Operation::W4A16, DataType::F16).weights(WeightFormat::grouped(32));
            }
            Kind::W4a4 => return of(Operation::Int4, DataType::S4),
            Kind::Softmax | Kind::Scores | Kind::Router => return of(Operation::Softmax, DataType::BF16),
            Kind::Logsumexp => return of(Operation::LogSumExp, DataType::BF16),
        };
        precision.product(&[[batch, m, n, k]]).sizes(if self.kind.is_ragged() {
            Sizes::RaggedRows
        } else {
            Sizes::Host
        })
    }

    /// Ragged rows go to experts of whom some are a few times as popular as others.
    pub fn setup(self) -> Setup {
        let Extents { batch, m, .. } = self.extents;
        let setup = Setup::new().distribution(match self.kind {
            Kind::W4a4 => Distribution::SmallIntegers,
            _ => Distribution::NORMAL,
        });
        if !self.kind.is_ragged() {
            return setup;
        }
        let mut random = Rng::with_seed(m as u64);
        let popularity = Vec::from_iter((0..batch).map(|_| 0.25 + random.f64()));
        let (total, mut so_far) = (popularity.iter().sum::<f64>(), 0.0);
        setup.sizes(popularity.iter().map(|share| {
            so_far += share;
            (so_far / total * m as f64).round() as i32
        }))
    }
}
