//! One product, with its operands.

mod check;
mod scales;

use crate::element::DataType;
use crate::matrix::Matrix;
use crate::problem::{Format, Operation, Variant};
use crate::quant::Weights;
use crate::region::Geometry;
use crate::scaling::Scaling;
use crate::sizes::Sizes;
use crate::view::{View, ViewMut};

/// One group of an operation: `D = alpha A B + beta C`, with A `[M, K]`, B `[K, N]` and D `[M, N]`.
///
/// [`Device::run`](crate::Device::run) and [`Plan::run`](crate::Plan::run) take one, or a list
/// that runs as a single grouped launch. The groups of a list may differ in everything except the
/// operation, the types, and the layouts of A and B.
///
/// D sets the batch. An A, B or C that holds one matrix is shared across it, and a C of one row or
/// one column is repeated. With [`DataType::S4`] inputs and an i32 D, it is exact. With
/// narrow floats, it is an [`Operation::Narrow`].
///
/// Options apply in a fixed order and do not stack, so a run refuses one that was given twice, such
/// as a second C.
///
/// ```
/// # use warpweft::{DataType, Device, Gemm};
/// let device = Device::auto()?;
/// let x = device.upload(&[1.0f32, 2.0], [1, 2])?;
/// let narrow = device.upload(&[1.0f32; 2], [2, 1])?;
/// let wide = device.upload(&[1.0f32; 6], [2, 3])?;
/// let mut y = device.zeros(DataType::F32, [1, 1])?;
/// let mut z = device.zeros(DataType::F32, [1, 3])?;
/// device.run([Gemm::new(&x, &narrow, &mut y), Gemm::new(&x, &wide, &mut z).alpha(2.0)])?;
/// assert_eq!((y.read::<f32>()?, z.read::<f32>()?), (vec![3.0], vec![6.0; 3]));
/// # Ok::<(), warpweft::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "a Gemm does nothing until a device or a plan runs it"]
pub struct Gemm<'a> {
    pub(crate) a: View<'a>,
    pub(crate) b: View<'a>,
    /// The C that was given. Without one, beta scales D.
    c: Option<View<'a>>,
    pub(crate) d: ViewMut<'a>,
    pub(crate) alpha: f32,
    pub(crate) beta: f32,
    pub(crate) operation: Operation,
    pub(crate) causal: bool,
    pub(crate) weights: Option<&'a Weights>,
    pub(crate) row_scales: Option<View<'a>>,
    pub(crate) column_scales: Option<View<'a>>,
    pub(crate) picks: Option<View<'a>>,
    /// The scales of a narrow product's A, B and D. D's were lent for writing.
    pub(crate) block_scales: [Option<(View<'a>, Scaling)>; 3],
    normalization: f32,
    pub(crate) sizes: Sizes,
    /// The sizes on the device, with a row for each group.
    pub(crate) live_sizes: Option<View<'a>>,
    /// An option whose second value displaced its first.
    given_twice: Option<&'static str>,
}

impl<'a> Gemm<'a> {
    /// `D = A B`. For a weight stored `[N, K]`, as a linear layer's is, pass `weight.t()`.
    pub fn new(a: impl Into<View<'a>>, b: impl Into<View<'a>>, d: impl Into<ViewMut<'a>>) -> Self {
        let (a, b) = (a.into(), b.into());
        let operation = match [a.data_type(), b.data_type()] {
            [DataType::S4, _] => Operation::Int4,
            [a, b] if a.is_narrow() || b.is_narrow() => Operation::Narrow,
            _ => Operation::Gemm,
        };
        Self {
            a,
            b,
            c: None,
            d: d.into(),
            alpha: 1.0,
            beta: 0.0,
            operation,
            causal: false,
            weights: None,
            row_scales: None,
            column_scales: None,
            picks: None,
            block_scales: [None; 3],
            normalization: 1.0,
            sizes: Sizes::Host,
            live_sizes: None,
            given_twice: None,
        }
    }

    /// `D = A W^T`, for row-major f16 or bf16 activations and 4-bit weights `[N, K]`.
    ///
    /// D has A's type or is f32. A bias is a C of one row. See
    /// [`Device::upload_weights`](crate::Device::upload_weights).
    ///
    /// ```
    /// # use warpweft::{DataType, Device, Gemm, bf16, quant::{QuantizedWeights, WeightFormat}};
    /// let device = Device::auto()?;
    /// let layer = QuantizedWeights::quantize(&[7.0; 2 * 32], [2, 32], WeightFormat::grouped(32))?;
    /// let weights = device.upload_weights(&[layer], DataType::BF16)?;
    /// let x = device.upload(&[bf16::ONE; 32], [1, 32])?;
    /// let mut y = device.zeros(DataType::F32, [1, 2])?;
    /// device.run(Gemm::with_weights(&x, &weights, &mut y))?;
    /// assert!(y.read::<f32>()?.iter().all(|y| (y - 224.0).abs() < 1.0));
    /// # Ok::<(), warpweft::Error>(())
    /// ```
    pub fn with_weights(a: impl Into<View<'a>>, weights: &'a Weights, d: impl Into<ViewMut<'a>>) -> Self {
        Self { operation: Operation::W4A16, weights: Some(weights), ..Self::new(a, weights.as_b(), d) }
    }

    /// Quantises each row of row-major floats `x` to s4, for the int4 GEMM.
    ///
    /// `codes` is row-major s4 in `x`'s shape, and `scales` is f32 with one column. A row's scale is its
    /// largest magnitude over 7, and its codes are the nearest multiples of that. A row that is not
    /// finite gets the scale NaN. A row of odd length also clears the rest of its last byte.
    ///
    /// ```
    /// # use warpweft::{DataType, Device, Gemm, quant::pack_s4};
    /// let device = Device::auto()?;
    /// let x = device.upload(&[3.5f32, -1.0], [1, 2])?;
    /// let (mut codes, mut scales) = (device.zeros(DataType::S4, [1, 2])?, device.zeros(DataType::F32, [1, 1])?);
    /// device.run(Gemm::quantize_rows(&x, &mut codes, &mut scales))?;
    /// let weight = device.upload_bytes(&pack_s4(&[2, 1], [1, 2])?, DataType::S4, [1, 2])?;
    /// let weight_scales = device.upload(&[0.5f32], [1, 1])?;
    /// let mut y = device.zeros(DataType::F32, [1, 1])?;
    /// device.run(Gemm::new(&codes, weight.t(), &mut y).row_scales(&scales).column_scales(&weight_scales))?;
    /// assert!((y.read::<f32>()?[0] - 3.0).abs() < 1e-5);
    /// # Ok::<(), warpweft::Error>(())
    /// ```
    pub fn quantize_rows(
        x: impl Into<View<'a>>,
        codes: impl Into<ViewMut<'a>>,
        scales: impl Into<ViewMut<'a>>,
    ) -> Self {
        let (x, scales) = (x.into(), scales.into());
        // It runs as a product of one column whose B is never read.
        let row_scales = Some(View::new(scales.matrix, scales.geometry));
        Self { operation: Operation::Quantize, row_scales, ..Self::new(x, x.t(), codes) }
    }

    /// Scales the product.
    pub fn alpha(self, alpha: f32) -> Self {
        Self { alpha, ..self.only_once("alpha", |gemm| gemm.alpha != 1.0) }
    }

    /// Adds `beta` times `c`, which may be of any float type. With a `beta` of 0 it is not read.
    ///
    /// ```
    /// # use warpweft::{DataType, Device, Gemm};
    /// let device = Device::auto()?;
    /// let (x, weight) = (device.upload(&[1.0f32, 2.0], [2, 1])?, device.upload(&[1.0f32, 10.0], [2, 1])?);
    /// let bias = device.upload(&[0.5f32, 0.25], [1, 2])?;
    /// let mut y = device.zeros(DataType::F32, [2, 2])?;
    /// device.run(Gemm::new(&x, weight.t(), &mut y).plus(1.0, &bias))?;
    /// assert_eq!(y.read::<f32>()?, [1.5, 10.25, 2.5, 20.25]);
    /// device.run(Gemm::new(&x, weight.t(), &mut y).alpha(-1.0).accumulate(1.0))?;
    /// assert_eq!(y.read::<f32>()?, [0.5, 0.25, 0.5, 0.25]);
    /// # Ok::<(), warpweft::Error>(())
    /// ```
    pub fn plus(self, beta: f32, c: impl Into<View<'a>>) -> Self {
        Self { c: Some(c.into()), ..self.accumulate(beta) }
    }

    /// Adds `beta` times the present content of D, so that D is C. [`Self::plus`] has an example.
    pub fn accumulate(self, beta: f32) -> Self {
        Self { beta, c: None, ..self.only_once("C, by plus or accumulate,", |gemm| gemm.beta != 0.0) }
    }

    /// Replaces each row of the result with its softmax. A row that is all -inf gives zeros.
    ///
    /// ```
    /// # use warpweft::{DataType, Device, Gemm};
    /// let device = Device::auto()?;
    /// let query = device.upload(&[1.0f32, 0.0], [1, 2])?;
    /// let keys = device.upload(&[3.0f32, 1.0, 3.0, 2.0], [2, 2])?;
    /// let mut scores = device.zeros(DataType::F32, [1, 2])?;
    /// device.run(Gemm::new(&query, keys.t(), &mut scores).alpha(0.125).softmax())?;
    /// assert!(scores.read::<f32>()?.iter().all(|p| (p - 0.5).abs() < 1e-6));
    /// # Ok::<(), warpweft::Error>(())
    /// ```
    pub fn softmax(self) -> Self {
        self.across_rows(Operation::Softmax)
    }

    /// Replaces each row with the logarithm of its softmax. A row that is all -inf stays so.
    ///
    /// ```
    /// # use warpweft::{DataType, Device, Gemm};
    /// let device = Device::auto()?;
    /// let (hidden, head) = (device.upload(&[1.0f32], [1, 1])?, device.upload(&[3.0f32; 4], [4, 1])?);
    /// let mut log_p = device.zeros(DataType::F32, [1, 4])?;
    /// device.run(Gemm::new(&hidden, head.t(), &mut log_p).log_softmax())?;
    /// assert!(log_p.read::<f32>()?.iter().all(|log_p| (log_p - 0.25f32.ln()).abs() < 1e-6));
    /// # Ok::<(), warpweft::Error>(())
    /// ```
    pub fn log_softmax(self) -> Self {
        self.across_rows(Operation::LogSoftmax)
    }

    /// Reduces each row to the logarithm of the sum of its exponentials, into a D of one column.
    /// The M by N logits are never stored.
    ///
    /// ```
    /// # use warpweft::{DataType, Device, Gemm};
    /// let device = Device::auto()?;
    /// let (hidden, head) = (device.upload(&[1.0f32], [1, 1])?, device.upload(&[3.0f32; 4], [4, 1])?);
    /// let mut total = device.zeros(DataType::F32, [1, 1])?;
    /// device.run(Gemm::new(&hidden, head.t(), &mut total).logsumexp())?;
    /// assert!((total.read::<f32>()?[0] - 3.0 - 4f32.ln()).abs() < 1e-6);
    /// # Ok::<(), warpweft::Error>(())
    /// ```
    pub fn logsumexp(self) -> Self {
        self.across_rows(Operation::LogSumExp)
    }

    /// [`Self::logsumexp`] into a D of two columns, whose second is each row's logit at a column.
    ///
    /// `columns` is i32 `[M, 1]`, and one that is out of range gives NaN. The first column of D
    /// minus the second is the cross-entropy.
    ///
    /// ```
    /// # use warpweft::{DataType, Device, Gemm};
    /// let device = Device::auto()?;
    /// let hidden = device.upload(&[1.0f32], [1, 1])?;
    /// let head = device.upload(&[2.0f32, 2.0], [2, 1])?;
    /// let labels = device.upload(&[1], [1, 1])?;
    /// let mut terms = device.zeros(DataType::F32, [1, 2])?;
    /// device.run(Gemm::new(&hidden, head.t(), &mut terms).logsumexp_picking(&labels))?;
    /// let terms = terms.read::<f32>()?;
    /// assert!((terms[0] - terms[1] - 2f32.ln()).abs() < 1e-6);
    /// # Ok::<(), warpweft::Error>(())
    /// ```
    pub fn logsumexp_picking(self, columns: impl Into<View<'a>>) -> Self {
        Self { picks: Some(columns.into()), ..self.logsumexp() }
    }

    /// Hides column `j` from row `i` of a softmax unless `j <= i + N - M`. Hidden tiles are not multiplied.
    ///
    /// ```
    /// # use warpweft::{DataType, Device, Gemm};
    /// let device = Device::auto()?;
    /// let (heads, tokens) = (3, 2);
    /// let x = device.upload(&[1.0f32; 6], [heads, tokens, 1])?;
    /// let mut p = device.zeros(DataType::F32, [heads, tokens, tokens])?;
    /// device.run(Gemm::new(&x, x.t(), &mut p).softmax().causal())?;
    /// assert_eq!(p.read::<f32>()?, [1.0, 0.0, 0.5, 0.5].repeat(heads));
    /// # Ok::<(), warpweft::Error>(())
    /// ```
    pub fn causal(self) -> Self {
        Self { causal: true, ..self }
    }

    /// Multiplies each row of an int4 product by its f32 in `scales` `[M, 1]`. D must be a float.
    /// [`Self::quantize_rows`] has an example.
    pub fn row_scales(self, scales: impl Into<View<'a>>) -> Self {
        Self {
            row_scales: Some(scales.into()),
            ..self.only_once("row_scales", |gemm| gemm.row_scales.is_some())
        }
    }

    /// Multiplies each column of an int4 product by its f32 in `scales` `[1, N]`. D must be a float.
    pub fn column_scales(self, scales: impl Into<View<'a>>) -> Self {
        Self {
            column_scales: Some(scales.into()),
            ..self.only_once("column_scales", |gemm| gemm.column_scales.is_some())
        }
    }

    /// Cuts the rows of A `[M, K]` and D `[M, N]` among the matrices of B `[G, K, N]`, as a
    /// mixture-of-experts layer does.
    ///
    /// `ends` holds each group's end row, as G i32 on the device. Rows after the last end become
    /// zeros. C may have a batch of G, so `[G, 1, N]` is a bias for each group. See [`Sizes`].
    ///
    /// ```
    /// # use warpweft::{DataType, Device, Gemm};
    /// let device = Device::auto()?;
    /// let tokens = device.upload(&[1.0f32; 4], [4, 1])?;
    /// let experts = device.upload(&[10.0f32, 20.0], [2, 1, 1])?;
    /// let ends = device.upload(&[1, 3], [1, 2])?;
    /// let mut out = device.zeros(DataType::F32, [4, 1])?;
    /// device.run(Gemm::new(&tokens, experts.t(), &mut out).ragged_rows(&ends))?;
    /// assert_eq!(out.read::<f32>()?, [10.0, 20.0, 20.0, 0.0]);
    /// # Ok::<(), warpweft::Error>(())
    /// ```
    pub fn ragged_rows(self, ends: impl Into<View<'a>>) -> Self {
        self.sized(Sizes::RaggedRows, ends.into())
    }

    /// Computes only the first `counts[g]` rows of each matrix of a batch of G.
    ///
    /// `counts` is G i32 on the device. The other rows of D stay as they were. See [`Sizes`].
    ///
    /// ```
    /// # use warpweft::{DataType, Device, Gemm};
    /// let device = Device::auto()?;
    /// let (tokens, experts) = (device.upload(&[1.0f32; 4], [2, 2, 1])?, device.upload(&[10.0f32, 20.0], [2, 1, 1])?);
    /// let counts = device.upload(&[1, 2], [1, 2])?;
    /// let mut out = device.zeros(DataType::F32, [2, 2, 1])?;
    /// device.run(Gemm::new(&tokens, experts.t(), &mut out).masked_rows(&counts))?;
    /// assert_eq!(out.read::<f32>()?, [10.0, 0.0, 20.0, 20.0]);
    /// # Ok::<(), warpweft::Error>(())
    /// ```
    pub fn masked_rows(self, counts: impl Into<View<'a>>) -> Self {
        self.sized(Sizes::MaskedRows, counts.into())
    }

    /// Cuts the K of A `[M, K]` and B `[K, N]` among the matrices of D `[G, M, N]`, as the gradient
    /// of the experts' weights does.
    ///
    /// `ends` holds each group's end along K, as G i32 on the device. It is fastest with A
    /// column-major and B row-major, so that no group starts in the middle of a line. See [`Sizes`].
    ///
    /// ```
    /// # use warpweft::{DataType, Device, Gemm};
    /// let device = Device::auto()?;
    /// let (tokens, errors) = (device.upload(&[1.0f32, 2.0, 4.0], [3, 1])?, device.upload(&[1.0f32; 3], [3, 1])?);
    /// let ends = device.upload(&[1, 3], [1, 2])?;
    /// let mut gradients = device.zeros(DataType::F32, [2, 1, 1])?;
    /// device.run(Gemm::new(errors.t(), &tokens, &mut gradients).ragged_k(&ends))?;
    /// assert_eq!(gradients.read::<f32>()?, [1.0, 6.0]);
    /// # Ok::<(), warpweft::Error>(())
    /// ```
    pub fn ragged_k(self, ends: impl Into<View<'a>>) -> Self {
        self.sized(Sizes::RaggedK, ends.into())
    }

    /// Gives each matrix of a batch of G its own M, N and K, which select the top left corners.
    ///
    /// `shapes` is i32 `[G, 3]` on the device. The rest of D stays as it was. See [`Sizes`].
    ///
    /// ```
    /// # use warpweft::{DataType, Device, Gemm};
    /// let device = Device::auto()?;
    /// let ones = device.upload(&[1.0f32; 2 * 8], [2, 8])?;
    /// let shapes = device.upload(&[1, 2, 5], [1, 3])?;
    /// let mut d = device.zeros(DataType::F32, [2, 2])?;
    /// device.run(Gemm::new(&ones, ones.t(), &mut d).live_shapes(&shapes))?;
    /// assert_eq!(d.read::<f32>()?, [5.0, 5.0, 0.0, 0.0]);
    /// # Ok::<(), warpweft::Error>(())
    /// ```
    pub fn live_shapes(self, shapes: impl Into<View<'a>>) -> Self {
        self.sized(Sizes::LiveShapes, shapes.into())
    }

    pub(crate) fn sized(self, sizes: Sizes, list: View<'a>) -> Self {
        let lies_flat = sizes.per_group() == 1 && list.shape().rows == 1;
        let live_sizes = Some(if lies_flat { list.t() } else { list });
        Self { sizes, live_sizes, ..self.only_once("a list of sizes", |gemm| gemm.live_sizes.is_some()) }
    }

    fn across_rows(self, operation: Operation) -> Self {
        Self { operation, ..self.only_once("a softmax or logsumexp", |gemm| gemm.operation.is_softmax()) }
    }

    fn only_once(self, option: &'static str, is_set: fn(&Self) -> bool) -> Self {
        Self { given_twice: self.given_twice.or(is_set(&self).then_some(option)), ..self }
    }

    /// What beta multiplies: the given C, D itself, or nothing when beta is 0.
    pub(crate) fn addend(&self) -> Option<View<'_>> {
        let in_place = || View::new(self.d.matrix, self.d.geometry);
        (self.beta != 0.0).then(|| self.c.unwrap_or_else(in_place))
    }

    /// The matrices behind A, B, C and D. D stands in for a C that is not read.
    pub(crate) fn matrices(&self) -> [&Matrix; 4] {
        let c = self.addend().map_or(self.d.matrix, |c| c.matrix);
        [self.a.matrix, self.b.matrix, c, self.d.matrix]
    }

    /// The least alignment among A and B, in bytes.
    pub(crate) fn alignment(&self) -> usize {
        self.a.geometry.alignment().min(self.b.geometry.alignment())
    }

    /// The small operands that go with A and with B. See [`Group::a_side`](crate::schedule::Group::a_side).
    pub(crate) fn sides(&self) -> [Option<View<'a>>; 2] {
        let [a, b, _] = self.block_scales.map(|given| given.map(|(scales, _)| scales));
        match self.weights {
            Some(weights) => [weights.order.as_ref().map(Matrix::view), Some(weights.scales.view())],
            None => [self.row_scales.or(self.picks).or(a), self.column_scales.or(b)],
        }
    }

    /// The choices that every group of a launch must share, besides its signature.
    pub(crate) fn variant(&self) -> Variant {
        Variant {
            sizes: self.sizes,
            causal: self.causal,
            weights: self.weights.map(Weights::format),
            scalings: self.block_scales.map(|given| given.map(|(_, scaling)| scaling)),
        }
    }
}

impl From<Geometry> for Format {
    fn from(geometry: Geometry) -> Self {
        Self::new(geometry.data_type, geometry.layout)
    }
}

impl<'a> AsRef<[Gemm<'a>]> for Gemm<'a> {
    fn as_ref(&self) -> &[Self] {
        std::slice::from_ref(self)
    }
}

impl<'a> AsMut<[Gemm<'a>]> for Gemm<'a> {
    fn as_mut(&mut self) -> &mut [Self] {
        std::slice::from_mut(self)
    }
}
