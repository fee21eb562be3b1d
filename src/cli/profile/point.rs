//! One point of a sweep: a problem, and the choices that the flags made for it.

use super::shapes::Groups;
use crate::backend::Raster;
use crate::base::{DataType, Layout, Result, Scaling, ensure};
use crate::cli::work::{self, Extras};
use crate::cli::{InputScalings, OperationName, ScalingFlag};
use crate::planner::Options;
use crate::spec::{Extents, Format, GemmSpec, Operation, Problem, Signature, WeightFormat};

/// The types and layouts of all four operands.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Formats {
    pub signature: Signature,
    pub c: Format,
    pub d_layout: Layout,
}

impl Formats {
    pub fn d(self) -> Format {
        Format::new(self.signature.d, self.d_layout)
    }

    /// Whether it is an int4 product into floats, which is profiled with row and column scales.
    pub fn is_scaled(self) -> bool {
        self.signature.operation == Operation::Int4 && self.signature.d.is_wide_float()
    }

    pub fn accumulator(self) -> DataType {
        if self.signature.operation == Operation::Int4 { DataType::I32 } else { DataType::F32 }
    }
}

/// The choices that are otherwise the planner's.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Choices {
    pub raster: Option<Raster>,
    pub swizzle: Option<u32>,
    pub splits: Option<u32>,
    /// The preferred shape and the fallback, along M, N and K. As in CUTLASS, 0 says nothing.
    pub clusters: [[u32; 3]; 2],
    pub overlap: bool,
}

impl Choices {
    pub fn cluster_shapes(self) -> [Option<[u32; 2]>; 2] {
        self.clusters.map(|[m, n, _]| ([m, n] != [0, 0]).then_some([m.max(1), n.max(1)]))
    }

    /// All but the clusters, which a forced kernel settles.
    pub fn schedule(self) -> Options {
        let options = Options::new().overlap(self.overlap);
        let options = self.raster.into_iter().fold(options, Options::raster);
        let options = self.swizzle.into_iter().fold(options, Options::swizzle);
        self.splits.into_iter().fold(options, Options::splits)
    }

    pub fn options(self) -> Options {
        let [preferred, fallback] = self.cluster_shapes();
        let options = preferred.into_iter().fold(self.schedule(), Options::cluster);
        fallback.into_iter().fold(options, Options::fallback_cluster)
    }
}

#[derive(Clone, Debug)]
pub(super) struct Point {
    /// Its place among its operation's problems, from 1.
    pub number: usize,
    pub name: OperationName,
    pub groups: Groups,
    pub formats: Formats,
    pub variant: Variant,
    pub alpha: f32,
    pub beta: f32,
    pub accumulator: DataType,
    pub choices: Choices,
}

/// What a sweep varies of a product besides its signature.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Variant {
    pub causal: bool,
    pub weights: Option<WeightFormat>,
    /// Of A, B and D.
    pub scalings: [Option<Scaling>; 3],
}

impl Point {
    pub fn problem(&self) -> Problem {
        let signature = self.formats.signature;
        let mut problem =
            Problem::new(signature.operation, signature.a.data_type, self.groups.iter().copied());
        problem.spec = self.spec();
        problem
    }

    fn spec(&self) -> GemmSpec {
        let (mut spec, Variant { causal, weights, scalings }) =
            (GemmSpec::labelled(self.formats.signature), self.variant);
        (spec.epilogue.causal, spec.b.weights) = (causal, weights);
        [spec.a.scaling, spec.b.scaling, spec.epilogue.scaling] = scalings;
        spec
    }

    /// The weights' group size, as its flag spells it.
    pub fn group_size(&self) -> Option<String> {
        let size = self.variant.weights?.group_size;
        Some(if size == WeightFormat::per_channel().group_size { "-1".into() } else { size.to_string() })
    }

    /// The weights' kind of zeros, as its flag spells it.
    pub fn zeros(&self) -> Option<String> {
        Some(format!("{:?}", self.variant.weights?.zeros).to_lowercase())
    }

    /// The weights' kind of codes, as its flag spells it.
    pub fn codes(&self) -> Option<String> {
        Some(format!("{:?}", self.variant.weights?.codes).to_lowercase())
    }

    /// The scalings of a narrow product's inputs and of its D, as their flags spell them.
    pub fn scalings(&self) -> Option<[String; 2]> {
        let [a, b, d] = self.variant.scalings;
        let is_narrow = self.formats.signature.operation == Operation::Narrow;
        is_narrow.then(|| [InputScalings([a, b]).to_string(), ScalingFlag(d).to_string()])
    }

    /// Says why no kernel of any device could run it, if so.
    pub fn validate(&self) -> Result<()> {
        let Self { formats, accumulator, alpha, beta, .. } = *self;
        self.problem().validate()?;
        let (sums, c) = (formats.accumulator(), formats.c.data_type);
        ensure!(accumulator == sums, Unsupported, "{} accumulates in {sums}, not {accumulator}", self.name);
        ensure!(
            formats.signature.d.is_wide_float()
                || formats.signature.d.is_narrow()
                || (alpha, beta) == (1.0, 0.0),
            Unsupported,
            "a D of {} is exact, so it takes no alpha or beta",
            formats.signature.d
        );
        ensure!(beta == 0.0 || c.is_wide_float(), Type, "C must be f16, bf16 or f32, not {c}");
        let [preferred, fallback] = self.choices.clusters.map(|[.., k]| k);
        ensure!(
            preferred.max(fallback) <= 1,
            Unsupported,
            "clusters span M and N only, so cluster_k must be 1; --split_k_slices shares K among blocks"
        );
        Ok(())
    }

    /// As CUTLASS counts them.
    pub fn flops(&self) -> u128 {
        work::total(self.groups.iter().map(|&Extents { batch, m, n, k }| {
            let [batch, m, n, k] = [batch, m, n, k].map(|extent| extent as u128);
            2 * batch * (m * n * k + m * n)
        }))
    }

    /// It is not finite for a problem that moves nothing.
    pub fn flops_per_byte(&self) -> f64 {
        self.flops() as f64 / self.bytes() as f64
    }

    /// The least that a run must move.
    pub fn bytes(&self) -> u128 {
        work::bytes_moved(&self.spec(), self.extras(), &self.groups)
    }

    /// The memory that one copy of the operands takes.
    pub fn footprint(&self) -> u128 {
        let (spec, extras) = (self.spec(), self.extras());
        work::total(self.groups.iter().map(|&group| work::bytes_stored(&spec, extras, group)))
    }

    fn extras(&self) -> Extras {
        Extras {
            c: (self.beta != 0.0).then_some(self.formats.c.data_type),
            int4_scales: self.formats.is_scaled(),
        }
    }
}
