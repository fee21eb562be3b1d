//! An operation on named tensors: the files that `warpweft run` reads and writes.

mod attention;
mod inputs;
mod layer;
mod moe;
mod named;
mod narrow;
mod uploaded;

use std::collections::HashSet;
use std::fmt::Display;

pub use self::attention::{AttentionJob, LogitArgs};
pub use self::inputs::Inputs;
use self::inputs::{Factor, Group, narrow_input, read_ends, shared_type};
pub use self::layer::LayerArgs;
pub use self::moe::{MoeJob, RouterArgs};
pub use self::narrow::NarrowArgs;
use super::{SoftmaxMode, Tensor, TensorFile};
use crate::base::{DataType, Result, Scaling, ensure, error};

const ENDS: &str = "ends";

/// The operations on files. A product multiplies `a` by the transpose of `b`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum JobKind {
    /// a.0 (M,K), b.0 (N,K) and an optional c.0 (M,N) or (N) give d.0; then a.1, and so on
    Grouped,
    /// a (M,K), b (G,N,K) and ends I32 or I64 (G), each group's end row, give d (M,N), zero after the last end
    Ragged,
    /// a (M,K), b (N,K) and an optional c (M,N), or all with a leading batch, give the row softmax d
    Softmax,
    /// a U8 (M,K/2) and b U8 (N,K/2), with even k in the low nibble, give d I32 (M,N)
    W4a4,
    /// a (M,K), a model's layer with its bias or an optional c, and ends (E) for a stack of experts give d (M,N). Also w4a16
    #[value(alias = "w4a16")]
    Linear,
    /// x (T,H), gate_up (E,2I,H), down (E,H,I), and ids and weights (T,top) or a router (E,H) give d (T,H)
    Moe,
    /// q (B,H,M,D), k and v (B,G,N,D), and optional lengths (B), pages (B,P) and sinks (H) give d (B,H,M,D) and lse (B,H,M)
    Attention,
}

impl JobKind {
    fn tensor_name(self, operand: impl Display, group: usize) -> String {
        match self {
            Self::Grouped => format!("{operand}.{group}"),
            _ => operand.to_string(),
        }
    }

    fn scale_name(self, operand: char, group: usize) -> String {
        self.tensor_name(format_args!("{operand}_scale"), group)
    }

    fn takes_narrow(self) -> bool {
        matches!(self, Self::Grouped | Self::Ragged)
    }

    fn expected_tensors(self) -> &'static str {
        match self {
            Self::Grouped => "grouped takes a.0, b.0 and an optional c.0, then a.1 and so on without a gap",
            Self::Ragged => "ragged takes a, b and ends",
            Self::Softmax => "softmax takes a, b and an optional c",
            Self::W4a4 => "w4a4 takes a and b",
            Self::Linear => {
                "linear takes a, a layer with its bias or an optional c, and ends for a stack of experts"
            }
            Self::Moe => {
                "moe takes x, gate_up and down, ids and weights or else a router, and an optional gate_up_bias and down_bias"
            }
            Self::Attention => "attention takes q, k and v, and optional lengths, pages and sinks",
        }
    }
}

/// An operation with inputs that fit each other.
#[derive(Clone, Debug)]
pub struct Job {
    kind: JobKind,
    groups: Vec<Group>,
    /// Of ragged rows.
    ends: Option<Vec<i32>>,
    /// A layer's own, for each expert and output. Beta scales it as it would a C.
    bias: Option<Vec<f32>>,
    mode: SoftmaxMode,
    causal: bool,
    alpha: f32,
    beta: f32,
    output: DataType,
    /// With its normalisation constant.
    d_scaling: Option<(Scaling, f32)>,
}

impl Job {
    /// Checks the inputs. Alpha and beta start as 1, so that a C counts, and D has A's type,
    /// or bf16 if that is narrow.
    fn new(kind: JobKind, groups: Vec<Inputs>, ends: Option<Tensor>) -> Result<Self> {
        let expected = kind.expected_tensors();
        ensure!(kind != JobKind::Linear, InvalidArgument, "{expected}, so it has no b");
        ensure!(
            ends.is_some() || kind != JobKind::Ragged,
            InvalidArgument,
            "tensor '{ENDS}' is missing: {expected}"
        );
        let factors = || groups.iter().flat_map(|Inputs { a, b, .. }| [a, b]);
        let is_narrow = |tensor: &Tensor| tensor.data_type().is_some_and(DataType::is_narrow);
        let input = match kind.takes_narrow() && factors().any(is_narrow) {
            true => narrow_input(&groups)?,
            false => shared_type(factors(), kind)?,
        };
        let input = input.ok_or_else(|| error!(Shape, "there are no groups"))?;
        shared_type(groups.iter().filter_map(|inputs| inputs.c.as_ref()), kind)?;
        let groups = groups.into_iter().map(|inputs| inputs.check(kind)).collect::<Result<Vec<_>>>()?;
        let ends = match (&ends, &groups[0]) {
            (Some(ends), Group { a, b: Factor::Dense(b), .. }) => Some(read_ends(a, b.shape()[0], b, ends)?),
            _ => None,
        };
        let output = match input {
            DataType::S4 => DataType::I32,
            _ if input.is_narrow() => DataType::BF16,
            _ => input,
        };
        Ok(Self { ends, ..Self::checked(kind, groups, output) })
    }

    fn checked(kind: JobKind, groups: Vec<Group>, output: DataType) -> Self {
        let (mode, causal) = (SoftmaxMode::Softmax, false);
        Self {
            kind,
            groups,
            ends: None,
            bias: None,
            mode,
            causal,
            alpha: 1.0,
            beta: 1.0,
            output,
            d_scaling: None,
        }
    }

    /// Reads the inputs from a file that holds nothing else.
    pub fn read(kind: JobKind, file: &TensorFile, narrow: &NarrowArgs) -> Result<Self> {
        let names = |group| ['a', 'b', 'c'].map(|operand| kind.tensor_name(operand, group));
        let is_present = |&group: &usize| names(group).iter().any(|name| file.contains(name));
        let count = if kind == JobKind::Grouped { 1 + (1..).take_while(is_present).count() } else { 1 };

        let expected = kind.expected_tensors();
        let mut taken = HashSet::new();
        let mut groups = Vec::new();
        for group in 0..count {
            let [a, b, c] = names(group);
            for name in [&a, &b] {
                ensure!(file.contains(name), InvalidArgument, "tensor '{name}' is missing: {expected}");
            }
            let c = (matches!(kind, JobKind::Grouped | JobKind::Softmax) && file.contains(&c)).then_some(c);
            let addend = c.as_ref().map(|c| file.tensor(c)).transpose()?;
            groups.push(Inputs {
                a: narrow.read_factor(file, &a, 0)?,
                b: narrow.read_factor(file, &b, 1)?,
                c: addend,
            });
            taken.extend([a, b].into_iter().chain(c));
            if kind.takes_narrow() {
                taken.extend(['a', 'b'].map(|operand| kind.scale_name(operand, group)));
            }
        }
        let ends = (kind == JobKind::Ragged && file.contains(ENDS)).then(|| file.tensor(ENDS)).transpose()?;
        taken.extend(ends.iter().map(|ends| ends.name().into()));
        if let Some(name) = file.names().find(|&name| !taken.contains(name)) {
            return Err(error!(InvalidArgument, "tensor '{name}' is unexpected: {expected}"));
        }
        let mut job = Self::new(kind, groups, ends)?;
        narrow.read_scales(&mut job, file)?;
        Ok(job)
    }

    /// Whether any group has a C, or a bias in its place.
    pub fn has_c(&self) -> bool {
        self.bias.is_some() || self.groups.iter().any(|inputs| inputs.c.is_some())
    }

    /// Sets what a softmax makes of each row, and whether it has a causal mask.
    pub fn softmax(self, mode: SoftmaxMode, causal: bool) -> Result<Self> {
        ensure!(self.kind == JobKind::Softmax, InvalidArgument, "--mode and --causal are for softmax");
        Ok(Self { mode, causal, ..self })
    }

    /// Scales the products.
    pub fn alpha(self, alpha: f32) -> Result<Self> {
        ensure!(
            self.kind != JobKind::W4a4 || alpha == 1.0,
            InvalidArgument,
            "w4a4 is exact, so it takes no alpha"
        );
        Ok(Self { alpha, ..self })
    }

    /// Scales each C.
    pub fn beta(self, beta: f32) -> Result<Self> {
        let expected = self.kind.expected_tensors();
        ensure!(
            self.has_c() || beta == 0.0,
            InvalidArgument,
            "beta is {beta}, but there is no c to scale: {expected}"
        );
        Ok(Self { beta, ..self })
    }

    /// Sets the type of the outputs.
    pub fn output(self, output: DataType) -> Result<Self> {
        match self.kind {
            JobKind::W4a4 => {
                ensure!(output == DataType::I32, Type, "w4a4 gives s32, not {output}");
            }
            _ if output.is_narrow() && self.groups[0].a.data_type().is_some_and(DataType::is_narrow) => {}
            _ => {
                ensure!(
                    output.is_wide_float(),
                    Type,
                    "D must be f16, bf16 or f32, or narrow if A is, not {output}"
                );
            }
        }
        Ok(Self { output, ..self })
    }
}
