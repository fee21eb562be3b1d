//! Operands for the tests of tasks, which show a write outside their views.

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use warpweft::DataType::S4;
use warpweft::{DataType, Device, Matrix, Region, View, ViewMut};

use crate::support::*;

/// Short and long rows, rows that are no whole vectors, and more rows than a grid's side.
const SHAPES: [[usize; 3]; 8] = [
    [1, 1, 1],
    [3, 5, 7],
    [4, 33, 128],
    [1, 9, 896],
    [2, 3, 4096],
    [1, 2, 4101],
    [1, 2, 40_000],
    [1, 66_000, 8],
];

/// Random values, inside a matrix whose other bytes must not change.
pub struct Embedded {
    matrix: Matrix,
    region: Region,
    /// The elements that the region covers.
    is_inside: Vec<bool>,
    before: Vec<u8>,
}

impl Embedded {
    /// With `gap` elements before the first row and after each.
    pub fn new(
        device: &Device,
        data_type: DataType,
        shape: [usize; 3],
        gap: usize,
        random: &mut Rng,
    ) -> Result<Self> {
        let ([batch, rows, columns], unit) = (shape, if data_type == S4 { 2 } else { 1 });
        let (own, gap) = (columns.next_multiple_of(unit), gap * unit);
        let length = gap + batch * rows * (own + gap);
        let matrix = match data_type.is_wide_float() {
            true => floats(
                device,
                data_type,
                &Vec::from_iter((0..length).map(|_| 8.0 * random.f32() - 3.0)),
                [1, length],
            )?,
            false => {
                device.upload_bytes(&vec![0x5A; length * data_type.bits() / 8], data_type, [1, length])?
            }
        };
        let is_inside = (0..length).map(|at| at >= gap && (at - gap) % (own + gap) < own).collect();
        let region = Region::new(shape).offset(gap).leading_dimension(own + gap);
        Ok(Self { before: matrix.read_bytes()?, matrix, region, is_inside })
    }

    pub fn view(&self) -> View<'_> {
        self.matrix.region(self.region).expect("it fits")
    }

    pub fn view_mut(&mut self) -> ViewMut<'_> {
        self.matrix.region_mut(self.region).expect("it fits")
    }

    pub fn expect_gaps_unchanged(&self) -> Result<()> {
        let bits = self.matrix.data_type().bits();
        for (byte, (old, new)) in self.before.iter().zip(self.matrix.read_bytes()?).enumerate() {
            ensure!(
                *old == new || self.is_inside[byte * 8 / bits],
                "byte {byte} lies outside the view, and was written"
            );
        }
        Ok(())
    }
}

/// Runs the step that an expression makes, and checks it against the reference.
macro_rules! check {
    ($device:expr, $step:expr) => {{
        let reference = warpweft::verify::Reference::capture_step(&$step)?;
        $device.run_step($step)?;
        expect_passed(reference.check_step(&$step)?)
    }};
}
pub(crate) use check;

/// Each shape with rows that are aligned, and with rows that are not, in types that take turns.
pub fn each_layout(mut test: impl FnMut([usize; 3], usize, DataType, &mut Rng) -> Result<()>) -> Result<()> {
    let cases = SHAPES.into_iter().flat_map(|shape| [(shape, 0), (shape, 3), (shape, 16)]);
    for (number, (shape, gap)) in cases.enumerate() {
        let data_type = FLOATS[(number + number / 3) % 3];
        test(shape, gap, data_type, &mut Rng::with_seed(number as u64))
            .with_context(|| format!("case {number}: {shape:?} of {data_type}, with gaps of {gap}"))?;
    }
    Ok(())
}
