//! A copy of an operand in host memory, in the type and layout that it has on the device.

use std::ops::Range;
use std::sync::{Arc, LazyLock};

use half::{bf16, f16};

use super::bound::grain;
use super::narrow;
use crate::api::View;
use crate::base::{DataType, Geometry, Region, Result, Scaling, blocking, zeroed_vec};
use crate::spec::Role;

/// The value of every 16-bit pattern. Looking one up is faster than converting an f16.
type Values = LazyLock<Vec<f32>>;
static F16: Values = LazyLock::new(|| (0..=u16::MAX).map(|bits| f16::from_bits(bits).into()).collect());
static BF16: Values = LazyLock::new(|| (0..=u16::MAX).map(|bits| bf16::from_bits(bits).into()).collect());

/// Lines are widened to f64 this many elements at a time, so that a long one takes no more memory.
pub(super) const STRETCH: usize = 1 << 16;

/// Cuts a range into stretches.
pub(super) fn stretches(Range { start, end }: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    (start..end).step_by(STRETCH).map(move |first| first..end.min(first + STRETCH))
}

#[derive(Clone)]
pub(super) struct HostMatrix {
    bytes: Arc<Vec<u8>>,
    geometry: Geometry,
    /// 0 along an axis of extent 1, which repeats the operand along it.
    strides: [usize; 3],
    /// The scales that multiply the elements as they are read. The rows are their lines.
    scales: Option<Arc<(HostMatrix, Scaling)>>,
}

impl HostMatrix {
    pub fn new(bytes: Arc<Vec<u8>>, geometry: Geometry) -> Self {
        let extents = [geometry.shape.batch, geometry.shape.rows, geometry.shape.columns];
        let strides =
            std::array::from_fn(|axis| if extents[axis] > 1 { geometry.strides()[axis] } else { 0 });
        Self { bytes, geometry, strides, scales: None }
    }

    pub fn scaled(self, scales: Option<(Self, Scaling)>) -> Self {
        Self { scales: scales.map(Arc::new), ..self }
    }

    pub fn unscaled(&self) -> Self {
        self.clone().scaled(None)
    }

    pub fn scales(&self) -> Option<(&Self, Scaling)> {
        self.scales.as_deref().map(|(scales, scaling)| (scales, *scaling))
    }

    /// The largest power of two, up to 1, that divides the scales of a row's first `length` elements.
    pub fn grain_of_scales(&self, [batch, row]: [usize; 2], length: usize) -> f64 {
        let Some((scales, scaling)) = self.scales() else { return 1.0 };
        let line = scales.elements([batch, row / scaling.lines, 0], length.div_ceil(scaling.length));
        line.map(grain).fold(1.0, f64::min)
    }

    pub fn download<Access>(view: &View<'_, Access>) -> Result<Self> {
        let span = view.geometry.byte_span();
        let mut bytes = zeroed_vec(span.len())?;
        if !span.is_empty() {
            let backend = view.matrix.device.backend();
            blocking::wait(backend.read(&view.matrix.buffer, span.start, &mut bytes))?;
        }
        Ok(Self::new(Arc::new(bytes), Geometry { offset: 0, ..view.geometry }))
    }

    pub fn download_all<'v>(views: impl Iterator<Item = (Role, View<'v>)>) -> Result<Vec<(Role, Self)>> {
        views.map(|(role, view)| Ok((role, Self::download(&view)?))).collect()
    }

    /// From its first element to its last.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes[self.geometry.byte_span()]
    }

    pub fn data_type(&self) -> DataType {
        self.geometry.data_type
    }

    pub fn matrices(&self) -> usize {
        self.geometry.shape.batch
    }

    pub fn axes(&self) -> [usize; 4] {
        self.geometry.axes()
    }

    /// One of its heads. A lone head stands for any.
    pub fn head(&self, head: usize) -> Self {
        let Geometry { offset, heads, head_stride, .. } = self.geometry;
        let offset = offset + if heads > 1 { head * head_stride } else { 0 };
        Self { geometry: Geometry { offset, ..self.geometry }, ..self.clone() }
    }

    pub fn columns(&self) -> usize {
        self.geometry.shape.columns
    }

    /// The same operand, with the place `[batch, row, column]` as its first. That must start a
    /// block of the scales, along an axis that has several.
    pub fn starting_at(&self, place @ [batch, row, column]: [usize; 3]) -> Self {
        let scales = self.scales().map(|(scales, scaling)| {
            (scales.starting_at([batch, row / scaling.lines, column / scaling.length]), scaling)
        });
        Self { geometry: Geometry { offset: self.position(place), ..self.geometry }, ..self.clone() }
            .scaled(scales)
    }

    fn position(&self, [batch, row, column]: [usize; 3]) -> usize {
        let [batch_stride, row_stride, column_stride] = self.strides;
        self.geometry.offset + batch * batch_stride + row * row_stride + column * column_stride
    }

    pub fn rows(&self) -> usize {
        self.geometry.shape.rows
    }

    /// The rows of one row-major matrix of floats that a list names. Any other number gives zeros.
    pub fn gathered(&self, list: &[i32]) -> Result<Self> {
        let data_type = self.data_type();
        let geometry = Region::new([list.len(), self.columns()]).resolve(data_type)?;
        let (mut bytes, length) = (zeroed_vec(geometry.byte_span().end)?, data_type.bytes(self.columns()));
        for (target, &row) in bytes.chunks_mut(length.max(1)).zip(list) {
            if let Some(row) = usize::try_from(row).ok().filter(|&row| row < self.rows()) {
                target.copy_from_slice(&self.bytes[data_type.bytes(self.position([0, row, 0]))..][..length]);
            }
        }
        Ok(Self::new(Arc::new(bytes), geometry))
    }

    pub fn transposed(&self) -> Self {
        Self::new(self.bytes.clone(), self.geometry.transposed())
    }

    /// Fills `targets` with the elements of a row, from the place `[batch, row, column]` on.
    pub fn widen<'t>(&self, place: [usize; 3], mut targets: impl ExactSizeIterator<Item = &'t mut f64>) {
        let Some((scales, scaling)) = self.scales() else { return self.widen_times(1.0, place, targets) };
        let [batch, row, mut column] = place;
        while targets.len() > 0 {
            let scale = scales.element([batch, row / scaling.lines, column / scaling.length]);
            let length = scaling.length - column % scaling.length;
            self.widen_times(scale, [batch, row, column], targets.by_ref().take(length));
            column += length;
        }
    }

    fn widen_times<'t>(&self, scale: f64, place: [usize; 3], targets: impl Iterator<Item = &'t mut f64>) {
        let (first, stride) = (self.position(place), self.strides[2]);
        let bytes = self.bytes.as_slice();
        let (halves, words) = (bytes.as_chunks().0, bytes.as_chunks().0);
        match self.data_type() {
            narrow @ (DataType::F16 | DataType::BF16) => {
                let values = if narrow == DataType::F16 { F16.as_slice() } else { BF16.as_slice() };
                fill(targets, first, stride, |at| {
                    scale * f64::from(values[usize::from(u16::from_le_bytes(halves[at]))])
                });
            }
            DataType::F32 => fill(targets, first, stride, |at| f32::from_le_bytes(words[at]).into()),
            DataType::I32 => fill(targets, first, stride, |at| i32::from_le_bytes(words[at]).into()),
            DataType::S4 => {
                fill(targets, first, stride, |at| ((bytes[at / 2] << (4 - at % 2 * 4)) as i8 >> 4).into());
            }
            narrow => {
                let (values, bits) = (narrow::values(narrow), narrow.bits());
                let pair =
                    |at: usize| usize::from(bytes[at]) | usize::from(*bytes.get(at + 1).unwrap_or(&0)) << 8;
                match bits {
                    8 => fill(targets, first, stride, |at| scale * values[usize::from(bytes[at])]),
                    _ => fill(targets, first * bits, stride * bits, |bit| {
                        scale * values[pair(bit / 8) >> (bit % 8) & (values.len() - 1)]
                    }),
                }
            }
        }
    }

    pub fn element(&self, place: [usize; 3]) -> f64 {
        let mut element = 0.0;
        self.widen(place, std::slice::from_mut(&mut element).iter_mut());
        element
    }

    pub fn line(&self, place: [usize; 3], length: usize) -> Vec<f64> {
        let mut line = vec![0.0; length];
        self.widen(place, line.iter_mut());
        line
    }

    /// [`Self::line`] for one of any length.
    pub fn elements(&self, [batch, row, column]: [usize; 3], length: usize) -> impl Iterator<Item = f64> {
        stretches(column..column + length)
            .flat_map(move |part| self.line([batch, row, part.start], part.len()))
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
