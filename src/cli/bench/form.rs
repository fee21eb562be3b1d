//! The ways in which one case can be run.

use std::fmt;
use std::str::FromStr;

use clap::ValueEnum;

use crate::element::DataType;
use crate::error::{Error, Result, error};

/// The types of a case's operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
#[allow(missing_docs)]
pub enum Precision {
    Bf16,
    F16,
    F32,
    Fp8,
    /// 4-bit experts in groups of 128, with bf16 activations
    W4a16,
}

impl Precision {
    /// The type of the operands that are floats.
    pub(super) fn float(self) -> Result<DataType> {
        match self {
            Self::Bf16 | Self::W4a16 => Ok(DataType::BF16),
            Self::F16 => Ok(DataType::F16),
            Self::F32 => Ok(DataType::F32),
            Self::Fp8 => Err(error!(Unsupported, "there are no fp8 kernels")),
        }
    }
}

/// One way to run a case. A case ignores the part that does not apply to its suite.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Form {
    /// The types of the operands.
    pub precision: Precision,
    /// Whether a softmax case is reduced to each row's logsumexp.
    pub logsumexp: bool,
}

impl fmt::Display for Form {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let precision = format!("{:?}", self.precision).to_lowercase();
        match (self.precision, self.logsumexp) {
            (_, false) => f.write_str(&precision),
            (Precision::Bf16, true) => f.write_str("logsumexp"),
            (_, true) => write!(f, "{precision}-logsumexp"),
        }
    }
}

/// One more form for the cases of one name, written `CASE:TYPE` or `CASE:logsumexp`.
#[derive(Clone, Debug)]
pub struct ExtraForm {
    pub(super) case: String,
    pub(super) form: Form,
}

impl FromStr for ExtraForm {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let forms = Precision::value_variants()
            .iter()
            .flat_map(|&precision| [false, true].map(|logsumexp| Form { precision, logsumexp }));
        let found = text.rsplit_once(':').and_then(|(case, name)| {
            let form = forms.into_iter().find(|form| form.to_string().eq_ignore_ascii_case(name.trim()))?;
            Some(Self { case: case.trim().into(), form })
        });
        found.ok_or_else(|| error!(InvalidArgument, "it must be CASE:TYPE or CASE:logsumexp"))
    }
}
