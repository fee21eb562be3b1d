//! Where the verifier gets a layer of weights: from a seed, or from a device's arrays.

use fastrand::Rng;
use half::{bf16, f16};

use super::bound::round_once;
use super::distribution::draw_scale;
use crate::api::{QuantizedWeights, ZeroValues};
use crate::base::{DataType, Result, Shape, ensure, zeroed_vec};
use crate::spec::{Codes, Meaning, Section, WeightFormat, WeightLayout, Zeros};

/// A copy of packed [`Weights`](crate::api::Weights), as their device holds them.
pub(super) struct Arrays<'a> {
    pub format: WeightFormat,
    pub activations: DataType,
    pub shape: Shape,
    pub lines: &'a [u8],
    pub bands: &'a [u8],
    pub orders: Option<&'a [i32]>,
}

/// Uniform codes, with scales that a device holds exactly beside these activations.
pub(crate) fn draw_layer(
    [n, k]: [usize; 2],
    format: WeightFormat,
    activations: DataType,
    exact: bool,
    mut random: Rng,
) -> Result<QuantizedWeights> {
    let kind = format.codes;
    let codes = draw_codes(kind, n * QuantizedWeights::row_bytes(kind, k), &mut random)?;
    // A code times a scale is then exact in f32, so an offset that cancels it leaves no error behind.
    let is_short =
        activations == DataType::F32 && (format.has_block_factors || format.zeros == Zeros::Offsets);
    let stored = |value| round_once(value, if is_short { DataType::F16 } else { activations }) as f32;
    let count = n * k.div_ceil(format.group_size).max(1);
    let scales = Vec::from_iter((0..count).map(|_| stored(draw_scale(exact, &mut random))));
    let top = kind.reach() as u16;
    let mut offset = |&scale: &f32| {
        let steps = if exact { random.u16(..top).into() } else { f64::from(top - 1) * random.f64() };
        stored(-steps * f64::from(scale))
    };
    let zeros = match format.zeros {
        Zeros::Symmetric => ZeroValues::Symmetric,
        Zeros::Offsets => ZeroValues::Offsets(scales.iter().map(&mut offset).collect()),
        Zeros::Points => ZeroValues::Points((0..count).map(|_| random.u8(..=top.min(255) as u8)).collect()),
    };
    let group_of_input = format.reordered.then(|| {
        let mut groups = Vec::from_iter((0..k).map(|input| (input / format.group_size) as u32));
        random.shuffle(&mut groups);
        groups
    });
    // They bring the weights of every kind to about 1.
    let size = 64.0 / f64::from(top.max(8).next_power_of_two());
    let row_factors = (kind != Codes::Integers)
        .then(|| (0..n).map(|_| (size * draw_scale(exact, &mut random)) as f32).collect());
    let plain = QuantizedWeights::from_codes(kind, codes, scales, [n, k], format.group_size)?;
    let mut block_factor = || match activations {
        DataType::F32 if !exact => 0.5 + f32::from(random.u8(..32)) / 32.0,
        _ => {
            if random.bool() {
                0.5
            } else {
                1.0
            }
        }
    };
    let block_factors = format
        .has_block_factors
        .then(|| (0..n * plain.blocks()).map(|_| [block_factor(), block_factor()]).collect());
    Ok(QuantizedWeights { zeros, group_of_input, row_factors, block_factors, ..plain })
}

fn draw_codes(kind: Codes, length: usize, random: &mut Rng) -> Result<Vec<u8>> {
    const E4M3_NAN: u8 = 0x7F;
    let mut codes = zeroed_vec::<u8>(length)?;
    random.fill(&mut codes);
    let mut halves = |round: fn(f32) -> [u8; 2]| {
        let pairs = codes.as_chunks_mut().0.iter_mut();
        pairs.for_each(|pair| *pair = round(f32::from(i16::from_le_bytes(*pair)) / 8192.0));
    };
    match kind {
        Codes::F16 => halves(|value| f16::from_f32(value).to_le_bytes()),
        Codes::BF16 => halves(|value| bf16::from_f32(value).to_le_bytes()),
        Codes::E4M3 => codes.iter_mut().for_each(|code| *code -= u8::from(*code & E4M3_NAN == E4M3_NAN)),
        _ if kind.meaning() == Meaning::Integer && kind.bits() != 4 => {
            codes.iter_mut().for_each(|code| *code >>= 8 - kind.bits());
        }
        _ => {}
    }
    Ok(codes)
}

/// Reads packed weights by the description in [`WeightLayout`], without the packer's help.
pub(super) fn read_layers(arrays: &Arrays<'_>) -> Result<Vec<QuantizedWeights>> {
    let &Arrays {
        format,
        activations,
        shape: Shape { batch: count, rows: n, columns: k },
        lines,
        bands,
        orders,
    } = arrays;
    let (kind, depth, size) = (format.codes, format.stored_depth(k), format.stored_group_size());
    let layout = WeightLayout::new(format, activations, depth);
    let layer = |layer: usize| {
        let mut places = Vec::from_iter(0..k);
        for (place, &input) in orders.iter().flat_map(|all| &all[layer * depth..][..depth]).enumerate() {
            ensure!(input < k as i32, InvalidArgument, "the weights' order names input {input} of {k}");
            if let Ok(input) = usize::try_from(input) {
                places[input] = place;
            }
        }
        let entry = |section: Section, row: usize, output: usize| {
            let band = layer * n.div_ceil(WeightLayout::BAND) + output / WeightLayout::BAND;
            let bytes =
                &bands[band * layout.band_bytes + section.position(row, output)..][..section.entry_bytes];
            bytes.iter().rfold(0, |high, &byte| high << 8 | u32::from(byte))
        };
        let table = |section: Section, rows: usize| {
            (0..n).flat_map(move |output| (0..rows).map(move |row| entry(section, row, output)))
        };
        let groups = k.div_ceil(format.group_size).max(1);
        let floats = |section| table(section, groups).map(|bits| widen(bits, layout.scale_type)).collect();
        let codes = zeroed_vec(n * QuantizedWeights::row_bytes(kind, k))?;
        let mut read =
            QuantizedWeights::from_codes(kind, codes, floats(layout.scales), [n, k], format.group_size)?;
        let (low_bits, high_bits) = (layout.line_bits, kind.high_bits());
        let code = |output: usize, input: usize| {
            let (place, line) = (places[input], &lines[(layer * n + output) * layout.line_bytes..]);
            let bit = place / 8 * low_bits;
            let word = u16::from_le_bytes(line.as_chunks().0[bit / 16 * 8 + place % 8]);
            let low = u32::from(word) >> (bit % 16) & ((1 << low_bits) - 1);
            if high_bits == 0 {
                return low;
            }
            let rank = place % size / 2 + place % 2 * size / 2;
            low | (entry(layout.high_bits, place / size, output) >> (rank * high_bits)
                & ((1 << high_bits) - 1))
                << low_bits
        };
        read.fill_codes(|output, codes| {
            codes.iter_mut().enumerate().for_each(|(input, own)| *own = code(output, input))
        });
        read.zeros = match format.zeros {
            Zeros::Symmetric => ZeroValues::Symmetric,
            Zeros::Points => {
                ZeroValues::Points(table(layout.zeros, groups).map(|point| point as u8).collect())
            }
            Zeros::Offsets => ZeroValues::Offsets(floats(layout.zeros)),
        };
        read.row_factors = Some(table(layout.row_factors, 1).map(f32::from_bits).collect());
        if layout.scale_factors.entry_bytes > 0 {
            let pairs =
                table(layout.scale_factors, read.blocks()).zip(table(layout.offset_factors, read.blocks()));
            read.block_factors = Some(pairs.map(|pair| <[u32; 2]>::from(pair).map(f32::from_bits)).collect());
        }
        read.group_of_input =
            format.reordered.then(|| places.iter().map(|place| (place / size) as u32).collect());
        Ok(read)
    };
    (0..count).map(layer).collect()
}

fn widen(bits: u32, data_type: DataType) -> f32 {
    match data_type {
        DataType::F16 => f16::from_bits(bits as u16).into(),
        DataType::BF16 => bf16::from_bits(bits as u16).into(),
        _ => f32::from_bits(bits),
    }
}
