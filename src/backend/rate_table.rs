//! The rates that were fitted on one device, by the names of the kernels that were timed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Kernel, Rates};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "BTreeMap<String, Rates>", into = "BTreeMap<String, Rates>")]
pub(crate) struct RateTable(Vec<(String, Traits, Rates)>);

impl RateTable {
    /// Of the one device in a tuning file that the crate holds.
    #[cfg(any(feature = "cuda", feature = "wgpu"))]
    pub fn built_in(json: &str) -> Self {
        #[derive(Deserialize)]
        struct TuningFile {
            rates: BTreeMap<String, RateTable>,
        }
        let file: TuningFile = serde_json::from_str(json).expect("calibrate wrote it");
        file.rates.into_values().next().expect("it has one device")
    }

    /// A kernel that was not timed takes the rates of the one most like it, of its backend.
    pub fn of(&self, kernel: &Kernel) -> Option<&Rates> {
        let wanted = Traits::in_name(&kernel.to_string())?;
        let own = self.0.iter().filter(|(_, traits, _)| traits.backend == wanted.backend);
        let distances = own.map(|(_, traits, rates)| (traits.distance(&wanted), rates));
        Some(distances.min_by(|left, right| left.0.total_cmp(&right.0))?.1)
    }
}

impl TryFrom<BTreeMap<String, Rates>> for RateTable {
    type Error = String;

    fn try_from(by_name: BTreeMap<String, Rates>) -> Result<Self, String> {
        let entry = |(name, rates): (String, Rates)| {
            let traits = Traits::in_name(&name).ok_or_else(|| format!("'{name}' is no kernel's name"))?;
            match rates.figures().iter().find(|&&figure| figure < 0.0) {
                Some(figure) => Err(format!("{name} has the negative rate {figure}")),
                None => Ok((name, traits, rates)),
            }
        };
        by_name.into_iter().map(entry).collect::<Result<_, _>>().map(Self)
    }
}

impl From<RateTable> for BTreeMap<String, Rates> {
    fn from(table: RateTable) -> Self {
        table.0.into_iter().map(|(name, _, rates)| (name, rates)).collect()
    }
}

/// What a name says of a kernel's speed. Words are hashed, since every kernel is held against every entry.
#[derive(Clone, Debug, PartialEq)]
struct Traits {
    backend: u64,
    /// In the order of [`Traits::WEIGHTS`].
    words: [u64; 9],
    /// The logarithms of the tile's M, N and K, of the cluster's M and N, and of the stages.
    sizes: [f32; 6],
}

impl Traits {
    /// What it counts to differ in each word, and by a factor of two in each size.
    const WEIGHTS: ([f32; 9], [f32; 6]) =
        ([400.0, 200.0, 40.0, 20.0, 1.0, 1.0, 0.2, 0.1, 0.1], [4.0, 4.0, 1.0, 2.0, 2.0, 0.5]);

    fn in_name(name: &str) -> Option<Self> {
        let words = Vec::from_iter(name.split('_'));
        let [backend, family, operation, details @ .., a, b, d, tile, cluster, stages, layouts, alignment] =
            &words[..]
        else {
            return None;
        };
        let hash = |word: &str| {
            word.bytes().fold(0u64, |hash, byte| hash.wrapping_mul(131).wrapping_add(byte.into()))
        };
        let is_span = |word: &&&str| word.starts_with("span");
        let span = details.iter().find(is_span).map_or(0, |word| hash(word));
        let is_variant = |word: &&str| Kernel::VARIANTS.contains(word);
        let detail =
            details.first().filter(|word| !is_span(word) && !is_variant(word)).map_or(0, |word| hash(word));
        let is_softmax = operation.contains("softmax") || *operation == "logsumexp";
        let numbers = [tile, cluster, stages].into_iter().flat_map(|word| word.split('x'));
        let sizes = numbers.map(|number| number.parse().ok().map(f32::log2)).collect::<Option<Vec<_>>>()?;
        Some(Self {
            backend: hash(backend),
            words: [
                if is_softmax { 0 } else { hash(operation) },
                (*a == "f32").into(),
                hash(family),
                (*alignment == "align16").into(),
                detail,
                span,
                hash(operation),
                hash(layouts),
                hash(&[*a, b, d].concat()),
            ],
            sizes: sizes.try_into().ok()?,
        })
    }

    fn distance(&self, other: &Self) -> f32 {
        let (of_words, of_sizes) = Self::WEIGHTS;
        let words =
            (0..of_words.len()).filter(|&at| self.words[at] != other.words[at]).map(|at| of_words[at]);
        words
            .chain((0..of_sizes.len()).map(|at| of_sizes[at] * (self.sizes[at] - other.sizes[at]).abs()))
            .sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::DataType;
    use crate::spec::{Operation, Problem};

    #[test]
    fn a_kernel_takes_the_rates_of_the_likest_one_of_its_backend() {
        let names = [
            "gpu_wide_gemm_f32_f32_f32_64x64x32_1x1_1_tn_align4",
            "gpu_wide_gemm_bf16_bf16_bf16_64x64x32_1x1_1_tn_align2",
            "gpu_wide_gemm_bf16_bf16_bf16_256x128x32_1x1_1_tn_align2",
            "gpu_wide_softmax_onepass_bf16_bf16_bf16_16x16x32_1x1_1_tn_align2",
        ];
        let entry =
            |(name, number): (&str, u8)| (name.into(), Rates { tile_ns: number.into(), ..Rates::default() });
        let table = RateTable::try_from(BTreeMap::from_iter(names.into_iter().zip(0..).map(entry))).unwrap();
        let taken = |backend, operation, input, tile| {
            let signature = Problem::new(operation, input, [[1; 3]]).signature();
            table.of(&Kernel::new(backend, "wide", signature, tile)).map(|rates| rates.tile_ns)
        };
        assert_eq!(taken("gpu", Operation::Gemm, DataType::F32, [256, 128, 32]), Some(0.0));
        assert_eq!(taken("gpu", Operation::Gemm, DataType::F16, [32, 64, 32]), Some(1.0));
        assert_eq!(taken("gpu", Operation::Gemm, DataType::F16, [128, 128, 32]), Some(2.0));
        assert_eq!(taken("gpu", Operation::LogSumExp, DataType::BF16, [64, 64, 32]), Some(3.0));
        assert_eq!(taken("other", Operation::Gemm, DataType::BF16, [64, 64, 32]), None);
    }
}
