//! The plain packed layouts: the earlier element in the lower bits, and rows on whole bytes.

use rayon::prelude::*;

use crate::api::matrix::expect_bytes;
use crate::base::codes::{code_at, decode, encode, set_code};
use crate::base::{DataType, Geometry, Region, Result, Shape, ensure, zeroed_vec};

/// Packs row-major values from -8 to 7 for [`Device::upload_bytes`](crate::Device::upload_bytes).
///
/// ```
/// # use warpweft::{DataType, Device, Gemm, quant::pack_s4};
/// let device = Device::auto()?;
/// let a = device.upload_bytes(&pack_s4(&[1, -8, 7], [1, 3])?, DataType::S4, [1, 3])?;
/// let b = device.upload_bytes(&pack_s4(&[1, 1, 1, 0, -8, 0], [2, 3])?, DataType::S4, [2, 3])?;
/// let mut d = device.zeros(DataType::I32, [1, 2])?;
/// device.run(Gemm::new(&a, b.t(), &mut d))?;
/// assert_eq!(d.read::<i32>()?, [0, 64]);
/// # Ok::<(), warpweft::Error>(())
/// ```
pub fn pack_s4(values: &[i8], shape: impl Into<Shape>) -> Result<Vec<u8>> {
    let shape = shape.into();
    expect_values(shape, values.len())?;
    for (index, value) in values.iter().enumerate() {
        ensure!((-8..8).contains(value), InvalidArgument, "value {index} is {value}, but s4 holds -8 to 7");
    }
    let pairs = values.chunks(shape.columns.max(1)).flat_map(|row| row.chunks(2));
    Ok(pairs.map(|pair| pair[0] as u8 & 0xF | (pair.get(1).copied().unwrap_or(0) as u8) << 4).collect())
}

/// Undoes [`pack_s4`].
///
/// ```
/// assert_eq!(warpweft::quant::unpack_s4(&[0x81, 0x07], [1, 3])?, [1, -8, 7]);
/// # Ok::<(), warpweft::Error>(())
/// ```
pub fn unpack_s4(packed: &[u8], shape: impl Into<Shape>) -> Result<Vec<i8>> {
    let shape = shape.into();
    expect_bytes(&Region::new(shape).resolve(DataType::S4)?, packed.len())?;
    let rows = packed.chunks(shape.columns.div_ceil(2).max(1));
    let nibbles = |&byte: &u8| [(byte << 4) as i8 >> 4, byte as i8 >> 4];
    Ok(rows.flat_map(|row| row.iter().flat_map(nibbles).take(shape.columns)).collect())
}

/// Rounds row-major values to a narrow type, and packs them for [`Device::upload_bytes`](crate::Device::upload_bytes).
///
/// It rounds to nearest, ties to even, and saturates at the largest finite value, which also stands
/// for NaN in the types that have none. For ue8m0 it rounds each size up.
///
/// ```
/// # use warpweft::{DataType, quant::{pack_narrow, unpack_narrow}};
/// let packed = pack_narrow(&[0.4, -2.5, 100.0], DataType::E2M1, [1, 3])?;
/// assert_eq!(packed, [0xC1, 0x07]);
/// assert_eq!(unpack_narrow(&packed, DataType::E2M1, [1, 3])?, [0.5, -2.0, 6.0]);
/// # Ok::<(), warpweft::Error>(())
/// ```
pub fn pack_narrow(values: &[f32], data_type: DataType, shape: impl Into<Shape>) -> Result<Vec<u8>> {
    let shape = shape.into();
    expect_values(shape, values.len())?;
    let mut packed = zeroed_vec(narrow_geometry(data_type, shape)?.byte_span().len())?;
    let lines = packed.par_chunks_mut(data_type.line_bytes(shape.columns).max(1));
    lines.zip(values.par_chunks(shape.columns.max(1))).for_each(|(line, row)| {
        for (column, &value) in row.iter().enumerate() {
            set_code(line, data_type, column, encode(data_type, value));
        }
    });
    Ok(packed)
}

/// The values that [`pack_narrow`] packed.
pub fn unpack_narrow(packed: &[u8], data_type: DataType, shape: impl Into<Shape>) -> Result<Vec<f32>> {
    let shape = shape.into();
    expect_bytes(&narrow_geometry(data_type, shape)?, packed.len())?;
    let row =
        |line| (0..shape.columns).map(move |column| decode(data_type, code_at(line, data_type, column)));
    Ok(packed.chunks(data_type.line_bytes(shape.columns).max(1)).flat_map(row).collect())
}

fn narrow_geometry(data_type: DataType, shape: Shape) -> Result<Geometry> {
    let has_codes = data_type.is_narrow() || data_type == DataType::UE8M0;
    ensure!(has_codes, Type, "{data_type} is neither a narrow float nor ue8m0");
    Region::new(shape).resolve(data_type)
}

pub(super) fn expect_values(shape: Shape, given: usize) -> Result<()> {
    let needed = shape.elements();
    ensure!(needed == given, Shape, "{shape} takes {needed} values, not {given}");
    Ok(())
}
