//! Decodes with no vector instructions. The tests hold the others to it.

use std::array;

use warpweft::quant::{Codes, Zeros};

use super::{CHUNK_BYTES, Quad, SPAN};

/// The codes that one field of a chunk's words holds.
const RUN: usize = CHUNK_BYTES / 2;

/// The `count` bits of one input's code that lie in the `entry` of its group of `size`.
pub(super) fn high_bits_of(entry: u32, input: usize, size: usize, count: usize) -> u8 {
    (entry >> ((input % 2 * size / 2 + input % size / 2) * count) & ((1 << count) - 1)) as u8
}

impl Quad<'_> {
    pub(super) fn store_without_vectors(&self, panel: &mut [f32]) {
        for (line, weights) in panel.chunks_exact_mut(self.length()).enumerate() {
            match (self.decoder.format.codes(), self.levels) {
                (codes, _) if codes.middle() > 0 => self.decode_line(line, weights, f32::from),
                (_, Some(levels)) => self.decode_line(line, weights, |code| levels[usize::from(code) % SPAN]),
                (Codes::BF16, _) => {
                    self.decode_line(line, weights, |code| f32::from_bits(u32::from(code) << 16))
                }
                (codes, _) => self.decode_line(line, weights, |code| codes.value(code.into())),
            }
        }
    }

    fn decode_line(&self, line: usize, weights: &mut [f32], value: impl Fn(u16) -> f32) {
        let (format, size, lane) = (self.decoder.format, self.decoder.group_size(), self.lane + line);
        let (low, chunks) = (self.decoder.layout.line_bits, self.lines[line].as_chunks::<CHUNK_BYTES>().0);
        let (high, mut runs) =
            (format.codes().bits() - low, weights.as_chunks_mut::<RUN>().0.iter_mut().enumerate());
        for (number, factors) in self.groups.iter().enumerate() {
            let (point, offset) = match format.zeros() {
                Zeros::Symmetric => (format.codes().middle().into(), 0.0),
                Zeros::Points => (factors.zeros[lane], 0.0),
                _ => (0.0, factors.zeros[lane]),
            };
            let skipped = if number == 0 { self.inputs.start % size } else { 0 };
            for (in_group, (run, weights)) in (skipped / RUN..size / RUN).zip(&mut runs) {
                let words = bytemuck::cast::<_, [u16; RUN]>(chunks[run * low / 16]);
                let mut codes = words.map(|word| word >> (run * low % 16) & u16::MAX >> (16 - low));
                for (input, code) in (in_group * RUN..).zip(&mut codes).filter(|_| high > 0) {
                    *code |= u16::from(high_bits_of(factors.high_bits[lane], input, size, high)) << low;
                }
                *weights = array::from_fn(|at| (value(codes[at]) - point) * factors.scales[lane] + offset);
            }
        }
    }
}
