//! Tensor maps, which tell TMA where an operand lies and what box of it to move at a time.

use bytemuck::Zeroable;

use super::driver::check;
use super::sys::{self, MapFetch, MapSwizzle, MapType};
use crate::base::Result;

#[derive(Clone, Copy, Zeroable)]
#[repr(C, align(64))]
pub struct TensorMap([u64; 16]);

const MOST_AXES: usize = 5;

/// The axes of a map, in its arrays' first `count` places. Strides are in bytes.
#[derive(Debug, Default, PartialEq)]
pub struct Axes {
    pub count: usize,
    pub extents: [u64; MOST_AXES],
    pub strides: [u64; MOST_AXES],
    pub in_box: [u32; MOST_AXES],
}

impl Axes {
    pub fn push(&mut self, extent: u64, stride: u64, in_box: u32) {
        let next = self.count;
        (self.extents[next], self.strides[next], self.in_box[next]) = (extent, stride, in_box);
        self.count += 1;
    }

    /// The first axis is of single elements, and a box's lines are swizzled. The context must be current.
    pub fn encode(&self, start: u64, fetch: MapFetch) -> Result<TensorMap> {
        let map_type = match self.strides[0] {
            1 => MapType::U8,
            2 => MapType::U16,
            _ => MapType::U32,
        };
        let swizzle = match u64::from(self.in_box[0]) * self.strides[0] {
            128 => MapSwizzle::Bytes128,
            64 => MapSwizzle::Bytes64,
            _ => MapSwizzle::Bytes32,
        };
        let element_steps = [1; MOST_AXES];
        let mut map = sys::TensorMap([0; 16]);
        let (no_interleave, fill_with_zeros) = (0, 0);
        // SAFETY: every array has the length that the axes need. The driver only records the address.
        let status = unsafe {
            sys::cuTensorMapEncodeTiled(
                &mut map,
                map_type,
                self.count as u32,
                start as *mut _,
                self.extents.as_ptr(),
                self.strides[1..].as_ptr(),
                self.in_box.as_ptr(),
                element_steps.as_ptr(),
                no_interleave,
                swizzle,
                fetch,
                fill_with_zeros,
            )
        };
        check(status, "to describe an operand to TMA")?;
        Ok(TensorMap(map.0))
    }
}
