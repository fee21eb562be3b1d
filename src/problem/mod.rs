//! What is to be computed, apart from the data and from how.

mod operation;
mod scales;
mod signature;

use std::borrow::Cow;
use std::collections::HashSet;
use std::fmt;

pub use self::operation::Operation;
pub use self::signature::{Format, Signature};
use crate::element::DataType;
use crate::error::{Result, ensure, error};
use crate::gemm::Gemm;
use crate::quant::WeightFormat;
use crate::region::{Layout, MAX_ALIGNMENT, Region, Shape};
use crate::scaling::Scaling;
use crate::sizes::Sizes;

/// The longest K whose sum of int4 products, each at most 64, always fits an i32.
const MAX_INT4_DEPTH: usize = i32::MAX as usize / 64;

/// The derived table takes memory for each group, even for the empty ones.
const MAX_DEVICE_GROUPS: usize = 1 << 24;

/// The size of one group, written `[m, n, k]` or `[batch, m, n, k]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Extents {
    /// The number of products.
    pub batch: usize,
    /// The rows of A and D.
    pub m: usize,
    /// The columns of B and D.
    pub n: usize,
    /// The columns of A and the rows of B.
    pub k: usize,
}

impl Extents {
    /// The shapes of A, B and D.
    pub(crate) fn shapes(self) -> [Shape; 3] {
        let Self { batch, m, n, k } = self;
        [[batch, m, k], [batch, k, n], [batch, m, n]].map(Shape::from)
    }
}

impl From<[usize; 3]> for Extents {
    fn from([m, n, k]: [usize; 3]) -> Self {
        [1, m, n, k].into()
    }
}

impl From<[usize; 4]> for Extents {
    fn from([batch, m, n, k]: [usize; 4]) -> Self {
        Self { batch, m, n, k }
    }
}

impl fmt::Display for Extents {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.batch != 1 {
            write!(f, "{} of ", self.batch)?;
        }
        write!(f, "{}x{}x{}", self.m, self.n, self.k)
    }
}

/// What the groups of a launch share that kernels are not compiled for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Variant {
    pub sizes: Sizes,
    pub causal: bool,
    pub weights: Option<WeightFormat>,
    /// Of A, B and D.
    pub scalings: [Option<Scaling>; 3],
}

impl Variant {
    pub fn expect(self, group: &Gemm<'_>) -> Result<()> {
        let found = group.variant();
        ensure!(found.sizes == self.sizes, Shape, "it has {}, in a launch with {}", found.sizes, self.sizes);
        ensure!(
            found.causal == self.causal,
            InvalidArgument,
            "the plan and all its groups must be causal, or none"
        );
        if let (Some(found), Some(planned)) = (group.weights, self.weights) {
            let own = found.format();
            ensure!(found.can_be_read_as(planned), Type, "its weights are {own}, in a launch of {planned}");
        }
        for ((name, found), planned) in ["A", "B", "D"].into_iter().zip(found.scalings).zip(self.scalings) {
            ensure!(
                found == planned,
                Shape,
                "{name}'s scaling is {}, in a launch with {}",
                Scaling::spelling(found),
                Scaling::spelling(planned)
            );
        }
        Ok(())
    }

    /// The extents as kernels see them.
    pub fn stored(self, extents: Extents) -> Extents {
        Extents { k: self.weights.map_or(extents.k, |format| format.stored_depth(extents.k)), ..extents }
    }
}

/// An operation with its sizes, types and layouts, but no data: what a [`Plan`](crate::Plan) is for.
///
/// ```
/// # use warpweft::{DataType, Device, Operation, Problem};
/// let problem = Problem::new(Operation::Gemm, DataType::BF16, [[128, 256, 64], [7, 0, 33]]).d_type(DataType::F32);
/// let selection = Device::auto()?.select(&problem)?;
/// println!("{} needs {} bytes", selection.kernel, selection.workspace_bytes);
/// # Ok::<(), warpweft::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Problem {
    pub(crate) signature: Signature,
    pub(crate) groups: Vec<Extents>,
    pub(crate) variant: Variant,
    alignment: Option<usize>,
    /// The largest among the groups' A and B, or less if they are dense.
    pub(crate) leading_dimensions: [usize; 2],
}

impl Problem {
    /// Groups of dense `input` operands laid out as a linear layer's: A row-major, B column-major.
    ///
    /// The output has the input's type, or i32 for [`Operation::Int4`], or f32 for
    /// [`Operation::LogSumExp`]. [`Operation::W4A16`] has symmetric groups of 128.
    /// [`Operation::Narrow`] has no scales, and gives bf16; with a 16-bit input, B is e2m1 and D is like A.
    pub fn new(
        operation: Operation,
        input: DataType,
        groups: impl IntoIterator<Item = impl Into<Extents>>,
    ) -> Self {
        let weights = (operation == Operation::W4A16).then(|| WeightFormat::grouped(128));
        Self {
            signature: Signature::common(operation, input),
            groups: groups.into_iter().map(Into::into).collect(),
            variant: Variant { weights, ..Variant::default() },
            alignment: None,
            leading_dimensions: [0; 2],
        }
    }

    /// The problem that these groups pose.
    pub fn of<'a>(groups: impl AsRef<[Gemm<'a>]>) -> Result<Self> {
        let groups = groups.as_ref();
        let first = groups
            .first()
            .ok_or_else(|| error!(Shape, "an empty list of groups has no types to plan for"))?;
        let (signature, mut variant) = (Signature::of(first), first.variant());
        variant.weights = shared_weight_format(groups).or(variant.weights);
        signature.validate()?;
        let mut extents = Vec::with_capacity(groups.len());
        each_group(groups, |_, group| {
            signature.expect(group)?;
            variant.expect(group)?;
            group.extents().map(|found| extents.push(found))
        })?;
        let alignment = groups.iter().map(Gemm::alignment).min();
        let widest = |[a, b]: [usize; 2], group: &Gemm<'_>| {
            [a.max(group.a.geometry.leading_dimension), b.max(group.b.geometry.leading_dimension)]
        };
        let leading_dimensions = groups.iter().fold([0; 2], widest);
        Ok(Self { signature, groups: extents, variant, alignment, leading_dimensions })
    }

    /// Sets the layouts of A and B.
    pub fn layouts(mut self, a: Layout, b: Layout) -> Self {
        (self.signature.a.layout, self.signature.b.layout) = (a, b);
        self
    }

    /// Sets B's type, which only [`Operation::Narrow`] leaves open.
    pub fn b_type(mut self, data_type: DataType) -> Self {
        self.signature.b.data_type = data_type;
        self
    }

    /// Sets D's type.
    pub fn d_type(mut self, data_type: DataType) -> Self {
        self.signature.d = data_type;
        self
    }

    /// Says that the sizes lie on the device, within the capacity of the problem's one entry.
    ///
    /// ```
    /// # use warpweft::{DataType, Operation, Problem, Sizes};
    /// let (experts, max_rows, n, k) = (8, 4096, 1024, 512);
    /// let layer = Problem::new(Operation::Gemm, DataType::BF16, [[experts, max_rows, n, k]]).sizes(Sizes::RaggedRows);
    /// ```
    pub fn sizes(mut self, sizes: Sizes) -> Self {
        self.variant.sizes = sizes;
        self
    }

    /// Plans for [`Gemm::causal`].
    pub fn causal(mut self) -> Self {
        self.variant.causal = true;
        self
    }

    /// Sets the format of the weights of an [`Operation::W4A16`].
    pub fn weights(mut self, format: WeightFormat) -> Self {
        self.variant.weights = Some(format);
        self
    }

    /// Promises that every contiguous line of A and B starts at a multiple of this many bytes.
    ///
    /// The default is what dense operands give. 16 allows the fastest kernels, and 1 any view.
    pub fn alignment(self, bytes: usize) -> Self {
        Self { alignment: Some(bytes), ..self }
    }

    /// Prepares for an A and a B that are slices of much wider matrices.
    ///
    /// Runs may always have other leading dimensions than these, with one exception. wgpu takes K in
    /// parts when an operand's K steps over more than one binding, and must know that when it plans.
    pub fn leading_dimensions(self, a: usize, b: usize) -> Self {
        Self { leading_dimensions: [a, b], ..self }
    }

    /// The operation, the types and the layouts.
    pub fn signature(&self) -> Signature {
        self.signature
    }

    /// The size of each group.
    pub fn groups(&self) -> &[Extents] {
        &self.groups
    }

    /// The groups that the cost model should assume, for a valid problem.
    pub(crate) fn typical_groups(&self) -> Cow<'_, [Extents]> {
        match self.variant.sizes {
            Sizes::Host => Cow::Borrowed(&self.groups),
            sizes => Cow::Owned(sizes.typical_groups(self.groups[0])),
        }
    }

    fn validate_device_sizes(&self) -> Result<()> {
        let (sizes, operation) = (self.variant.sizes, self.signature.operation);
        let [capacity] = self.groups[..] else {
            return Err(error!(
                Shape,
                "{sizes} takes one Gemm or entry for all groups, not {}",
                self.groups.len()
            ));
        };
        let count = capacity.batch;
        ensure!(
            count <= MAX_DEVICE_GROUPS,
            Overflow,
            "{count} groups on the device pass the limit of {MAX_DEVICE_GROUPS}"
        );
        let refused = match sizes {
            Sizes::RaggedRows => operation.is_softmax(),
            Sizes::RaggedK => matches!(operation, Operation::Int4 | Operation::W4A16),
            _ => sizes == Sizes::LiveShapes && operation == Operation::W4A16,
        };
        ensure!(
            !refused && operation != Operation::Quantize,
            Unsupported,
            "{operation} does not take {sizes}"
        );
        Ok(())
    }

    fn validate_variant(&self) -> Result<()> {
        let (Variant { sizes, causal, weights, .. }, operation) = (self.variant, self.signature.operation);
        ensure!(
            operation.is_softmax() || !causal,
            Unsupported,
            "a causal mask is for softmax, not for {operation}"
        );
        if let Some(format) = weights {
            ensure!(operation == Operation::W4A16, Unsupported, "{operation} takes no 4-bit weights");
            format.validate()?;
        }
        self.validate_scalings()?;
        if sizes == Sizes::Host { Ok(()) } else { self.validate_device_sizes() }
    }

    /// Checks everything that does not depend on the device, and returns the inputs' alignment.
    pub(crate) fn validate(&self) -> Result<usize> {
        let Signature { operation, a, b, d } = self.signature;
        self.signature.validate()?;
        self.validate_variant()?;
        let mut dense_alignment = MAX_ALIGNMENT;
        each_group(&self.groups, |_, extents| {
            let [a_shape, b_shape, d_shape] = self.variant.sizes.shapes(self.variant.stored(*extents));
            Region::new(Shape { columns: operation.output_columns(*extents), ..d_shape }).resolve(d)?;
            for (shape, format) in [(a_shape, a), (b_shape, b)] {
                let dense = Region::new(shape).layout(format.layout).resolve(format.data_type)?;
                // Weights are packed onto whole chunks.
                if operation != Operation::W4A16 || format == a {
                    dense_alignment = dense_alignment.min(dense.alignment());
                }
            }
            ensure!(
                operation != Operation::LogSumExp || extents.n > 0,
                Shape,
                "logsumexp needs at least one column"
            );
            ensure!(operation != Operation::Quantize || extents.n == 1, Shape, "quantising has an N of 1");
            ensure!(
                operation != Operation::Int4 || extents.k <= MAX_INT4_DEPTH,
                Overflow,
                "an int4 sum over K = {} could overflow i32; the limit is {MAX_INT4_DEPTH}",
                extents.k
            );
            Ok(())
        })?;
        let alignment = self.alignment.unwrap_or(dense_alignment);
        ensure!(
            alignment.is_power_of_two(),
            InvalidArgument,
            "an alignment must be a power of two, not {alignment}"
        );
        // Reordered weights read A an element at a time.
        let gathers_a = self.variant.weights.is_some_and(|format| format.reordered);
        let alignment =
            if gathers_a || self.variant.sizes.cuts_lines(&self.signature) { 1 } else { alignment };
        Ok(alignment.clamp(self.signature.least_alignment(), MAX_ALIGNMENT))
    }
}

/// The first of the groups' formats of weights that serves them all.
fn shared_weight_format(groups: &[Gemm<'_>]) -> Option<WeightFormat> {
    let all = || groups.iter().filter_map(|group| group.weights);
    let mut tried = HashSet::new();
    let mut formats = all().map(|weights| weights.format()).filter(|&format| tried.insert(format));
    formats.find(|&format| all().all(|weights| weights.can_be_read_as(format)))
}

/// Visits the groups in order. An error names the group, if there are several.
pub(crate) fn each_group<T>(groups: &[T], mut visit: impl FnMut(usize, &T) -> Result<()>) -> Result<()> {
    groups.iter().enumerate().try_for_each(|(index, group)| {
        visit(index, group).map_err(|error| match groups.len() {
            1 => error,
            _ => error.within(format_args!("group {index}")),
        })
    })
}
