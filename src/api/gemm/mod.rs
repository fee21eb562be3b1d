//! One product, with its operands.

mod check;
mod epilogue;
mod scales;
mod sizes;

use std::collections::HashSet;

use super::{View, ViewMut, Weights};
use crate::base::{DataType, Geometry, Result, error};
use crate::spec::{
    Arithmetic, Format, GemmSpec, Operation, Problem, Role, Signature, WeightFormat, each_group,
};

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
    /// Lent for writing, like any extra whose role is written.
    pub(crate) d: View<'a>,
    /// The other operands that were given. Without a C, beta scales D.
    extras: Vec<(Role, View<'a>)>,
    weights: Option<&'a Weights>,
    pub(crate) spec: GemmSpec,
    pub(crate) alpha: f32,
    pub(crate) beta: f32,
    normalization: f32,
    /// An option whose second value displaced its first.
    given_twice: Option<&'static str>,
}

impl<'a> Gemm<'a> {
    /// `D = A B`. For a weight stored `[N, K]`, as a linear layer's is, pass `weight.t()`.
    pub fn new(a: impl Into<View<'a>>, b: impl Into<View<'a>>, d: impl Into<ViewMut<'a>>) -> Self {
        let (a, b, d) = (a.into(), b.into(), d.into().lent());
        let operation = match [a.data_type(), b.data_type()] {
            [DataType::S4, _] => Operation::Int4,
            [a, b] if a.is_narrow() || b.is_narrow() => Operation::Narrow,
            _ => Operation::Gemm,
        };
        let spec = GemmSpec::labelled(Signature {
            operation,
            a: a.geometry.into(),
            b: b.geometry.into(),
            d: d.data_type(),
        });
        Self {
            a,
            b,
            d,
            extras: Vec::new(),
            weights: None,
            spec,
            alpha: 1.0,
            beta: 0.0,
            normalization: 1.0,
            given_twice: None,
        }
    }

    /// `D = A W^T`, for row-major float activations and quantised weights `[N, K]`.
    ///
    /// D has A's type or is f32. See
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
        let mut gemm = Self { weights: Some(weights), ..Self::new(a, weights.codes.t(), d) };
        if weights.bands.is_some() {
            (gemm.spec.arithmetic, gemm.spec.b.weights) = (Arithmetic::Weights, Some(weights.format()));
        }
        gemm
    }

    /// Quantises each row of row-major floats `x` to s4, for the int4 GEMM.
    ///
    /// `codes` is row-major s4 in `x`'s shape, and `scales` is f32 with one column. A row's scale is its
    /// largest magnitude over 7, and its codes are the nearest multiples of that. A row that is not
    /// finite gets the scale NaN. A row of odd length also clears the rest of its last byte.
    /// [`Step::quantize_rows`](crate::Step::quantize_rows) is the same task, and also makes fp8.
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
        // It is planned as a product of one column whose B is never read.
        let x = x.into();
        let mut gemm = Self::new(x, x.t(), codes).with(Role::OutputScales, scales.into().lent(), "scales");
        gemm.spec.arithmetic = Arithmetic::Quantize;
        gemm
    }

    /// Adds the operand that an option brings.
    pub(crate) fn with(mut self, role: Role, view: View<'a>, option: &'static str) -> Self {
        let was_given = self.extra(role).is_some();
        self.extras.push((role, view));
        self.only_once(option, was_given)
    }

    fn only_once(self, option: &'static str, was_given: bool) -> Self {
        Self { given_twice: self.given_twice.or(was_given.then_some(option)), ..self }
    }

    pub(crate) fn extra(&self, role: Role) -> Option<View<'a>> {
        self.extras.iter().find(|(given, _)| *given == role).map(|&(_, view)| view)
    }

    /// Its weights, unless they are a plain matrix.
    pub(crate) fn packed_weights(&self) -> Option<&'a Weights> {
        self.weights.filter(|weights| weights.bands.is_some())
    }

    /// What beta multiplies: the given C, D itself, or nothing when beta is 0.
    pub(crate) fn addend(&self) -> Option<View<'a>> {
        (self.beta != 0.0).then(|| self.extra(Role::C).unwrap_or(self.d))
    }

    /// All that a run reads or writes, when its weights are read in this `format`.
    pub(super) fn operands(&self, format: Option<WeightFormat>) -> impl Iterator<Item = (Role, View<'a>)> {
        let order = self.weights.and_then(|weights| weights.order.as_ref());
        let implied = [
            (Role::D, Some(self.d)),
            (Role::C, self.addend()),
            (Role::B, Some(self.b)),
            (Role::A, Some(self.a)),
            (Role::WeightScales, self.weights.and_then(|weights| weights.bands.as_ref()).map(View::from)),
            (
                Role::WeightOrder,
                order.filter(|_| format.is_some_and(WeightFormat::is_reordered)).map(View::from),
            ),
        ];
        let given = self.extras.iter().copied().filter(|(role, _)| *role != Role::C);
        implied.into_iter().filter_map(|(role, view)| Some((role, view?))).chain(given)
    }

    /// The operands of [`Self::quantize_rows`], in their roles in its task.
    pub(super) fn as_task(&self) -> impl Iterator<Item = (Role, View<'a>)> {
        let scales = self.extra(Role::OutputScales).map(|scales| (Role::OutputScales, scales));
        [(Role::Input, self.a), (Role::Output, self.d)].into_iter().chain(scales)
    }

    /// The least alignment among A and B, in bytes. Gathering aligns A.
    pub(super) fn alignment(&self) -> usize {
        let of_b = self.b.geometry.alignment();
        if self.spec.gathers { of_b } else { of_b.min(self.a.geometry.alignment()) }
    }

    /// What is left for a kernel, when tasks make `gathered` rows or take the `ungated` product.
    pub(super) fn between_tasks<'t>(&self, gathered: Option<View<'t>>, ungated: Option<View<'t>>) -> Gemm<'t>
    where
        'a: 't,
    {
        let extras = self.extras.iter().copied().filter(|(role, _)| *role != Role::Rows).collect();
        let spec = self.spec.between_tasks(ungated.is_some());
        Gemm { a: gathered.unwrap_or(self.a), d: ungated.unwrap_or(self.d), extras, spec, ..*self }
    }
}

impl Problem {
    /// The problem that these groups pose.
    pub fn of<'a>(groups: impl AsRef<[Gemm<'a>]>) -> Result<Self> {
        let groups = groups.as_ref();
        let first = groups
            .first()
            .ok_or_else(|| error!(Shape, "an empty list of groups has no types to plan for"))?;
        let mut spec = first.spec;
        spec.b.weights = spec.b.weights.map(|own| shared_weight_format(groups).unwrap_or(own));
        each_group(groups, |_, group| group.expect_activations())?;
        spec.validate()?;
        let mut extents = Vec::with_capacity(groups.len());
        each_group(groups, |_, group| {
            group.expect_in(&spec)?;
            group.extents().map(|found| extents.push(found))
        })?;
        let alignment = groups.iter().map(Gemm::alignment).min();
        let widest = |[a, b]: [usize; 2], group: &Gemm<'_>| {
            [a.max(group.a.geometry.leading_dimension), b.max(group.b.geometry.leading_dimension)]
        };
        Ok(Self { spec, groups: extents, alignment, leading_dimensions: groups.iter().fold([0; 2], widest) })
    }
}

/// The first of the groups' formats of weights that serves them all.
fn shared_weight_format(groups: &[Gemm<'_>]) -> Option<WeightFormat> {
    let all = || groups.iter().filter_map(|group| group.packed_weights());
    let mut tried = HashSet::new();
    let mut formats = all().map(|weights| weights.format()).filter(|&format| tried.insert(format));
    formats.find(|&format| all().all(|weights| weights.can_be_read_as(format)))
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
