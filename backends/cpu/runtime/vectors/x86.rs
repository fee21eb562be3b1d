//! The [`Instructions`] of AVX2 and AVX-512.

#![allow(
    clippy::undocumented_unsafe_blocks,
    reason = "each token proves that the processor has its intrinsics"
)]

use std::arch::x86_64::*;

use bytemuck::cast;
use fearless_simd::prelude::*;
use fearless_simd::{Avx2, Avx512, f32x8, f32x16, i32x8, i32x16, u8x32, u8x64, u32x8, u32x16};
use half::f16;

use super::{Instructions, LANES, unrolled};

impl Instructions for Avx512 {
    const REGISTERS: usize = 32;
    const LOOKS_UP_AT_ONCE: bool = true;

    #[inline(always)]
    fn look_up(self, table: f32x16<Self>, indices: u32x16<Self>) -> f32x16<Self> {
        unsafe { _mm512_permutexvar_ps(indices.into(), table.into()) }.simd_into(self)
    }

    #[inline(always)]
    fn widen_f16(self, halves: [f16; LANES]) -> f32x16<Self> {
        unsafe { _mm512_cvtph_ps(cast(halves)) }.simd_into(self)
    }

    #[inline(always)]
    fn zip_quads(self, first: u32x16<Self>, second: u32x16<Self>) -> (u32x16<Self>, u32x16<Self>) {
        let (a, b) = (first.into(), second.into());
        unsafe { (_mm512_unpacklo_epi32(a, b).simd_into(self), _mm512_unpackhi_epi32(a, b).simd_into(self)) }
    }

    #[inline(always)]
    fn byte_products<const BITS: u32>(self, codes: [u8x64<Self>; 4], words: [u32; 4]) -> i32x16<Self> {
        unsafe {
            let mut sums = _mm512_setzero_si512();
            unrolled!(for word in 0..4 => sums = _mm512_dpbusd_epi32(sums, codes[word].into(), _mm512_set1_epi32(words[word] as i32)));
            sums.simd_into(self)
        }
    }
}

impl Instructions for Avx2 {
    #[inline(always)]
    fn look_up(self, table: f32x16<Self>, indices: u32x16<Self>) -> f32x16<Self> {
        let (first, second) = indices.split();
        look_up_eight(self, table, first).combine(look_up_eight(self, table, second))
    }

    #[inline(always)]
    fn widen_f16(self, halves: [f16; LANES]) -> f32x16<Self> {
        let [first, second]: [__m128i; 2] = cast(halves);
        unsafe { f32x8::simd_from(self, _mm256_cvtph_ps(first)).combine(_mm256_cvtph_ps(second)) }
    }

    #[inline(always)]
    fn zip_quads(self, first: u32x8<Self>, second: u32x8<Self>) -> (u32x8<Self>, u32x8<Self>) {
        let (a, b) = (first.into(), second.into());
        unsafe { (_mm256_unpacklo_epi32(a, b).simd_into(self), _mm256_unpackhi_epi32(a, b).simd_into(self)) }
    }

    #[inline(always)]
    fn byte_products<const BITS: u32>(self, codes: [u8x32<Self>; 4], words: [u32; 4]) -> i32x8<Self> {
        unsafe {
            let [a, b, c, d] = unrolled!(word => _mm256_maddubs_epi16(codes[word].into(), _mm256_set1_epi32(words[word] as i32)));
            let (early, late, ones) = (_mm256_add_epi16(a, b), _mm256_add_epi16(c, d), _mm256_set1_epi16(1));
            match BITS {
                5 => _mm256_madd_epi16(_mm256_add_epi16(early, late), ones),
                _ => _mm256_add_epi32(_mm256_madd_epi16(early, ones), _mm256_madd_epi16(late, ones)),
            }
            .simd_into(self)
        }
    }
}

/// Three bits pick from each half of the table, and the fourth picks the half.
#[inline(always)]
fn look_up_eight(simd: Avx2, table: f32x16<Avx2>, indices: u32x8<Avx2>) -> f32x8<Avx2> {
    let ((low, high), is_high) = (table.split(), f32x8::from_bits(indices << 28));
    unsafe {
        let low = _mm256_permutevar8x32_ps(low.into(), indices.into());
        _mm256_blendv_ps(low, _mm256_permutevar8x32_ps(high.into(), indices.into()), is_high.into())
            .simd_into(simd)
    }
}
