//! The ways in which one case can be run.

use std::fmt;
use std::str::FromStr;

use clap::ValueEnum;

use super::Suite;
use crate::api::Device;
use crate::base::{DataType, Error, Result, Scaling, ensure, error};
use crate::cli::InputScalings;
use crate::planner::Options;
use crate::spec::{Codes, Operation, Problem, WeightFormat, Zeros};

/// The types of a case's operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
#[allow(missing_docs)]
pub enum Precision {
    Bf16,
    F16,
    F32,
    /// e4m3 with f32 scales over 1x128 activations and 128x128 weights, into bf16
    Fp8,
    /// MXFP4 by MXFP4, into bf16
    Mx,
    /// 4-bit experts in groups of 128, with bf16 activations
    W4a16,
    /// MXFP4 weights, with bf16 activations
    Mxfp4,
    /// NVFP4 weights, likewise
    Nvfp4,
    /// e4m3 weights with a scale for each 128 inputs, likewise
    W8a16,
    /// GGUF's Q4_K, likewise
    #[value(name = "q4_k")]
    Q4K,
    /// The same with f16 activations
    #[value(name = "q4_k-f16")]
    Q4KBesideF16,
    /// GGUF's Q6_K, with bf16 activations
    #[value(name = "q6_k")]
    Q6K,
    /// GGUF's Q8_0, likewise
    #[value(name = "q8_0")]
    Q8_0,
}

impl Precision {
    /// The type of A.
    pub(super) fn input(self) -> DataType {
        match self {
            Self::F16 | Self::Q4KBesideF16 => DataType::F16,
            Self::F32 => DataType::F32,
            Self::Fp8 => DataType::E4M3,
            Self::Mx => DataType::E2M1,
            _ => DataType::BF16,
        }
    }

    /// The format of B, if it is packed weights.
    pub(super) fn weights(self) -> Option<WeightFormat> {
        let of = |codes, size| WeightFormat::grouped(size).with_codes(codes);
        Some(match self {
            Self::Bf16 | Self::F16 | Self::F32 | Self::Fp8 | Self::Mx => return None,
            Self::W4a16 => of(Codes::Integers, 128),
            Self::Mxfp4 => WeightFormat::mxfp4(),
            Self::Nvfp4 => of(Codes::E2M1, 16),
            Self::W8a16 => of(Codes::E4M3, 128),
            Self::Q4K | Self::Q4KBesideF16 => {
                of(Codes::Integers, 32).with_zeros(Zeros::Offsets).with_block_factors()
            }
            Self::Q6K => of(Codes::Int6, 16).with_block_factors(),
            Self::Q8_0 => of(Codes::Int8, 32),
        })
    }

    /// These types for a task, which sees only the floats between the products.
    pub(super) fn of_rows(self) -> Self {
        if matches!(self, Self::F16 | Self::F32) { self } else { Self::Bf16 }
    }

    /// The plain product of these types.
    pub(in crate::cli) fn product(self, groups: &[[usize; 4]]) -> Problem {
        let problem = |operation| Problem::new(operation, self.input(), groups.iter().copied());
        match self.weights() {
            Some(format) => problem(Operation::W4A16).weights(format),
            None if self == Self::Fp8 => {
                let [a, b] = InputScalings::BLOCKWISE;
                problem(Operation::Narrow).a_scales(a).b_scales(b)
            }
            None if self == Self::Mx => {
                problem(Operation::Narrow).a_scales(Scaling::MX).b_scales(Scaling::MX)
            }
            None => problem(Operation::Gemm),
        }
    }

    /// Whether a suite's cases can run in these types. The s4 suite ignores them.
    pub(super) fn expect_suite(self, suite: Suite) -> Result<()> {
        let (fits, rule) = match (self, suite) {
            (Self::Fp8, Suite::Softmax) => {
                (false, "the type fp8 is for the linear, ragged, grouped and moe suites")
            }
            (Self::Mx, Suite::Softmax | Suite::W4a16 | Suite::Moe) => {
                (false, "the type mx is for the linear, ragged and grouped suites")
            }
            (_, Suite::Grouped | Suite::Softmax) => (
                self.weights().is_none(),
                "quantised weights are for the linear, ragged, w4a16 and moe suites",
            ),
            (_, Suite::W4a16) => (self != Self::Fp8, "quantised weights take f16, bf16 or f32 activations"),
            _ => return Ok(()),
        };
        ensure!(fits, Unsupported, "{rule}");
        Ok(())
    }
}

/// The kernels that the planner picks from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Offer {
    /// Those that a program gets unasked.
    Usual,
    /// Only CUDA's `mma` family, which is all that most chips have.
    Mma,
    /// Also those that round the activations of quantised weights to int8.
    Int8,
}

/// One way to run a case. A case ignores the part that does not apply to its suite.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RunMode {
    /// The types of the operands.
    pub precision: Precision,
    /// What a softmax case runs as: that, logsumexp, or the product alone.
    pub softmax_as: Operation,
    /// The kernels that it may run on.
    pub offer: Offer,
}

impl RunMode {
    /// For a case that has no activations to round.
    pub(super) fn unrounded(self) -> Self {
        if self.offer == Offer::Int8 { Self { offer: Offer::Usual, ..self } } else { self }
    }

    /// The handle that plans a case in this mode.
    pub(super) fn narrow(self, device: &Device) -> Result<Device> {
        match (self.offer, device.info().backend == "cuda") {
            (Offer::Usual, _) => Ok(device.clone()),
            (Offer::Mma, true) => Ok(device.with_options(Options::new().kernels_matching("_mma_"))),
            (Offer::Mma, false) => Err(error!(Unsupported, "only CUDA has the mma family")),
            (Offer::Int8, false) => Ok(device.with_options(Options::new().int8_activations(true))),
            (Offer::Int8, true) => Err(error!(Unsupported, "CUDA never rounds activations to int8")),
        }
    }
}

impl fmt::Display for RunMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let precision = self.precision.to_possible_value().map(|value| value.get_name().to_owned());
        let unusual = [
            precision.filter(|_| self.precision != Precision::Bf16),
            (self.softmax_as != Operation::Softmax).then(|| self.softmax_as.to_string()),
            (self.offer == Offer::Mma).then(|| "mma".into()),
            (self.offer == Offer::Int8).then(|| "int8".into()),
        ];
        let parts = Vec::from_iter(unusual.into_iter().flatten());
        if parts.is_empty() { f.write_str("bf16") } else { f.write_str(&parts.join("-")) }
    }
}

/// One more run of the cases of one name, written `CASE:TYPE`, `CASE:logsumexp`, `CASE:gemm`, `CASE:mma` or `CASE:int8`.
#[derive(Clone, Debug)]
pub struct ExtraRun {
    pub(super) case: String,
    pub(super) mode: RunMode,
}

impl FromStr for ExtraRun {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let modes = Precision::value_variants().iter().flat_map(|&precision| {
            [Operation::Softmax, Operation::LogSumExp, Operation::Gemm].into_iter().flat_map(
                move |softmax_as| {
                    [Offer::Usual, Offer::Mma, Offer::Int8].map(|offer| RunMode {
                        precision,
                        softmax_as,
                        offer,
                    })
                },
            )
        });
        let found = text.rsplit_once(':').and_then(|(case, name)| {
            let mode = modes.into_iter().find(|mode| mode.to_string().eq_ignore_ascii_case(name.trim()))?;
            Some(Self { case: case.trim().into(), mode })
        });
        found.ok_or_else(|| {
            error!(InvalidArgument, "it must be CASE:TYPE, CASE:logsumexp, CASE:gemm, CASE:mma or CASE:int8")
        })
    }
}
