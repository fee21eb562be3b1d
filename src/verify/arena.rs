//! Laying out one operand of many groups in one allocation, with fences between them.

use std::ops::Range;
use std::sync::Arc;

use rayon::prelude::*;

use super::host::HostMatrix;
use super::report::Stray;
use super::setup::Setup;
use crate::api::{Device, Matrix};
use crate::base::{DataType, Geometry, Region, Result, Shape, ensure, zeroed_vec};
use crate::spec::Format;

/// The least width of a guard band in bytes, and the boundary that every group starts on.
const GUARD: usize = 256;
/// Surrounds outputs. It is no NaN, so that a stray store of one shows too.
pub(super) const FENCE: u8 = 0x5A;

/// Fills a line, given its group and the number of the group's elements before it.
pub(super) type Content<'a> = dyn Fn(usize, usize, &mut [u8]) + Sync + 'a;

/// A byte that, repeated, is NaN, or an i32 that no int4 sum reaches, or packed values that spoil any sum.
pub(super) fn poison(data_type: DataType) -> u8 {
    match data_type {
        DataType::I32 => 0x80,
        _ if data_type.packing() > 1 => 0x77,
        _ => 0xFF,
    }
}

/// The least multiple of [`GUARD`] that holds whole elements.
fn guard(data_type: DataType) -> usize {
    GUARD * (data_type.bits() >> data_type.bits().trailing_zeros())
}

/// The bits of a line's last byte that lie past its `length` elements.
fn spare_bits(data_type: DataType, length: usize) -> u8 {
    !(u8::MAX >> (8 * data_type.bytes(length) - length * data_type.bits()))
}

/// One group's part of an arena: a guard band, evenly spaced lines, and another guard band.
pub(super) struct Slot {
    group: usize,
    pub geometry: Geometry,
    bytes: Range<usize>,
    /// From one matrix of the batch to the next.
    lines_per_matrix: usize,
    /// The rows and columns of each matrix that sizes on the device leave in use.
    pub corners: Option<Vec<[usize; 2]>>,
}

impl Slot {
    fn new(group: usize, shape: Shape, format: Format, start: usize, setup: &Setup) -> Result<Self> {
        let Format { data_type, layout } = format;
        let whole_bytes =
            |elements: usize| elements.min(usize::MAX / 4).next_multiple_of(data_type.packing());
        let [outer, inner] = layout.outer_first([shape.rows, shape.columns]);
        let leading_dimension = whole_bytes(inner) + whole_bytes(setup.padding);
        let lines_per_matrix = outer + usize::from(setup.padding > 0);
        let guard = guard(data_type);
        let region = Region::new(shape)
            .layout(layout)
            .offset((start + guard) / guard * (guard * 8 / data_type.bits()) + whole_bytes(setup.offset))
            .leading_dimension(leading_dimension)
            .batch_stride(lines_per_matrix.saturating_mul(leading_dimension));
        let geometry = region.resolve(data_type)?;
        let end = geometry.byte_span().end.next_multiple_of(guard) + guard;
        Ok(Self { group, geometry, bytes: start..end, lines_per_matrix, corners: None })
    }

    /// Where the lines lie within the slot's bytes, and the bytes from one to the next.
    fn body(&self) -> (Range<usize>, usize) {
        let span = self.geometry.byte_span();
        let pitch = self.geometry.data_type.bytes(self.geometry.leading_dimension);
        (span.start - self.bytes.start..span.end - self.bytes.start, pitch.max(1))
    }

    /// The number of elements before a line and in it. A spare line has none in it.
    fn line(&self, index: usize) -> (usize, usize) {
        let Geometry { shape, layout, .. } = self.geometry;
        let [outer, inner] = layout.outer_first([shape.rows, shape.columns]);
        let (batch, line) = (index / self.lines_per_matrix, index % self.lines_per_matrix);
        ((batch * outer + line) * inner, if line < outer { inner } else { 0 })
    }

    /// The number of a line's elements that a run may use, if it has that many.
    fn live_length(&self, index: usize) -> usize {
        let Some(corners) = &self.corners else { return usize::MAX };
        let [outer, inner] = self.geometry.layout.outer_first(corners[index / self.lines_per_matrix]);
        if index % self.lines_per_matrix < outer { inner } else { 0 }
    }

    fn paint(&self, bytes: &mut [u8], content: Option<&Content<'_>>, surround: u8) {
        let (data_type, (body, pitch)) = (self.geometry.data_type, self.body());
        bytes[..body.start].fill(surround);
        bytes[body.end..].fill(surround);
        bytes[body].par_chunks_mut(pitch).enumerate().for_each(|(index, line)| {
            let (first, length) = self.line(index);
            let length = length.min(self.live_length(index));
            let (elements, gap) = line.split_at_mut(data_type.bytes(length));
            match content {
                Some(fill) => fill(self.group, first, elements),
                None => elements.fill(poison(data_type)),
            }
            if let Some(last) = elements.last_mut() {
                *last ^= (*last ^ surround) & spare_bits(data_type, length);
            }
            gap.fill(surround);
        });
    }

    fn stray(&self, arena: &[u8]) -> Option<Stray> {
        let (bytes, (body, pitch)) = (&arena[self.bytes.clone()], self.body());
        let gaps = body.clone().step_by(pitch).enumerate().map(|(index, start)| {
            start + self.geometry.data_type.bytes(self.line(index).1)..body.end.min(start + pitch)
        });
        let outside = (0..body.start).chain(gaps.flatten()).chain(body.end..bytes.len());
        // The quantiser owns whole rows of s4, with their padding.
        let data_type = self.geometry.data_type;
        let shared = body.clone().step_by(pitch).enumerate().filter_map(|(index, start)| {
            let length = self.line(index).1;
            let last = start + data_type.bytes(length) - 1;
            (data_type.is_narrow() && (bytes[last] ^ FENCE) & spare_bits(data_type, length) != 0)
                .then_some(last)
        });
        let mut changed = outside.filter(|&at| bytes[at] != FENCE).chain(shared);
        let first = changed.next()? as isize - body.start as isize;
        Some(Stray { group: self.group, bytes: 1 + changed.count(), first })
    }
}

/// The layout and the first content of one allocation.
pub(super) struct Arena {
    pub data_type: DataType,
    pub slots: Vec<Slot>,
    pub image: Arc<Vec<u8>>,
}

impl Arena {
    /// Lays out the groups, given by number and shape. The image stays empty until it is painted.
    pub fn new(groups: &[(usize, Shape)], format: Format, setup: &Setup) -> Result<Self> {
        let mut arena = Self { data_type: format.data_type, slots: Vec::new(), image: Arc::default() };
        for &(group, shape) in groups {
            arena.slots.push(Slot::new(group, shape, format, arena.bytes(), setup)?);
        }
        let bytes = arena.bytes();
        ensure!(bytes / GUARD <= i32::MAX as usize, OutOfMemory, "an operand would take {bytes} bytes");
        Ok(arena)
    }

    pub fn bytes(&self) -> usize {
        self.slots.last().map_or(0, |slot| slot.bytes.end)
    }

    pub fn allocate(&self, device: &Device) -> Result<Matrix> {
        let guard = guard(self.data_type);
        device.zeros(self.data_type, [self.bytes() / guard, guard * 8 / self.data_type.bits()])
    }

    /// Makes the image: generated elements or else poison, amid bytes of `surround`.
    pub fn paint(&mut self, content: Option<&Content<'_>>, surround: u8) -> Result<()> {
        let mut image = zeroed_vec(self.bytes())?;
        let mut rest = image.as_mut_slice();
        let parts: Vec<_> =
            self.slots.iter().filter_map(|slot| rest.split_off_mut(..slot.bytes.len())).collect();
        self.slots.par_iter().zip(parts).for_each(|(slot, bytes)| slot.paint(bytes, content, surround));
        self.image = Arc::new(image);
        Ok(())
    }

    /// Each group's operand, in `bytes` that are laid out as this arena.
    pub fn operands(&self, bytes: &Arc<Vec<u8>>) -> impl Iterator<Item = HostMatrix> {
        self.slots.iter().map(|slot| HostMatrix::new(bytes.clone(), slot.geometry))
    }

    /// The groups around which `bytes` no longer hold the fence.
    pub fn strays(&self, bytes: &[u8]) -> Vec<Stray> {
        self.slots.par_iter().filter_map(|slot| slot.stray(bytes)).collect()
    }
}
