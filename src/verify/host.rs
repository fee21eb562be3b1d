//! A copy of an operand in host memory, in the type and layout that it has on the device.

use std::sync::{Arc, LazyLock};

use half::{bf16, f16};

use crate::element::DataType;
use crate::error::{Result, zeroed_vec};
use crate::region::Geometry;
use crate::view::View;

/// The value of every 16-bit pattern. Looking one up is faster than converting an f16.
type Values = LazyLock<Vec<f32>>;
static F16: Values = LazyLock::new(|| (0..=u16::MAX).map(|bits| f16::from_bits(bits).into()).collect());
static BF16: Values = LazyLock::new(|| (0..=u16::MAX).map(|bits| bf16::from_bits(bits).into()).collect());

#[derive(Clone)]
pub(super) struct HostMatrix {
    bytes: Arc<Vec<u8>>,
    geometry: Geometry,
    /// 0 along an axis of extent 1, which repeats the operand along it.
    strides: [usize; 3],
}

impl HostMatrix {
    pub fn new(bytes: Arc<Vec<u8>>, geometry: Geometry) -> Self {
        let extents = [geometry.shape.batch, geometry.shape.rows, geometry.shape.columns];
        let strides =
            std::array::from_fn(|axis| if extents[axis] > 1 { geometry.strides()[axis] } else { 0 });
        Self { bytes, geometry, strides }
    }

    pub fn download<Access>(view: &View<'_, Access>) -> Result<Self> {
        let span = view.geometry.byte_span();
        let mut bytes = zeroed_vec(span.len())?;
        if !span.is_empty() {
            let backend = view.matrix.device.backend();
            pollster::block_on(backend.read(&view.matrix.buffer, span.start, &mut bytes))?;
        }
        Ok(Self::new(Arc::new(bytes), Geometry { offset: 0, ..view.geometry }))
    }

    pub fn data_type(&self) -> DataType {
        self.geometry.data_type
    }

    pub fn matrices(&self) -> usize {
        self.geometry.shape.batch
    }

    pub fn columns(&self) -> usize {
        self.geometry.shape.columns
    }

    /// The same operand, with the place `[batch, row, column]` as its first.
    pub fn starting_at(&self, place: [usize; 3]) -> Self {
        Self { geometry: Geometry { offset: self.position(place), ..self.geometry }, ..self.clone() }
    }

    fn position(&self, [batch, row, column]: [usize; 3]) -> usize {
        let [batch_stride, row_stride, column_stride] = self.strides;
        self.geometry.offset + batch * batch_stride + row * row_stride + column * column_stride
    }

    pub fn transposed(&self) -> Self {
        Self::new(self.bytes.clone(), self.geometry.transposed())
    }

    /// Fills `targets` with the elements of a row, from the place `[batch, row, column]` on.
    pub fn widen<'t>(&self, place: [usize; 3], targets: impl Iterator<Item = &'t mut f64>) {
        let (first, stride) = (self.position(place), self.strides[2]);
        let bytes = self.bytes.as_slice();
        let (halves, words) = (bytes.as_chunks().0, bytes.as_chunks().0);
        match self.data_type() {
            narrow @ (DataType::F16 | DataType::BF16) => {
                let values = if narrow == DataType::F16 { F16.as_slice() } else { BF16.as_slice() };
                fill(targets, first, stride, |at| values[usize::from(u16::from_le_bytes(halves[at]))].into());
            }
            DataType::F32 => fill(targets, first, stride, |at| f32::from_le_bytes(words[at]).into()),
            DataType::I32 => fill(targets, first, stride, |at| i32::from_le_bytes(words[at]).into()),
            DataType::S4 => {
                fill(targets, first, stride, |at| ((bytes[at / 2] << (4 - at % 2 * 4)) as i8 >> 4).into());
            }
        }
    }

    pub fn element(&self, place: [usize; 3]) -> f64 {
        let mut element = 0.0;
        self.widen(place, std::iter::once(&mut element));
        element
    }

    /// The byte that lies `distance` bytes past the start of an element.
    pub fn byte(&self, place: [usize; 3], distance: usize) -> u8 {
        self.bytes[self.data_type().bytes(self.position(place)) + distance]
    }

    /// `length` elements of a row, from the place `[batch, row, column]` on.
    pub fn line(&self, place: [usize; 3], length: usize) -> Vec<f64> {
        let mut line = vec![0.0; length];
        self.widen(place, line.iter_mut());
        line
    }
}

fn fill<'t>(
    targets: impl Iterator<Item = &'t mut f64>,
    mut at: usize,
    stride: usize,
    value: impl Fn(usize) -> f64,
) {
    for target in targets {
        *target = value(at);
        at += stride;
    }
}
