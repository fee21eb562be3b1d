//! The parts of a shader that read and decode packed weights. It is compiled for their kinds of code and zero.

use crate::backend::{Kernel, WeightLayout};
use crate::backends::wgpu::runtime::shader::{Shader, constant, files, number};
use crate::base::DataType;
use crate::spec::{Codes, Meaning, Role, WeightFormat, Zeros};

/// The most inputs of a line that a streaming thread takes at once.
const LONGEST_PIECE: u32 = 32;

pub fn parts(format: WeightFormat, activations: DataType) -> Shader {
    let (codes, layout) = (format.codes, WeightLayout::new(format, activations, 0));
    let decoder = match codes.meaning() {
        Meaning::Integer => files!("gemm/decode/integers"),
        Meaning::Float(data_type) => {
            constant("CODE_TYPE", format_args!("{data_type:?}"))
                + files!("common/codes", "gemm/decode/floats")
        }
        Meaning::Levels(levels) => {
            let words = bytemuck::cast::<_, [u32; 4]>(*levels).map(|word| format!("{word:#X}u"));
            constant("LEVELS", format_args!("vec4u({})", words.join(", "))) + files!("gemm/decode/levels")
        }
    };
    let numbers = [
        ("BAND", WeightLayout::BAND),
        ("BLOCK", WeightFormat::BLOCK),
        ("LINE_BITS", codes.line_bits()),
        ("HIGH_BITS", codes.high_bits()),
        ("HIGH_GROUP", codes.only_group_size().unwrap_or(WeightFormat::MIN_GROUP_SIZE)),
        ("MIDDLE", codes.middle().into()),
    ];
    numbers.into_iter().map(|(name, value)| number(name, value as u32)).sum::<Shader>()
        + constant("HAS_POINTS", format.zeros == Zeros::Points)
        + constant("HAS_OFFSETS", format.zeros == Zeros::Offsets)
        + constant("GROUP_IS_A_POWER_OF_TWO", format.stored_group_size().is_power_of_two())
        + constant("SCALE_TYPE", format_args!("{:?}", layout.scale_type))
        + constant("HAS_BLOCK_FACTORS", layout.scale_factors.entry_bytes > 0)
        + files!("gemm/load/weights").binds([Role::WeightScales])
        + decoder
}

/// The inputs of a line that a streaming thread takes at once.
pub fn piece(codes: Codes) -> u32 {
    LONGEST_PIECE.min((8 * WeightLayout::CHUNK_BYTES / codes.line_bits()) as u32)
}

/// Formats that between them have every part that a kernel may be given. The first is the plainest.
#[cfg_attr(not(any(test, feature = "cli")), expect(dead_code, reason = "a plan has its own"))]
pub fn samples(kernel: &Kernel) -> impl Iterator<Item = WeightFormat> {
    let kinds = Codes::all().filter(|&codes| kernel.takes_codes(codes));
    let format = |(index, codes): (usize, Codes)| WeightFormat {
        has_block_factors: index % 2 == 1,
        zeros: match codes.takes_zeros() {
            true => [Zeros::Symmetric, Zeros::Offsets, Zeros::Points][index % 3],
            false => Zeros::Symmetric,
        },
        ..WeightFormat::grouped(32).with_codes(codes)
    };
    // Decoding does not depend on D, so one type of it stands for all.
    kinds.enumerate().map(format).take(if kernel.signature.d == DataType::F32 { usize::MAX } else { 1 })
}
