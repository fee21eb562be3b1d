//! A kind of product, described along axes that are independent of each other.
//!
//! [`Operation`] and [`Signature`] are labels that are derived from it. They are frozen, since outside
//! backends claim kernels by them; anything new is a [`Capability`].

use std::fmt;

use super::{Capability, Epilogue, Extents, Format, Operation, Picks, Reduction, Signature, Sizes};
use crate::base::{DataType, Layout, Result, Scaling, ensure};
use crate::spec::{Role, WeightFormat};

/// What is multiplied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Arithmetic {
    Floats,
    Int4,
    Weights,
    Narrow,
    /// Nothing: this is how [`Operation::Quantize`] spells a [task](crate::spec::task::Quantize).
    Quantize,
}

impl fmt::Display for Arithmetic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Floats => "floats",
            Self::Int4 => "s4 inputs",
            Self::Weights => "quantised weights",
            Self::Narrow => "narrow floats",
            Self::Quantize => "quantising",
        })
    }
}

/// How a factor's values are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Encoding {
    pub format: Format,
    pub scaling: Option<Scaling>,
    pub weights: Option<WeightFormat>,
}

/// All that the groups of a launch share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct GemmSpec {
    pub arithmetic: Arithmetic,
    pub a: Encoding,
    pub b: Encoding,
    pub sizes: Sizes,
    /// Whether a list names the rows of A.
    pub gathers: bool,
    pub picks: Option<Picks>,
    pub epilogue: Epilogue,
}

/// The axes that each operation stands for.
const LABELS: [(Operation, Arithmetic, Option<Reduction>); Operation::ALL.len()] = [
    (Operation::Gemm, Arithmetic::Floats, None),
    (Operation::Softmax, Arithmetic::Floats, Some(Reduction::Softmax)),
    (Operation::LogSoftmax, Arithmetic::Floats, Some(Reduction::LogSoftmax)),
    (Operation::LogSumExp, Arithmetic::Floats, Some(Reduction::LogSumExp)),
    (Operation::Int4, Arithmetic::Int4, None),
    (Operation::W4A16, Arithmetic::Weights, None),
    (Operation::Quantize, Arithmetic::Quantize, None),
    (Operation::Narrow, Arithmetic::Narrow, None),
];

impl GemmSpec {
    /// The plainest product with this label.
    pub fn labelled(Signature { operation, a, b, d }: Signature) -> Self {
        let (_, arithmetic, reduction) = LABELS[operation as usize];
        let [a, b] = [a, b].map(|format| Encoding { format, scaling: None, weights: None });
        Self {
            arithmetic,
            a,
            b,
            sizes: Sizes::Host,
            gathers: false,
            picks: None,
            epilogue: Epilogue { reduction, ..Epilogue::plain(d) },
        }
    }

    /// Makes B weights of this format. Those that are not packed make it a plain product.
    pub fn set_weights(&mut self, format: WeightFormat) {
        let activations = self.a.format.data_type;
        if self.arithmetic == Arithmetic::Weights && !format.codes.are_packed_beside(activations) {
            (self.arithmetic, self.b.format.data_type, self.b.weights) =
                (Arithmetic::Floats, activations, None);
        } else {
            self.b.weights = Some(format);
        }
    }

    pub fn operation(&self) -> Operation {
        let reduction = self.epilogue.reduction.filter(|_| self.arithmetic == Arithmetic::Floats);
        let label = LABELS.iter().find(|label| (label.1, label.2) == (self.arithmetic, reduction));
        label.map_or(Operation::Gemm, |label| label.0)
    }

    pub fn signature(&self) -> Signature {
        Signature { operation: self.operation(), a: self.a.format, b: self.b.format, d: self.epilogue.output }
    }

    /// Of A, B and D.
    pub fn scalings(&self) -> [Option<Scaling>; 3] {
        [self.a.scaling, self.b.scaling, self.epilogue.scaling]
    }

    /// What a kernel of its signature must also declare.
    pub fn needs(&self) -> impl Iterator<Item = Capability> {
        let sizes = (self.sizes != Sizes::Host).then_some(Capability::SizesOnDevice);
        let weights = self.b.weights.map(|format| Capability::Weights(format.codes));
        let scales = self.a.scaling.or(self.b.scaling).map(|_| Capability::BlockScales);
        [sizes, weights, scales].into_iter().flatten().chain(self.epilogue.needs())
    }

    /// What is left for a kernel, when a task gathers any rows and perhaps another applies the gate.
    pub fn between_tasks(mut self, leaves_gate: bool) -> Self {
        if leaves_gate {
            (self.epilogue.gate, self.epilogue.output) = (None, DataType::F32);
        }
        Self { gathers: false, ..self }
    }

    /// The matrices that an operand has in a batch, unless all products share one.
    pub fn matrices_of(&self, role: Role, batch: usize) -> usize {
        self.picks.map_or(batch, |picks| picks.matrices_of(role, batch))
    }

    /// Whether D has fewer columns than the product.
    pub fn narrows_d(&self) -> bool {
        self.epilogue.gate.is_some() || self.operation() == Operation::LogSumExp
    }

    /// The columns of D, apart from a picked logit.
    pub fn output_columns(&self, extents: Extents) -> usize {
        if self.epilogue.gate.is_some() { extents.n / 2 } else { self.operation().output_columns(extents) }
    }

    /// The extents as kernels see them.
    pub fn stored(&self, extents: Extents) -> Extents {
        Extents { k: self.b.weights.map_or(extents.k, |format| format.stored_depth(extents.k)), ..extents }
    }

    /// Refuses options that cannot be combined, and then types and layouts that do not fit them.
    pub fn validate(&self) -> Result<()> {
        let Self { arithmetic, sizes, .. } = *self;
        self.epilogue.validate(arithmetic)?;
        ensure!(
            arithmetic == Arithmetic::Narrow || self.scalings() == [None; 3],
            Unsupported,
            "block scales are for narrow floats, and cannot be combined with {arithmetic}"
        );
        let takes_sizes = match (sizes, arithmetic) {
            (Sizes::Host, _) => true,
            (_, Arithmetic::Quantize) => false,
            (Sizes::RaggedRows, _) => self.epilogue.reduction.is_none(),
            (Sizes::RaggedK, Arithmetic::Int4)
            | (Sizes::RaggedK | Sizes::LiveShapes, Arithmetic::Weights) => false,
            _ => true,
        };
        ensure!(takes_sizes, Unsupported, "{} cannot be combined with {sizes}", self.operation());
        let takes_whole_rows = matches!(sizes, Sizes::Host | Sizes::RaggedRows);
        ensure!(
            takes_whole_rows || self.epilogue.gate.is_none(),
            Unsupported,
            "a gate cannot be combined with {sizes}"
        );
        if self.gathers {
            let Format { data_type, layout } = self.a.format;
            ensure!(takes_whole_rows, Unsupported, "gathered rows cannot be combined with {sizes}");
            ensure!(arithmetic != Arithmetic::Quantize, Unsupported, "gathered rows cannot be quantised");
            ensure!(
                data_type.is_wide_float(),
                Type,
                "gathered rows must be f16, bf16 or f32, not {data_type}"
            );
            ensure!(layout == Layout::RowMajor, Shape, "an A whose rows are gathered must be row-major");
        }
        self.signature().validate()?;
        if let Some(format) = self.b.weights {
            ensure!(
                arithmetic == Arithmetic::Weights,
                Unsupported,
                "{} takes no quantised weights",
                self.operation()
            );
            format.validate()?;
        }
        Ok(())
    }

    /// Checks that a group of the `found` kind can run in a launch of this one. Weights answer for their own format.
    pub fn expect(&self, found: &Self) -> Result<()> {
        found.epilogue.validate(found.arithmetic)?;
        self.signature().expect(found.signature())?;
        ensure!(found.sizes == self.sizes, Shape, "it has {}, in a launch with {}", found.sizes, self.sizes);
        ensure!(found.gathers == self.gathers, Shape, "of it and its launch, only one gathers rows");
        ensure!(found.picks == self.picks, Shape, "it has other slots or experts than were planned");
        for ((name, found), planned) in ["A", "B", "D"].into_iter().zip(found.scalings()).zip(self.scalings())
        {
            ensure!(
                found == planned,
                Shape,
                "{name}'s scaling is {}, in a launch with {}",
                Scaling::spelling(found),
                Scaling::spelling(planned)
            );
        }
        let steps = |spec: &Self| format!("[{}]", spec.epilogue.words().join(", "));
        ensure!(
            found.epilogue == self.epilogue,
            InvalidArgument,
            "its options are {}, in a launch with {}; the plan and all its groups must have the same",
            steps(found),
            steps(self)
        );
        Ok(())
    }
}
