//! Loops that the compiler turns into vectors. Each is inlined, so that it gets the widest that its caller may use.

/// Independent running values. It fixes the order of a sum, whatever the vectors' width.
const LANES: usize = 16;

#[inline(always)]
pub fn reduce(values: &[f32], nothing: f32, combine: impl Fn(f32, f32) -> f32) -> f32 {
    let ((chunks, rest), mut lanes) = (values.as_chunks::<LANES>(), [nothing; LANES]);
    for chunk in chunks {
        for lane in 0..LANES {
            lanes[lane] = combine(lanes[lane], chunk[lane]);
        }
    }
    rest.iter().copied().fold(across(lanes, &combine), &combine)
}

#[inline(always)]
fn across(mut lanes: [f32; LANES], combine: impl Fn(f32, f32) -> f32) -> f32 {
    for half in [8, 4, 2, 1] {
        for lane in 0..half {
            lanes[lane] = combine(lanes[lane], lanes[lane + half]);
        }
    }
    lanes[0]
}

#[inline(always)]
pub fn add_multiple(sums: &mut [f32], factor: f32, terms: &[f32]) {
    for (sum, term) in sums.iter_mut().zip(terms) {
        *sum += factor * term;
    }
}

/// Multiplies each of a few `queries` by each of the `keys`, which are rows of `size`.
pub struct Dots<'a> {
    pub products: &'a mut [f32],
    pub queries: &'a [f32],
    pub keys: &'a [f32],
    pub size: usize,
}

impl pulp::WithSimd for Dots<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: pulp::Simd>(self, simd: S) {
        let Self { products, queries, keys, size } = self;
        for (products, query) in products.chunks_exact_mut(keys.len() / size).zip(queries.chunks_exact(size))
        {
            let (query, query_rest) = S::as_simd_f32s(query);
            for (product, key) in products.iter_mut().zip(keys.chunks_exact(size)) {
                let (key, key_rest) = S::as_simd_f32s(key);
                let mut sums = simd.splat_f32s(0.0);
                for (&query, &key) in query.iter().zip(key) {
                    sums = simd.mul_add_e_f32s(query, key, sums);
                }
                *product = query_rest
                    .iter()
                    .zip(key_rest)
                    .fold(simd.reduce_sum_f32s(sums), |sum, (q, k)| sum + q * k);
            }
        }
    }
}

/// Adds to each of a few rows of `sums` its row of `weights` times the `values`.
pub struct WeightedRows<'a> {
    pub sums: &'a mut [f32],
    pub weights: &'a [f32],
    pub values: &'a [f32],
    pub size: usize,
}

impl pulp::WithSimd for WeightedRows<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: pulp::Simd>(self, _: S) {
        /// So many sums stay in registers while the values pass.
        const HELD: usize = 2 * LANES;
        let Self { sums, weights, values, size } = self;
        for (sums, weights) in sums.chunks_exact_mut(size).zip(weights.chunks_exact(values.len() / size)) {
            let (runs, rest) = sums.as_chunks_mut::<HELD>();
            for (run, sums) in runs.iter_mut().enumerate() {
                let mut held = *sums;
                for (&weight, values) in weights.iter().zip(values.chunks_exact(size)) {
                    add_multiple(&mut held, weight, &values[run * HELD..][..HELD]);
                }
                *sums = held;
            }
            for (&weight, values) in weights.iter().zip(values.chunks_exact(size)) {
                add_multiple(rest, weight, &values[runs.len() * HELD..]);
            }
        }
    }
}
