//! One product, with its operands.

use crate::element::DataType;
use crate::error::{Result, ensure, error};
use crate::matrix::Matrix;
use crate::problem::{Extents, Format, Operation};
use crate::region::Geometry;
use crate::sizes::Sizes;
use crate::view::{View, ViewMut};

/// One group of an operation: `D = alpha A B + beta C`, with A `[M, K]`, B `[K, N]` and D `[M, N]`.
///
/// [`Device::run`](crate::Device::run) and [`Plan::run`](crate::Plan::run) take one, or a list
/// that runs as a single grouped launch. The groups of a list may differ in everything except the
/// operation, the types, and the layouts of A and B.
///
/// D sets the batch. An A, B or C that holds one matrix is shared across it, and a C of one row or
/// one column is repeated. With [`DataType::S4`] inputs the product is the exact int4 GEMM.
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
    softmax: bool,
    pub(crate) sizes: Sizes,
    /// The sizes on the device, with a row for each group.
    pub(crate) live_sizes: Option<View<'a>>,
}

impl<'a> Gemm<'a> {
    /// `D = A B`. For a weight stored `[N, K]`, as a linear layer's is, pass `weight.t()`.
    pub fn new(a: impl Into<View<'a>>, b: impl Into<View<'a>>, d: impl Into<ViewMut<'a>>) -> Self {
        Self {
            a: a.into(),
            b: b.into(),
            c: None,
            d: d.into(),
            alpha: 1.0,
            beta: 0.0,
            softmax: false,
            sizes: Sizes::Host,
            live_sizes: None,
        }
    }

    /// Scales the product.
    pub fn alpha(self, alpha: f32) -> Self {
        Self { alpha, ..self }
    }

    /// Adds `beta` times `c`, which may be of any float type. With a `beta` of 0 it is not read.
    pub fn plus(self, beta: f32, c: impl Into<View<'a>>) -> Self {
        Self { beta, c: Some(c.into()), ..self }
    }

    /// Adds `beta` times the present content of D, so that D is C.
    pub fn accumulate(self, beta: f32) -> Self {
        Self { beta, c: None, ..self }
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
        Self { softmax: true, ..self }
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
    pub fn masked_rows(self, counts: impl Into<View<'a>>) -> Self {
        self.sized(Sizes::MaskedRows, counts.into())
    }

    /// Cuts the K of A `[M, K]` and B `[K, N]` among the matrices of D `[G, M, N]`, as the gradient
    /// of the experts' weights does.
    ///
    /// `ends` holds each group's end along K, as G i32 on the device. It is fastest with A
    /// column-major and B row-major, so that no group starts in the middle of a line. See [`Sizes`].
    pub fn ragged_k(self, ends: impl Into<View<'a>>) -> Self {
        self.sized(Sizes::RaggedK, ends.into())
    }

    /// Gives each matrix of a batch of G its own M, N and K, which select the top left corners.
    ///
    /// `shapes` is i32 `[G, 3]` on the device. The rest of D stays as it was. See [`Sizes`].
    pub fn live_shapes(self, shapes: impl Into<View<'a>>) -> Self {
        self.sized(Sizes::Shapes, shapes.into())
    }

    pub(crate) fn sized(self, sizes: Sizes, list: View<'a>) -> Self {
        let lies_flat = sizes.per_group() == 1 && list.shape().rows == 1;
        Self { sizes, live_sizes: Some(if lies_flat { list.t() } else { list }), ..self }
    }

    /// The number of matrices or device-side groups.
    fn count(&self) -> Result<usize> {
        let Some(list) = self.live_sizes else { return Ok(self.d.shape().batch) };
        let (form, shape, data_type) = (self.sizes, list.shape(), list.data_type());
        ensure!(data_type == DataType::I32, Type, "the sizes for {form} must be i32, not {data_type}");
        let expected = if form == Sizes::Shapes { "[G, 3]" } else { "[1, G] or [G, 1]" };
        ensure!(
            [shape.batch, shape.columns] == [1, form.per_group()],
            Shape,
            "the sizes for {form} must be {expected}, not {shape}"
        );
        Ok(shape.rows)
    }

    pub(crate) fn operation(&self) -> Operation {
        match (self.softmax, self.a.data_type()) {
            (true, _) => Operation::Softmax,
            (false, DataType::S4) => Operation::Int4,
            (false, _) => Operation::Gemm,
        }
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

    /// Checks that the operands' shapes and the scalars agree, and returns the product's extents.
    pub(crate) fn extents(&self) -> Result<Extents> {
        let (a, b, d) = (self.a.shape(), self.b.shape(), self.d.shape());
        ensure!(
            a.columns == b.rows,
            Shape,
            "A is {a} and B is {b}, but A's columns must match B's rows{}",
            if a.columns == b.columns { "; pass b.t() for a B stored [N, K]" } else { "" }
        );
        ensure!(
            [d.rows, d.columns] == [a.rows, b.columns],
            Shape,
            "D is {d}, but A {a} times B {b} has {} rows and {} columns",
            a.rows,
            b.columns
        );
        let extents = Extents::from([self.count()?, d.rows, d.columns, a.columns]);
        let [full_a, full_b, full_d] = self.sizes.shapes(extents);
        let repeats = |extent: usize, full: usize| extent == full || extent == 1;
        let batches = [
            ("A", a, full_a, true),
            ("B", b, full_b, self.sizes != Sizes::RaggedRows),
            ("D", d, full_d, false),
        ];
        for (name, given, full, may_repeat) in batches {
            if given.batch == full.batch || may_repeat && given.batch == 1 {
                continue;
            }
            return Err(match self.sizes {
                Sizes::Host => {
                    error!(Shape, "{name} is {given} and D is {d}, but {name}'s batch must be D's or 1")
                }
                form => {
                    error!(Shape, "{name} is {given}, but {form} in {} groups needs {full}", extents.batch)
                }
            });
        }
        if let Some(c) = self.c.map(|c| c.shape()) {
            ensure!(
                repeats(c.batch, extents.batch) && repeats(c.rows, d.rows) && repeats(c.columns, d.columns),
                Shape,
                "C is {c} and D is {d}, but each extent of C must be D's or 1"
            );
        }
        ensure!(
            self.operation() != Operation::Int4 || (self.alpha, self.beta) == (1.0, 0.0),
            Unsupported,
            "the int4 GEMM is exact, so it takes no alpha, beta or C"
        );
        Ok(extents)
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
