//! Loads that widen an operand's elements to f32, and stores that round them back.

use std::ops::Range;
use std::slice;

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use warpweft::backend::Operand;
use warpweft::backend::codes::{self, code_at, set_code};
use warpweft::{DataType, Result};

use super::memory::Allocation;
use super::{CACHE_LINE_BYTES, Floats, Instructions, LINES_AHEAD, Vectors, prefetch, vectorized};

/// One matrix of an operand's batch.
#[derive(Clone, Copy)]
pub struct Plane<'a> {
    memory: &'a Allocation,
    data_type: DataType,
    first: usize,
    row_stride: usize,
    column_stride: usize,
}

impl<'a> Plane<'a> {
    pub fn of(operand: &Operand<'a>, batch: usize) -> Result<Self> {
        let &Operand { buffer, data_type, strides: [_, row_stride, column_stride], .. } = operand;
        Ok(Self {
            memory: buffer.get()?,
            data_type,
            first: operand.position(batch, 0, 0),
            row_stride,
            column_stride,
        })
    }

    pub fn data_type(&self) -> DataType {
        self.data_type
    }

    pub fn vectors(&self) -> Vectors {
        self.memory.vectors
    }

    /// The address of an element of a whole number of bytes, as a `T`.
    pub fn address<T>(&self, row: usize, column: usize) -> *mut T {
        self.memory.at::<u8>(self.byte_count(self.index(row, column))).cast()
    }

    fn byte_count(&self, elements: usize) -> usize {
        (elements as u64 * self.data_type.bits() as u64).div_ceil(8) as usize
    }

    /// From one row to the next.
    pub fn row_bytes(&self) -> usize {
        self.byte_count(self.row_stride)
    }

    pub fn transposed(self) -> Self {
        Self { row_stride: self.column_stride, column_stride: self.row_stride, ..self }
    }

    /// A single row has a stride of 0, and may still be a slice of packed columns.
    pub fn has_contiguous_columns(&self) -> bool {
        self.row_stride <= 1 && self.column_stride != 1
    }

    fn index(&self, row: usize, column: usize) -> usize {
        self.first + row * self.row_stride + column * self.column_stride
    }

    /// Widens a block in the order that it is stored, and returns the panel's row and column strides.
    ///
    /// # Safety
    ///
    /// As for [`Self::load`], for the whole block, which must not be empty.
    pub unsafe fn load_panel(
        &self,
        rows: Range<usize>,
        columns: Range<usize>,
        panel: &mut Floats,
    ) -> [isize; 2] {
        let panel = panel.sized(rows.len() * columns.len());
        let (source, strides, lines, along) = match self.has_contiguous_columns() {
            true => (self.transposed(), [1, rows.len()], columns, rows),
            false => (*self, [columns.len(), 1], rows, columns),
        };
        for (line, target) in lines.zip(panel.chunks_exact_mut(along.len())) {
            // SAFETY: the line is part of the block.
            unsafe {
                if source.column_stride == 1 {
                    let bytes = source.bytes(line, along.start, self.byte_count(along.len()));
                    bytes
                        .chunks(CACHE_LINE_BYTES)
                        .for_each(|bytes| prefetch(bytes, LINES_AHEAD * source.row_bytes()));
                }
                source.load(line, along.start, target);
            }
        }
        strides.map(|stride| stride as isize)
    }

    /// [`Self::load_panel`] for the columns that some `places` of `order` name. Padding gives zeros.
    ///
    /// # Safety
    ///
    /// As for [`Self::load`], for those places and for the columns that they name.
    pub unsafe fn gather_panel(
        &self,
        rows: Range<usize>,
        order: Self,
        places: Range<usize>,
        panel: &mut Floats,
    ) -> [isize; 2] {
        let length = places.len();
        let panel = panel.sized(rows.len() * length);
        // SAFETY: the caller vouches for these elements.
        unsafe {
            let columns = Vec::from_iter(places.map(|place| order.position(0, place)));
            for (row, targets) in rows.zip(panel.chunks_exact_mut(length)) {
                for (target, column) in targets.iter_mut().zip(&columns) {
                    *target = column.map_or(0.0, |at| self.element(row, at));
                }
            }
        }
        [length as isize, 1]
    }

    /// # Safety
    ///
    /// As for [`Self::load`].
    pub unsafe fn element(&self, row: usize, column: usize) -> f32 {
        let mut element = 0.0;
        // SAFETY: the caller vouches for the element.
        unsafe { self.load(row, column, slice::from_mut(&mut element)) };
        element
    }

    /// # Safety
    ///
    /// As for [`Self::load`], and the memory must hold i32.
    pub unsafe fn integer(&self, row: usize, column: usize) -> i32 {
        // SAFETY: the caller vouches for the element and its type.
        unsafe { self.address::<i32>(row, column).read() }
    }

    /// An i32 element, unless it is negative.
    ///
    /// # Safety
    ///
    /// As for [`Self::integer`].
    pub unsafe fn position(&self, row: usize, column: usize) -> Option<usize> {
        // SAFETY: the caller's promises.
        unsafe { self.integer(row, column) }.try_into().ok()
    }

    /// The bytes from the start of an element on.
    ///
    /// # Safety
    ///
    /// As for [`Self::load`], for those bytes and for as long as they are borrowed.
    pub unsafe fn bytes(&self, row: usize, column: usize, length: usize) -> &[u8] {
        // SAFETY: the caller vouches for the bytes.
        unsafe { slice::from_raw_parts(self.memory.at(self.byte_count(self.index(row, column))), length) }
    }

    /// Fills `target` from a row, starting at `column`.
    ///
    /// # Safety
    ///
    /// The elements must lie inside the memory, and no other thread may be writing them.
    pub unsafe fn load(&self, row: usize, column: usize, target: &mut [f32]) {
        let first = self.index(row, column);
        // SAFETY: the caller vouches for these elements, and the type is the memory's.
        unsafe {
            match self.data_type {
                DataType::F16 if self.column_stride == 1 => {
                    let (spans, rest) =
                        slice::from_raw_parts(self.memory.at::<f16>(first), target.len()).as_chunks();
                    let (targets, last) = target.as_chunks_mut();
                    vectorized!(self.vectors(), simd => for (target, &span) in targets.iter_mut().zip(spans) {
                        *target = simd.widen_f16(span).into();
                    });
                    rest.convert_to_f32_slice(last);
                }
                DataType::F16 => self.gather(first, target, f16::to_f32),
                DataType::BF16 => {
                    self.gather(first, target, |bits: u16| f32::from_bits(u32::from(bits) << 16))
                }
                DataType::F32 => self.gather(first, target, |value: f32| value),
                DataType::I32 => self.gather(first, target, |value: i32| value as f32),
                DataType::S4 => self.unpack(first, target),
                narrow => self.decode(narrow, first, target),
            }
        }
    }

    /// # Safety
    ///
    /// As for [`Self::load`].
    unsafe fn gather<T: Copy>(&self, first: usize, target: &mut [f32], widen: impl Fn(T) -> f32) {
        let start = self.memory.at::<T>(first);
        if self.column_stride == 1 {
            // SAFETY: the caller vouches for these elements, which have no gaps.
            let source = unsafe { slice::from_raw_parts(start, target.len()) };
            vectorized!(self.vectors(), _ => for (wide, &narrow) in target.iter_mut().zip(source) {
                *wide = widen(narrow);
            })
        } else {
            for (position, wide) in target.iter_mut().enumerate() {
                // SAFETY: the caller vouches for this element.
                *wide = widen(unsafe { start.add(position * self.column_stride).read() });
            }
        }
    }

    /// # Safety
    ///
    /// As for [`Self::load`]. The elements must be consecutive, from an even one on.
    unsafe fn unpack(&self, first: usize, target: &mut [f32]) {
        // SAFETY: the caller vouches for the elements, and nothing writes half a byte.
        let bytes =
            unsafe { slice::from_raw_parts(self.memory.at::<i8>(first / 2), target.len().div_ceil(2)) };
        let (pairs, odd) = target.as_chunks_mut();
        let split = |byte: i8| [f32::from(byte << 4 >> 4), f32::from(byte >> 4)];
        vectorized!(self.vectors(), _ => for (pair, &byte) in pairs.iter_mut().zip(bytes) {
            *pair = split(byte);
        });
        if let ([last], Some(&byte)) = (odd, bytes.last()) {
            *last = split(byte)[0];
        }
    }

    /// # Safety
    ///
    /// As for [`Self::load`]. Packed elements must be consecutive, from a whole byte on.
    unsafe fn decode(&self, data_type: DataType, first: usize, target: &mut [f32]) {
        let values = codes::values(data_type);
        // SAFETY: the caller vouches for the elements.
        unsafe {
            if data_type.bits() == 8 {
                return self.gather(first, target, |code: u8| values[usize::from(code)]);
            }
            let bytes =
                slice::from_raw_parts(self.memory.at(self.byte_count(first)), self.byte_count(target.len()));
            for (index, wide) in target.iter_mut().enumerate() {
                *wide = values[usize::from(code_at(bytes, data_type, index))];
            }
        }
    }

    /// # Safety
    ///
    /// As for [`Self::round`]. The elements must be consecutive, from a whole byte on.
    unsafe fn pack(&self, first: usize, values: &[f32]) {
        let data_type = self.data_type;
        // SAFETY: the caller vouches for the elements, and every other thread's start on a whole byte too.
        let bytes = unsafe {
            slice::from_raw_parts_mut(self.memory.at(self.byte_count(first)), self.byte_count(values.len()))
        };
        for (index, &value) in values.iter().enumerate() {
            set_code(bytes, data_type, index, codes::encode(data_type, value));
        }
    }

    /// Rounds `values` into a row of floats, starting at `column`.
    ///
    /// # Safety
    ///
    /// The elements must lie inside the memory, and no other thread may be using them.
    pub unsafe fn store(&self, row: usize, column: usize, values: &[f32]) {
        // SAFETY: the caller's promises.
        unsafe { self.store_rows([(row, values)], column) }
    }

    /// [`Self::store`] for several rows, which then contend for the memory's lock only once.
    ///
    /// # Safety
    ///
    /// As for [`Self::store`].
    pub unsafe fn store_rows<'v>(&self, rows: impl IntoIterator<Item = (usize, &'v [f32])>, column: usize) {
        let _storing = self.memory.storing();
        // SAFETY: the caller's promises, and the lock is held.
        rows.into_iter().for_each(|(row, values)| unsafe { self.round(row, column, values) });
    }

    /// # Safety
    ///
    /// As for [`Self::store`], and the memory must hold i32.
    pub unsafe fn store_integers<'v>(&self, rows: impl Iterator<Item = (usize, &'v [i32])>, column: usize) {
        let _storing = self.memory.storing();
        // SAFETY: the caller's promises, and the lock is held.
        rows.for_each(|(row, values)| unsafe { self.scatter(row, column, values, |value| value) });
    }

    /// # Safety
    ///
    /// As for [`Self::store`], while the memory's lock for storing is held.
    unsafe fn round(&self, row: usize, column: usize, values: &[f32]) {
        // SAFETY: the caller vouches for these elements, and the type is the memory's.
        unsafe {
            match self.data_type {
                DataType::F16 if self.column_stride == 1 => {
                    slice::from_raw_parts_mut(self.address::<f16>(row, column), values.len())
                        .convert_from_f32_slice(values);
                }
                DataType::F16 => self.scatter(row, column, values, f16::from_f32),
                DataType::BF16 => self.scatter(row, column, values, bf16::from_f32),
                DataType::F32 => self.scatter(row, column, values, |value| value),
                packed if packed.bits() < 8 => self.pack(self.index(row, column), values),
                narrow => self.scatter(row, column, values, |value| codes::encode(narrow, value)),
            }
        }
    }

    /// Stores the bytes of elements, from one that starts a byte on.
    ///
    /// # Safety
    ///
    /// As for [`Self::store`].
    pub unsafe fn store_bytes(&self, row: usize, column: usize, bytes: &[u8]) {
        let _storing = self.memory.storing();
        // SAFETY: the caller vouches for the row, which starts on a whole byte.
        unsafe { self.address::<u8>(row, column).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
    }

    /// # Safety
    ///
    /// As for [`Self::round`]. `T` must be the memory's type.
    unsafe fn scatter<V: Copy, T>(&self, row: usize, column: usize, values: &[V], narrow: impl Fn(V) -> T) {
        let (start, stride) = (self.memory.at::<T>(self.index(row, column)), self.column_stride);
        if stride == 1 {
            // SAFETY: the caller vouches for these elements, which have no gaps.
            let targets = unsafe { slice::from_raw_parts_mut(start, values.len()) };
            return vectorized!(self.vectors(), _ => for (target, &value) in targets.iter_mut().zip(values) {
                *target = narrow(value);
            });
        }
        for (position, &value) in values.iter().enumerate() {
            // SAFETY: the caller vouches for this element.
            unsafe { start.add(position * stride).write(narrow(value)) };
        }
    }
}
