//! The description of one kernel.

use std::fmt;
use std::ops::RangeInclusive;

use super::Cost;
use crate::base::{DataType, Layout, MAX_EXTENT};
use crate::spec::{Capability, Codes, Extents, Operation, Signature};

/// Workspace that a kernel needs for each row of D, to keep between its passes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Scratch {
    /// None.
    None,
    /// So many `bytes` for each `span` of N, such as a maximum and a sum for each tile of a softmax.
    #[allow(missing_docs, reason = "the variant's says it")]
    AlongN { span: u32, bytes: u32 },
    /// So many `bytes` for each `span` of K, such as a copy of A in another form.
    #[allow(missing_docs, reason = "the variant's says it")]
    AlongK { span: u32, bytes: u32 },
    /// The same for each column of B too, which come first.
    #[allow(missing_docs, reason = "the variant's says it")]
    BothAlongK { span: u32, bytes: u32 },
}

impl Scratch {
    pub(crate) fn row_bytes(self, Extents { n, k, .. }: Extents) -> u64 {
        let spans = |extent: usize, span: u32| extent.div_ceil(span.max(1) as usize) as u64;
        match self {
            Self::None => 0,
            Self::AlongN { span, bytes } => spans(n, span) * u64::from(bytes),
            Self::AlongK { span, bytes } | Self::BothAlongK { span, bytes } => {
                spans(k, span) * u64::from(bytes)
            }
        }
    }

    /// What one matrix of D takes, whatever its rows.
    pub(crate) fn matrix_bytes(self, extents: Extents) -> u64 {
        match self {
            Self::BothAlongK { .. } => self.row_bytes(extents).saturating_mul(extents.n as u64),
            _ => 0,
        }
    }
}

/// The block scales that a kernel takes for A and B.
#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(not(feature = "cuda"), expect(dead_code, reason = "only CUDA's kernels are particular"))]
pub(crate) enum ScaleTypes {
    Any,
    F32,
    Bytes,
}

/// How a softmax kernel gets each row's maximum and sum to the elements that need them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Strategy {
    /// A block or a cluster holds the whole row, so D is written once.
    OnePass,
    /// The product is computed twice, first for the maxima and sums alone, and D is written once.
    Recompute,
    /// Tiles leave partial maxima and sums, and a light pass finishes D.
    Finalize,
}

impl fmt::Display for Strategy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::OnePass => "onepass",
            Self::Recompute => "recompute",
            Self::Finalize => "finalize",
        })
    }
}

/// How much of the manifest to take. Each level holds the ones before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Level {
    /// The planner's kernels for the usual calls: a linear layer's layouts, each operation's usual
    /// output, and weights in groups of 128. Log-softmax is not among them, and of the narrow
    /// products only e4m3 by e4m3.
    Default,
    /// The planner's kernels for every signature.
    Planned,
    /// Every combination that can be built. The planner takes these only when no other serves, as when asked by name.
    Max,
}

/// One entry of the manifest. It displays as its procedural name.
///
/// Names and the choice among kernels may change between releases.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Kernel {
    /// The backend that runs it.
    pub backend: &'static str,
    /// The pipeline it is built on, as its backend calls it.
    pub family: &'static str,
    /// The operation, types and layouts it serves.
    pub signature: Signature,
    /// The M, N and K of one step of one tile.
    pub tile: [u32; 3],
    /// Tiles may be as short as any multiple of this. A kernel of fixed height gives that height.
    pub row_step: u32,
    /// The tiles along M and N that run together and share their loads.
    pub cluster: [u32; 2],
    /// The steps along K that are in flight at once.
    pub stages: u32,
    /// The bytes that every contiguous line of A and B must be aligned to.
    pub alignment: usize,
    /// The bytes of shared or workgroup memory that a block takes.
    pub shared_memory: usize,
    /// The CUDA compute capabilities it runs on, such as 90 for 9.0. Other backends have none.
    pub architectures: Option<RangeInclusive<u32>>,
    /// The longest K it computes correctly.
    pub max_k: usize,
    /// For softmax and its logarithm, how it normalises. With [`Strategy::OnePass`], a cluster's
    /// width is the longest N.
    pub strategy: Option<Strategy>,
    pub(crate) scale_span: u32,
    /// The kind of code in its name, if it is compiled for one.
    pub(crate) codes: Option<Codes>,
    pub(crate) scale_types: ScaleTypes,
    /// What it can do beyond its signature.
    pub capabilities: Vec<Capability>,
    /// With [`Capability::Gate`], D's width must be a multiple of this.
    pub(crate) gate_multiple: u32,
    /// Whether it serves gated products alone. A device does not [list](crate::Device::kernels) such a kernel.
    pub(crate) needs_gate: bool,
    /// Whether it serves products of [gathered rows](crate::Gemm::gathered_rows) alone, and gathers them itself.
    pub(crate) gathers_rows: bool,
    /// Whether it always [rounds A to int8](crate::Options::int8_activations). A device does not list such a kernel either.
    pub(crate) rounds_activations: bool,
    /// Whether it follows [`Picks`](crate::spec::Picks).
    pub(crate) takes_picks: bool,
    /// Whether it serves nothing else, so that larger products do not take it for its gate.
    pub(crate) needs_picks: bool,
    /// What sets its name apart from that of the kernel that it is a variant of, if it is one.
    pub(crate) variant: Option<&'static str>,
    /// The workspace that it needs.
    pub scratch: Scratch,
    /// The bytes of workspace for each group's hardware descriptors.
    pub(crate) descriptor_bytes: usize,
    /// The smallest part of the manifest that holds it.
    pub level: Level,
    /// Its speed, for the planner.
    pub(crate) cost: Cost,
}

impl Kernel {
    /// Of those that take element-wise steps, that apply a gate, and that also gather their rows.
    pub(crate) const VARIANTS: [&str; 3] = ["steps", "gated", "gathering"];

    /// A kernel with no cluster, for any size and alignment. Set the fields that differ.
    ///
    /// It has no [capabilities](Self::capabilities), so it is given no option of a later release.
    pub fn new(backend: &'static str, family: &'static str, signature: Signature, tile: [u32; 3]) -> Self {
        Self {
            backend,
            family,
            signature,
            tile,
            row_step: tile[0],
            cluster: [1, 1],
            stages: 1,
            alignment: signature.least_alignment(),
            shared_memory: 0,
            architectures: None,
            max_k: MAX_EXTENT,
            strategy: matches!(signature.operation, Operation::Softmax | Operation::LogSoftmax)
                .then_some(Strategy::Finalize),
            scale_span: 16,
            codes: None,
            scale_types: ScaleTypes::Any,
            capabilities: Vec::new(),
            gate_multiple: 1,
            needs_gate: false,
            gathers_rows: false,
            rounds_activations: false,
            takes_picks: false,
            needs_picks: false,
            variant: None,
            scratch: Scratch::None,
            descriptor_bytes: 0,
            level: if signature.is_common() { Level::Default } else { Level::Planned },
            cost: Cost::default(),
        }
    }

    /// The stretch of K that it gives one scale. The group size of weights must be a multiple,
    /// as must the [lengths](crate::Scaling::length) of the blocks of a narrow A and B.
    pub fn scale_span(&self) -> usize {
        self.scale_span as usize
    }

    /// Whether it takes block scales of this type for A and B.
    pub fn takes_scales(&self, data_type: DataType) -> bool {
        self.scale_types == ScaleTypes::Any
            || (data_type == DataType::F32) == (self.scale_types == ScaleTypes::F32)
    }

    /// Whether it decodes weights with these codes, if it decodes any.
    pub fn takes_codes(&self, codes: Codes) -> bool {
        let decodes = |codes| self.can(Capability::Weights(codes));
        decodes(codes) || !Codes::all().any(decodes)
    }

    /// Whether it can [cut K](crate::Options::splits) among blocks, and add the parts in a fixed order.
    pub fn splits_k(&self) -> bool {
        self.can(Capability::SplitK)
    }

    /// Whether it can [stream K](crate::Options::stream_k).
    pub fn streams_k(&self) -> bool {
        self.splits_k() && self.cost.is_persistent
    }

    /// Whether it has the tile of `other` and the extra work of taking looser operands, and so is slower if both serve.
    pub(crate) fn generalises(&self, other: &Self) -> bool {
        let demands = |kernel: &Self| (kernel.alignment, kernel.scale_span);
        self.tile == other.tile
            && demands(self) < demands(other)
            && other.cost.penalty_ns <= self.cost.penalty_ns
    }

    pub(crate) fn can(&self, capability: Capability) -> bool {
        self.capabilities.contains(&capability)
    }

    /// Tells the planner its speed on one compute unit, in each nanosecond: the multiplications and
    /// additions, the bytes of A and B that it loads, and those of D that it stores. Rough figures serve.
    #[must_use]
    pub fn with_rates(mut self, operations: f64, loaded_bytes: f64, stored_bytes: f64) -> Self {
        let rates = &mut self.cost.rates;
        (rates.ops_per_ns, rates.bytes_per_ns, rates.store_bytes_per_ns) =
            (operations, loaded_bytes, stored_bytes);
        self
    }

    /// The height of a group's tiles, which is at most `height`, and the clusters down and across one of its matrices.
    pub(crate) fn cover(&self, extents: Extents, height: u32) -> (u32, [u32; 2]) {
        cover([extents.m as u32, extents.n as u32], [height, self.tile[1]], self.cluster, self.row_step)
    }

    /// The longest N it computes correctly.
    pub(crate) fn max_n(&self) -> usize {
        if self.strategy == Some(Strategy::OnePass) {
            (self.tile[1] * self.cluster[1]) as usize
        } else {
            MAX_EXTENT
        }
    }

    /// Whether it is a CUDA kernel for this compute capability.
    pub fn runs_on(&self, architecture: u32) -> bool {
        self.architectures.as_ref().is_some_and(|range| range.contains(&architecture))
    }

    /// Of one tile, or of one part of its K, while they wait in memory.
    pub(crate) fn bytes_of_sums(&self) -> usize {
        (self.tile[0] * self.tile[1]) as usize * size_of::<f32>()
    }

    pub(crate) fn tile_in_name(name: &str) -> Option<[u32; 3]> {
        let extents = name.rsplit('_').nth(4)?.split('x').map(|extent| extent.parse().ok());
        extents.collect::<Option<Vec<_>>>()?.try_into().ok()
    }

    /// Whether the name holds the pieces of `pattern`, split at `*`, in order.
    pub fn matches(&self, pattern: &str) -> bool {
        name_matches(&self.to_string(), pattern)
    }
}

pub(crate) fn name_matches(name: &str, pattern: &str) -> bool {
    pattern.split('*').try_fold(name, |rest, piece| Some(rest.split_once(piece)?.1)).is_some()
}

/// Flexible rows are shared evenly: 309 rows make two tiles of 160, not one of 256 and a stub.
pub(crate) fn cover([m, n]: [u32; 2], tile: [u32; 2], cluster: [u32; 2], row_step: u32) -> (u32, [u32; 2]) {
    let clusters_m = m.div_ceil(tile[0] * cluster[0]);
    let even_share = m.div_ceil((clusters_m * cluster[0]).max(1)).max(1);
    (even_share.next_multiple_of(row_step), [clusters_m, n.div_ceil(tile[1] * cluster[1])])
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            backend, family, stages, alignment, tile: [m, n, k], cluster: [cluster_m, cluster_n], ..
        } = self;
        let Signature { operation, a, b, d } = self.signature;
        // BLAS's letters, as in CUTLASS's names.
        let [a_layout, b_layout] =
            [a, b].map(|format| if format.layout == Layout::RowMajor { 't' } else { 'n' });
        let detail = match (self.strategy, self.codes) {
            (Some(strategy), _) => format!("_{strategy}"),
            (_, Some(codes)) if codes != Codes::Integers => format!("_{codes}_span{}", self.scale_span),
            _ if matches!(operation, Operation::W4A16 | Operation::Narrow) => {
                format!("_span{}", self.scale_span)
            }
            _ => String::new(),
        };
        let variant = self.variant.map_or(String::new(), |variant| format!("_{variant}"));
        f.pad(&format!(
            "{backend}_{family}_{operation}{detail}{variant}_{}_{}_{d}_{m}x{n}x{k}_{cluster_m}x{cluster_n}_{stages}_{a_layout}{b_layout}_align{alignment}",
            a.data_type, b.data_type,
        ))
    }
}
