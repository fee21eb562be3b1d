//! What is to be computed, apart from the data and from how.

use std::borrow::Cow;

use super::{Extents, GemmSpec, Operation, Signature, Sizes, each_group};
use crate::base::{DataType, Layout, MAX_ALIGNMENT, Region, Result, Shape, ensure, error};
use crate::spec::WeightFormat;

/// The longest K whose sum of int4 products, each at most 64, always fits an i32.
const MAX_INT4_DEPTH: usize = i32::MAX as usize / 64;

/// The derived table takes memory for each group, even for the empty ones.
const MAX_DEVICE_GROUPS: usize = 1 << 24;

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
    pub(crate) spec: GemmSpec,
    pub(crate) groups: Vec<Extents>,
    pub(crate) alignment: Option<usize>,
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
        let mut spec = GemmSpec::labelled(Signature::common(operation, input));
        spec.b.weights = (operation == Operation::W4A16).then(|| WeightFormat::grouped(128));
        Self {
            spec,
            groups: groups.into_iter().map(Into::into).collect(),
            alignment: None,
            leading_dimensions: [0; 2],
        }
    }

    /// Sets the layouts of A and B.
    pub fn layouts(mut self, a: Layout, b: Layout) -> Self {
        (self.spec.a.format.layout, self.spec.b.format.layout) = (a, b);
        self
    }

    /// Sets B's type, which only [`Operation::Narrow`] leaves open.
    pub fn b_type(mut self, data_type: DataType) -> Self {
        self.spec.b.format.data_type = data_type;
        self
    }

    /// Sets D's type.
    pub fn d_type(mut self, data_type: DataType) -> Self {
        self.spec.epilogue.output = data_type;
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
        self.spec.sizes = sizes;
        self
    }

    /// Plans for [`Gemm::gathered_rows`](crate::Gemm::gathered_rows). M is the length of the list.
    pub fn gathered_rows(mut self) -> Self {
        self.spec.gathers = true;
        self
    }

    /// Sets the format of the weights of an [`Operation::W4A16`].
    ///
    /// Weights that are not [packed](crate::quant::Codes::are_packed_beside) make it an [`Operation::Gemm`].
    pub fn weights(mut self, format: WeightFormat) -> Self {
        self.spec.set_weights(format);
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
        self.spec.signature()
    }

    /// The size of each group.
    pub fn groups(&self) -> &[Extents] {
        &self.groups
    }

    /// The groups that the cost model should assume, for a valid problem.
    pub(crate) fn typical_groups(&self) -> Cow<'_, [Extents]> {
        match self.spec.sizes {
            Sizes::Host => Cow::Borrowed(&self.groups),
            sizes => Cow::Owned(sizes.typical_groups(self.groups[0])),
        }
    }

    fn validate_device_sizes(&self) -> Result<()> {
        let sizes = self.spec.sizes;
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
        Ok(())
    }

    fn validate_gather_and_gate(&self) -> Result<()> {
        let [extents @ Extents { n, .. }] = self.groups[..] else {
            let count = self.groups.len();
            return Err(error!(Unsupported, "a gate or gathered rows take one Gemm or entry, not {count}"));
        };
        let matrices = self.spec.sizes.shapes(extents)[2].batch;
        ensure!(!self.spec.gathers || matrices == 1, Shape, "gathered rows make one matrix, not {matrices}");
        ensure!(
            self.spec.epilogue.gate.is_none() || n.is_multiple_of(2),
            Shape,
            "N counts a gate and an up for each column of D, so it cannot be {n}"
        );
        Ok(())
    }

    /// Checks everything that does not depend on the device, and returns the inputs' alignment.
    pub(crate) fn validate(&self) -> Result<usize> {
        let signature @ Signature { operation, a, b, d } = self.signature();
        self.spec.validate()?;
        self.validate_scalings()?;
        if self.spec.sizes != Sizes::Host {
            self.validate_device_sizes()?;
        }
        if self.spec.gathers || self.spec.epilogue.gate.is_some() {
            self.validate_gather_and_gate()?;
        }
        let mut dense_alignment = MAX_ALIGNMENT;
        each_group(&self.groups, |_, extents| {
            let [a_shape, b_shape, d_shape] = self.spec.sizes.shapes(self.spec.stored(*extents));
            Region::new(Shape { columns: self.spec.output_columns(*extents), ..d_shape }).resolve(d)?;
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
        let gathers_a = self.spec.b.weights.is_some_and(|format| format.reordered);
        let alignment = if gathers_a || self.spec.sizes.cuts_lines(&signature) { 1 } else { alignment };
        Ok(alignment.clamp(signature.least_alignment(), MAX_ALIGNMENT))
    }
}
