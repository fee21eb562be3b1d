//! The processor's vector instructions: which to use, and the few that portable code cannot name.

#[cfg(target_arch = "x86_64")]
mod x86;

use std::{env, fmt};

use fearless_simd::prelude::*;
use fearless_simd::{Fallback, f32x16, u32x16};
use half::f16;
use half::slice::HalfFloatSliceExt;
use warpweft::{Error, ErrorKind, Result};

const VARIABLE: &str = "WARPWEFT_CPU_VECTORS";

/// The floats of the widest vector.
pub const LANES: usize = 16;
pub const CACHE_LINE_BYTES: usize = 64;

/// A set of instructions that the processor has.
#[derive(Clone, Copy)]
pub enum Vectors {
    Scalar,
    #[cfg(target_arch = "x86_64")]
    Avx2(fearless_simd::Avx2),
    #[cfg(target_arch = "x86_64")]
    Avx512(fearless_simd::Avx512),
    #[cfg(target_arch = "aarch64")]
    Neon(fearless_simd::Neon),
}

impl Vectors {
    /// The widest comes last. Unoptimised, their inlined loops would overflow a thread's stack.
    pub fn available() -> Vec<Self> {
        let found = [
            Some(Self::Scalar),
            #[cfg(target_arch = "x86_64")]
            fearless_simd::Level::new().as_avx2().map(Self::Avx2),
            #[cfg(target_arch = "x86_64")]
            fearless_simd::Level::new().as_avx512().map(Self::Avx512),
            #[cfg(target_arch = "aarch64")]
            fearless_simd::Level::new().as_neon().map(Self::Neon),
        ];
        found.into_iter().flatten().take(if cfg!(unoptimized) { 1 } else { usize::MAX }).collect()
    }

    /// Those that `WARPWEFT_CPU_VECTORS` names, or the widest.
    pub fn from_environment() -> Result<Self> {
        let (given, available) = (env::var_os(VARIABLE).unwrap_or_default(), Self::available());
        let name = given.to_string_lossy().trim().to_lowercase();
        let is_meant = |vectors: &&Self| ["", "auto", &vectors.to_string()].contains(&&*name);
        available.iter().rfind(is_meant).copied().ok_or_else(|| {
            let known = Vec::from_iter(available.iter().map(Self::to_string)).join(", ");
            let limit = if cfg!(unoptimized) { "an unoptimised build" } else { "this processor" };
            Error::new(ErrorKind::InvalidArgument, format!("{VARIABLE} is '{name}', but {limit} has {known}"))
        })
    }
}

impl fmt::Display for Vectors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Scalar => "scalar",
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_) => "avx2",
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(_) => "avx512",
            #[cfg(target_arch = "aarch64")]
            Self::Neon(_) => "neon",
        })
    }
}

/// Compiles an expression for each set of instructions, and evaluates it with the given [`Vectors`]. Another
/// expression may follow `else`, for a processor that has none.
///
/// Only what is inlined into it gets those instructions, so its functions and closures are `#[inline(always)]`.
macro_rules! vectorized {
    (@with $token:expr, $simd:pat => $body:expr) => {
        fearless_simd::Simd::vectorize($token, #[inline(always)] || match $token { $simd => $body })
    };
    ($vectors:expr, $simd:pat => $body:expr) => {
        vectorized!($vectors, $simd => $body, else vectorized!(@with fearless_simd::Fallback::new(), $simd => $body))
    };
    ($vectors:expr, $simd:pat => $body:expr, else $scalar:expr) => {
        match $vectors {
            Vectors::Scalar => $scalar,
            #[cfg(target_arch = "x86_64")]
            Vectors::Avx2(token) => vectorized!(@with token, $simd => $body),
            #[cfg(target_arch = "x86_64")]
            Vectors::Avx512(token) => vectorized!(@with token, $simd => $body),
            #[cfg(target_arch = "aarch64")]
            Vectors::Neon(token) => vectorized!(@with token, $simd => $body),
        }
    };
}
pub(crate) use vectorized;

/// A loop of up to four turns, written out. The compiler may not unroll one, or inline a closure, and vectors then
/// leave their registers.
macro_rules! unrolled {
    (for $index:ident in $range:expr => $body:expr) => {{
        debug_assert!(ExactSizeIterator::len(&($range)) <= 4);
        unrolled!(@turns 0 1 2 3; $index in $range => $body)
    }};
    (@turns $($turn:literal)+; $index:ident in $range:expr => $body:expr) => {{$(
        if let Some($index) = ($range).nth($turn) {
            $body
        }
    )+}};
    // As `array::from_fn`.
    ($index:ident => $element:expr) => {{
        let mut elements = [{ let $index = 0usize; $element }; _];
        unrolled!(for $index in 1..elements.len() => elements[$index] = $element);
        elements
    }};
}
pub(crate) use unrolled;

/// Starts to bring the bytes that lie so far after these into the cache. They need not exist.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables, reason = "only x86 has a stable intrinsic"))]
pub fn prefetch(bytes: &[u8], distance: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: it reads nothing, and cannot fault.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(
            bytes.as_ptr().wrapping_add(distance).cast(),
        )
    }
}

/// Operations for which some processors have one instruction.
pub trait Instructions: Simd {
    /// How many vectors of its own width it holds at once.
    const REGISTERS: usize = 16;

    /// Whether [`Self::look_up`] is cheaper than turning an integer into a float and scaling it.
    const LOOKS_UP_AT_ONCE: bool = false;

    /// The entry of the table that the low four bits of each index name.
    #[inline(always)]
    fn look_up(self, table: f32x16<Self>, indices: u32x16<Self>) -> f32x16<Self> {
        table.swizzle_dyn(((indices & 15) * 0x0404_0404 + 0x0302_0100).to_bytes())
    }

    #[inline(always)]
    fn widen_f16(self, halves: [f16; LANES]) -> f32x16<Self> {
        let mut floats = [0.0; LANES];
        halves.convert_to_f32_slice(&mut floats);
        floats.simd_into(self)
    }

    /// Interleaves each four lanes by themselves. A vector of more than four must override it.
    #[inline(always)]
    fn zip_quads(self, first: Self::u32s, second: Self::u32s) -> (Self::u32s, Self::u32s) {
        first.interleave(second)
    }

    /// For each lane, the dot product of its bytes in the `codes` with the signed bytes of the `words`. Codes have at most so many
    /// `BITS`, which is 5 or 6.
    #[inline(always)]
    fn byte_products<const BITS: u32>(self, codes: [Self::u8s; 4], words: [u32; 4]) -> Self::i32s {
        let [a, b, c, d] = unrolled!(word => {
            let values = Self::u32s::splat(self, words[word]).to_bytes().cast_signed();
            codes[word].cast_signed().pairwise_dot_product(values)
        });
        match BITS {
            5 => ((a + b) + (c + d)).pairwise_widening_add(),
            _ => (a + b).pairwise_widening_add() + (c + d).pairwise_widening_add(),
        }
    }
}

impl Instructions for Fallback {}

#[cfg(target_arch = "aarch64")]
impl Instructions for fearless_simd::Neon {
    const REGISTERS: usize = 32;
}
