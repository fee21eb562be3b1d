//! One product, with its operands.

use crate::element::DataType;
use crate::error::{Result, ensure};
use crate::matrix::Matrix;
use crate::problem::{Extents, Format, Operation};
use crate::region::Geometry;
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
}

impl<'a> Gemm<'a> {
    /// `D = A B`. For a weight stored `[N, K]`, as a linear layer's is, pass `weight.t()`.
    pub fn new(a: impl Into<View<'a>>, b: impl Into<View<'a>>, d: impl Into<ViewMut<'a>>) -> Self {
        Self { a: a.into(), b: b.into(), c: None, d: d.into(), alpha: 1.0, beta: 0.0, softmax: false }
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
        let repeats = |extent: usize, full: usize| extent == full || extent == 1;
        for (name, input) in [("A", a), ("B", b)] {
            ensure!(
                repeats(input.batch, d.batch),
                Shape,
                "{name} is {input} and D is {d}, but {name}'s batch must be D's or 1"
            );
        }
        if let Some(c) = self.c.map(|c| c.shape()) {
            ensure!(
                repeats(c.batch, d.batch) && repeats(c.rows, d.rows) && repeats(c.columns, d.columns),
                Shape,
                "C is {c} and D is {d}, but each extent of C must be D's or 1"
            );
        }
        ensure!(
            self.operation() != Operation::Int4 || (self.alpha, self.beta) == (1.0, 0.0),
            Unsupported,
            "the int4 GEMM is exact, so it takes no alpha, beta or C"
        );
        Ok([d.batch, d.rows, d.columns, a.columns].into())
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
