//! The decoder of each type of block. It moves bits, and rounds nothing.

use std::array::from_fn;

use half::f16;

use crate::base::DataType;
use crate::base::codes::decode;

/// One block, with its codes as [`QuantizedWeights`](crate::quant::QuantizedWeights) keeps them.
pub(super) struct Block<const CODE_BYTES: usize, const GROUPS: usize> {
    pub codes: [u8; CODE_BYTES],
    pub scales: [f32; GROUPS],
    pub offsets: Option<[f32; GROUPS]>,
    pub factors: Option<[f32; 2]>,
}

impl<const CODE_BYTES: usize, const GROUPS: usize> Block<CODE_BYTES, GROUPS> {
    fn new(codes: [u8; CODE_BYTES], scales: [f32; GROUPS]) -> Self {
        Self { codes, scales, offsets: None, factors: None }
    }

    /// The scales are multiples of `unit`.
    fn in_units(codes: [u8; CODE_BYTES], scales: [f32; GROUPS], unit: f32) -> Self {
        Self { factors: Some([unit, 0.0]), ..Self::new(codes, scales) }
    }

    /// Each group has a scale and a minimum to subtract, which are multiples of the two f16 in `units`.
    fn with_minima(codes: [u8; CODE_BYTES], group: impl Fn(usize) -> [u8; 2], units: &[u8]) -> Self {
        let [scales, minima] = [0, 1].map(|side| from_fn(|at| group(at)[side].into()));
        Self { codes, scales, offsets: Some(minima), factors: Some([half(units), -half(&units[2..])]) }
    }
}

#[inline]
fn half(bytes: &[u8]) -> f32 {
    f16::from_le_bytes([bytes[0], bytes[1]]).to_f32()
}

/// GGUF's way to pack `BITS`-bit values: each run of `RUN` bytes holds `RUN` values in its lowest bits, the next
/// `RUN` in the bits above those, and so on.
#[inline]
fn unpack<const BITS: usize, const RUN: usize, const COUNT: usize>(bytes: &[u8]) -> [u8; COUNT] {
    let (mut values, runs) = ([0; COUNT], bytes.as_chunks::<RUN>().0);
    for (index, values) in values.as_chunks_mut::<RUN>().0.iter_mut().enumerate() {
        let (run, shift) = (&runs[index * BITS / 8], index * BITS % 8);
        values.iter_mut().zip(run).for_each(|(value, byte)| *value = byte >> shift & ((1 << BITS) - 1));
    }
    values
}

/// Puts `high` bits above `low` ones.
#[inline]
fn join<const COUNT: usize>(mut low: [u8; COUNT], low_bits: u32, high: [u8; COUNT]) -> [u8; COUNT] {
    low.iter_mut().zip(high).for_each(|(low, high)| *low |= high << low_bits);
    low
}

/// Puts neighbouring 4-bit codes in one byte.
#[inline]
fn paired<const BYTES: usize>(codes: &[u8]) -> [u8; BYTES] {
    let mut bytes = [0; BYTES];
    let pairs = codes.as_chunks().0.iter().map(|&pair| u16::from_le_bytes(pair));
    bytes.iter_mut().zip(pairs).for_each(|(byte, pair)| *byte = (pair | pair >> 4) as u8);
    bytes
}

#[inline]
fn four_bits(bytes: &[u8]) -> [u8; 16] {
    paired(&unpack::<4, 16, 32>(bytes))
}

/// A word of high bits, then the low nibbles.
#[inline]
fn five_bits(bytes: &[u8]) -> [u8; 32] {
    join(unpack::<4, 16, 32>(&bytes[4..]), 4, unpack::<1, 1, 32>(bytes))
}

/// The six-bit scale and minimum of one of eight groups, from twelve bytes.
fn scale_and_minimum(bytes: &[u8], group: usize) -> [u8; 2] {
    from_fn(|side| match (bytes[4 * side + group % 4], group) {
        (byte, 0..4) => byte & 0x3F,
        (byte, _) => bytes[4 + group] >> (4 * side) & 0xF | byte >> 6 << 4,
    })
}

fn centred(scale: u8) -> f32 {
    f32::from(scale) - 32.0
}

/// IQ4_NL's block is the same, with other values for its codes.
#[inline]
pub(super) fn q4_0(block: &[u8; 18]) -> Block<16, 1> {
    Block::new(four_bits(&block[2..]), [half(block)])
}

#[inline]
pub(super) fn q4_1(block: &[u8; 20]) -> Block<16, 1> {
    Block { offsets: Some([half(&block[2..])]), ..Block::new(four_bits(&block[4..]), [half(block)]) }
}

#[inline]
pub(super) fn q5_0(block: &[u8; 22]) -> Block<32, 1> {
    Block::new(five_bits(&block[2..]), [half(block)])
}

#[inline]
pub(super) fn q5_1(block: &[u8; 24]) -> Block<32, 1> {
    Block { offsets: Some([half(&block[2..])]), ..Block::new(five_bits(&block[4..]), [half(block)]) }
}

#[inline]
pub(super) fn q8_0(block: &[u8; 34]) -> Block<32, 1> {
    Block::new(from_fn(|at| block[2 + at] ^ 0x80), [half(block)])
}

#[inline]
pub(super) fn mxfp4(block: &[u8; 17]) -> Block<16, 1> {
    Block::new(four_bits(&block[1..]), [decode(DataType::UE8M0, block[0])])
}

pub(super) fn q2_k(block: &[u8; 84]) -> Block<256, 16> {
    let group = |at: usize| [block[at] & 0xF, block[at] >> 4];
    Block::with_minima(unpack::<2, 32, 256>(&block[16..]), group, &block[80..])
}

pub(super) fn q3_k(block: &[u8; 110]) -> Block<256, 16> {
    let codes = join(unpack::<2, 32, 256>(&block[32..]), 2, unpack::<1, 32, 256>(block));
    let scales = join(unpack::<4, 8, 16>(&block[96..]), 4, unpack::<2, 4, 16>(&block[104..]));
    Block::in_units(codes, scales.map(centred), half(&block[108..]))
}

pub(super) fn q4_k(block: &[u8; 144]) -> Block<128, 8> {
    let codes = paired(&unpack::<4, 32, 256>(&block[16..]));
    Block::with_minima(codes, |at| scale_and_minimum(&block[4..], at), block)
}

pub(super) fn q5_k(block: &[u8; 176]) -> Block<256, 8> {
    let codes = join(unpack::<4, 32, 256>(&block[48..]), 4, unpack::<1, 32, 256>(&block[16..]));
    Block::with_minima(codes, |at| scale_and_minimum(&block[4..], at), block)
}

pub(super) fn q6_k(block: &[u8; 210]) -> Block<256, 16> {
    let codes = join(unpack::<4, 64, 256>(block), 4, unpack::<2, 32, 256>(&block[128..]));
    Block::in_units(codes, from_fn(|at| block[192 + at].cast_signed().into()), half(&block[208..]))
}

pub(super) fn iq4_xs(block: &[u8; 136]) -> Block<128, 8> {
    let scales = join(unpack::<4, 1, 8>(&block[4..]), 4, unpack::<2, 1, 8>(&block[2..]));
    Block::in_units(paired(&unpack::<4, 16, 256>(&block[8..])), scales.map(centred), half(block))
}
