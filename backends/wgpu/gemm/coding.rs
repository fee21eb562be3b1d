//! The types and block scales that shaders for narrow floats learn at run time.

use bytemuck::{Pod, Zeroable};

use crate::backend::Launch;
use crate::base::Scaling;
use crate::spec::Signature;

/// `Coding` in `shaders/gemm/dispatch.wgsl`.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Coding {
    data_type: u32,
    scale_type: u32,
    lines: u32,
    length: u32,
}

/// Those of A, B and D.
pub fn codings(launch: &Launch<'_>, Signature { a, b, d, .. }: Signature) -> [Coding; 3] {
    let types = [a.data_type, b.data_type, d];
    std::array::from_fn(|operand| {
        let Scaling { data_type, lines, length } = launch.scalings[operand].unwrap_or(Scaling::PER_TENSOR);
        Coding {
            data_type: types[operand] as u32,
            scale_type: data_type as u32,
            lines: lines as u32,
            length: length as u32,
        }
    })
}
