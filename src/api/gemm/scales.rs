//! The options for the scales of s4 and narrow operands.

use super::Gemm;
use crate::api::{View, ViewMut};
use crate::base::{Layout, Result, Scaling, Shape, ensure};
use crate::spec::{Extents, Role};

impl<'a> Gemm<'a> {
    /// Multiplies each row of an int4 product by its f32 in `scales` `[M, 1]`. D must be a float.
    /// [`Self::quantize_rows`] has an example.
    pub fn row_scales(self, scales: impl Into<View<'a>>) -> Self {
        self.with(Role::RowScales, scales.into(), "row_scales")
    }

    /// Multiplies each column of an int4 product by its f32 in `scales` `[1, N]`. D must be a float.
    pub fn column_scales(self, scales: impl Into<View<'a>>) -> Self {
        self.with(Role::ColumnScales, scales.into(), "column_scales")
    }

    /// Scales the blocks of A in a [narrow product](crate::Operation::Narrow).
    ///
    /// `scales` is `[M / lines, K / length]`, rounded up, with any strides. It has a matrix for each
    /// of the batch or of the groups on the device, or one for all. With sizes on the device, a block
    /// must be one row or all of them.
    ///
    /// ```
    /// # use warpweft::{DataType, Device, Gemm, Scaling};
    /// let device = Device::open("cpu")?;
    /// let one = 0x38;
    /// let x = device.upload_bytes(&[one; 256], DataType::E4M3, [1, 256])?;
    /// let weight = device.upload_bytes(&[one; 2 * 256], DataType::E4M3, [2, 256])?;
    /// let x_scales = device.upload(&[1.0f32, 2.0], [1, 2])?;
    /// let weight_scales = device.upload(&[0.5f32, 0.25], [1, 2])?;
    /// let mut y = device.zeros(DataType::F32, [1, 2])?;
    /// let gemm = Gemm::new(&x, weight.t(), &mut y).a_scales(&x_scales, Scaling::blocks(1, 128));
    /// device.run(gemm.b_scales(weight_scales.t(), Scaling::blocks(128, 128)))?;
    /// assert_eq!(y.read::<f32>()?, [128.0; 2]);
    /// # Ok::<(), warpweft::Error>(())
    /// ```
    pub fn a_scales(mut self, scales: impl Into<View<'a>>, scaling: Scaling) -> Self {
        self.spec.a.scaling = Some(scaling);
        self.with(Role::AScales, scales.into(), "a_scales")
    }

    /// [`Self::a_scales`] for B. `scales` is `[K / length, N / lines]`, so the scales of a weight
    /// stored `[N, K]` are transposed as the weight is.
    pub fn b_scales(mut self, scales: impl Into<View<'a>>, scaling: Scaling) -> Self {
        self.spec.b.scaling = Some(scaling);
        self.with(Role::BScales, scales.into(), "b_scales")
    }

    /// Generates a scale for each 16 or 32 values of each row of a narrow D, into `scales`
    /// `[M, N / length]`, rounded up, with D's batch and any strides.
    ///
    /// An element times its scale then stands for `normalization` times the result, as in CUTLASS.
    /// The constant keeps e4m3 scales in their range, and may otherwise be 1. In f32, with `largest`
    /// the largest finite value of D's type:
    ///
    /// ```text
    /// y     = (normalization * alpha) * sum + (normalization * beta) * c
    /// scale = round(max |y| over the block / largest)
    /// d     = round(y / scale), or 0 if the scale is 0
    /// ```
    ///
    /// A ue8m0 scale rounds up, to 2^-127 at least. An e4m3 scale and `d` round to nearest, ties to
    /// even, and saturate at their largest finite value. Either division may be a multiplication by
    /// the reciprocal. A block with a NaN or an infinity gets the scale NaN, and any elements.
    ///
    /// Without scales, a narrow D is `round(y)`. NaN then stays NaN in the 8-bit types, and becomes
    /// `largest` in the others, which have none.
    ///
    /// ```
    /// # use warpweft::{DataType, Device, Gemm, Scaling, quant::unpack_narrow};
    /// let device = Device::auto()?;
    /// let one = 0x38;
    /// let ones = device.upload_bytes(&[one; 32 * 32], DataType::E4M3, [32, 32])?;
    /// let (mut y, mut scales) = (device.zeros(DataType::E2M1, [32, 32])?, device.zeros(DataType::UE8M0, [32, 1])?);
    /// device.run(Gemm::new(&ones, ones.t(), &mut y).d_scales(&mut scales, Scaling::MX, 1.0))?;
    /// assert_eq!(unpack_narrow(&y.read_bytes()?, DataType::E2M1, [32, 32])?[0], 4.0);
    /// assert_eq!(unpack_narrow(&scales.read_bytes()?, DataType::UE8M0, [32, 1])?[0], 8.0);
    /// # Ok::<(), warpweft::Error>(())
    /// ```
    pub fn d_scales(mut self, scales: impl Into<ViewMut<'a>>, scaling: Scaling, normalization: f32) -> Self {
        self.spec.epilogue.scaling = Some(scaling);
        Self { normalization, ..self }.with(Role::DScales, scales.into().lent(), "d_scales")
    }

    /// Alpha and beta, with the normalisation constant in them.
    pub(crate) fn factors(&self) -> [f32; 2] {
        [self.alpha, self.beta].map(|factor| factor * self.normalization)
    }

    /// The block scales of A, B and D.
    pub(crate) fn block_scales(&self) -> [Option<(View<'a>, Scaling)>; 3] {
        let scalings = self.spec.scalings();
        std::array::from_fn(|at| {
            self.extra([Role::AScales, Role::BScales, Role::DScales][at]).zip(scalings[at])
        })
    }

    pub(super) fn check_block_scales(&self, Extents { batch, m, n, k }: Extents) -> Result<()> {
        let (d, constant) = (self.d.geometry, self.normalization);
        ensure!(
            !d.data_type.is_narrow() || d.layout == Layout::RowMajor,
            Shape,
            "a D of {} must be row-major",
            d.data_type
        );
        ensure!(
            constant > 0.0 && constant.is_finite(),
            InvalidArgument,
            "the normalisation constant must be positive and finite, not {constant}"
        );
        let [of_a, of_b] = [Role::AScales, Role::BScales].map(|role| self.spec.matrices_of(role, batch));
        let operands = [("A", [of_a, m, k]), ("B", [of_b, n, k]), ("D", [d.shape.batch, m, n])];
        for ((name, lines), given) in operands.into_iter().zip(self.block_scales()) {
            let Some((scales, scaling)) = given else { continue };
            scaling.validate()?;
            let (needed, held) = (scaling.data_type, scales.data_type());
            ensure!(held == needed, Type, "{name}'s scales must be {needed} for {scaling}, not {held}");
            let (mut expected, found) = (scaling.shape(lines), scales.shape());
            if name == "B" {
                (expected.rows, expected.columns) = (expected.columns, expected.rows);
            }
            let is_shared = name != "D" && found == Shape { batch: 1, ..expected };
            let is_flipped = name == "B" && [found.columns, found.rows] == [expected.rows, expected.columns];
            ensure!(
                found == expected || is_shared,
                Shape,
                "{name}'s scales are {found}, but blocks of {scaling} need {expected}{}",
                if is_flipped && found.rows != found.columns { "; pass scales.t() beside b.t()" } else { "" }
            );
        }
        Ok(())
    }
}
