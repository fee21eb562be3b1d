//! The choices of family, tile, cluster, stages and alignment that kernels are generated from.

use super::super::recipe::{DECODE_ROWS, DIRECT_COLUMNS, Family};
use crate::backend::Strategy;
use crate::base::DataType;
use crate::spec::{Codes, Operation, Signature};

use Family::{Mma, MmaS4, Wgmma, WgmmaPingPong, WgmmaTransposed};

/// One point in the space of kernels for a signature.
#[derive(Clone, Copy)]
pub struct Choice {
    pub family: Family,
    pub tile: [u32; 2],
    /// The K of one step, if not the usual.
    pub depth: Option<u32>,
    pub cluster: [u32; 2],
    /// As many as fit, if `None`.
    pub stages: Option<u32>,
    pub aligned: bool,
    pub strategy: Strategy,
    /// At most this; a step of K may be shorter.
    pub scale_span: u32,
    pub codes: Codes,
    /// Whether a pass first turns narrow floats into bf16.
    pub expands: bool,
}

fn choice(family: Family, tile: [u32; 2]) -> Choice {
    let stages = (!family.is_hopper()).then_some(if tile == [64, 64] { 4 } else { 3 });
    Choice {
        family,
        tile,
        depth: (tile[0] == DECODE_ROWS).then_some(256),
        cluster: [1, 1],
        stages,
        aligned: true,
        strategy: Strategy::Finalize,
        scale_span: 128,
        codes: Codes::Integers,
        expands: false,
    }
}

impl Choice {
    fn cluster(self, cluster: [u32; 2]) -> Self {
        Self { cluster, ..self }
    }

    fn depth(self, depth: u32) -> Self {
        Self { depth: Some(depth), ..self }
    }

    fn stages(self, stages: u32) -> Self {
        Self { stages: Some(stages), ..self }
    }

    fn unaligned(self) -> Self {
        Self { aligned: false, ..self }
    }

    fn expanding(self) -> Self {
        Self { expands: true, ..self.unaligned() }
    }

    fn strategy(self, strategy: Strategy) -> Self {
        Self { strategy, ..self }
    }
}

/// A tile whose warps take so many chunks of B's lines in a step, and load them straight to registers.
fn direct(tile: [u32; 2], chunks: u32, b_bits: usize) -> Choice {
    choice(Mma, tile).depth(chunks * 128 / b_bits as u32)
}

/// What the planner picks from.
pub fn planned(Signature { operation, a, .. }: Signature) -> Vec<Choice> {
    let portable = |family| {
        vec![choice(family, [128, 128]), choice(family, [64, 64]), choice(family, [128, 128]).unaligned()]
    };
    let (upright, transposed) = (|tile| choice(Wgmma, tile), |tile| choice(WgmmaTransposed, tile));
    let (wide, square) = (upright([128, 256]), upright([128, 128]));
    let ping_pong = choice(WgmmaPingPong, [128, 128]);
    let rows_in_tiles =
        [vec![wide.cluster([2, 1]), wide, square, upright([64, 128]), square.unaligned()], portable(Mma)]
            .concat();
    match operation {
        Operation::Gemm => {
            let tall = transposed([256, 128]);
            let hopper = [
                tall.cluster([1, 2]),
                tall.cluster([2, 1]),
                tall,
                transposed([192, 192]).cluster([2, 1]),
                transposed([128, 128]),
                transposed([128, 128]).cluster([2, 1]),
                transposed([128, 64]),
                transposed([64, 64]),
                transposed([64, 64]).depth(128),
                transposed([DECODE_ROWS, 128]).depth(64),
                transposed([DECODE_ROWS, 64]).depth(128),
                wide.cluster([2, 1]),
                square.unaligned(),
            ];
            // Shallow steps give eight warps room in 99 KiB, and the wide tile does in 163.
            let sixteen_bits = [
                choice(Mma, [128, 128]).depth(32),
                choice(Mma, [128, 256]),
                choice(Mma, [128, 256]).depth(32).stages(4),
                choice(Mma, [128, 64]).stages(4),
                choice(Mma, [64, 64]).stages(3),
                choice(Mma, [32, 64]).stages(4),
                direct([32, 32], 32, 16).stages(2),
                direct([DECODE_ROWS, 16], 32, 16).stages(4),
                direct([8, 16], 64, 16).stages(4),
            ];
            let sixteen_bits = sixteen_bits.into_iter().filter(|_| a.data_type != DataType::F32);
            hopper.into_iter().chain(portable(Mma)).chain(sixteen_bits).collect()
        }
        Operation::Softmax | Operation::LogSoftmax => {
            let portable = choice(Mma, [128, 128]);
            let whole_rows = [1, 2, 4, 8, 16].map(|blocks| wide.cluster([1, blocks]));
            // A router's few columns should fill its tiles.
            let in_one_block = [192, 256].map(|n| upright([128, n]).cluster([2, 1]));
            let in_two_blocks = [160, 192, 224].map(|n| upright([128, n]).cluster([1, 2]));
            let for_long_k = wide.cluster([1, 2]).stages(4);
            let others = [for_long_k, upright([128, 64]), square, ping_pong.cluster([1, 8]), portable];
            let one_pass = whole_rows.into_iter().chain(in_one_block).chain(in_two_blocks).chain(others);
            let one_pass = one_pass.map(|choice| choice.strategy(Strategy::OnePass));
            let recompute = [wide, ping_pong.cluster([2, 1]), portable];
            let recompute = recompute.map(|choice| choice.strategy(Strategy::Recompute));
            rows_in_tiles.into_iter().chain(one_pass).chain(recompute).collect()
        }
        Operation::LogSumExp => rows_in_tiles,
        Operation::Int4 => {
            let deep = transposed([128, 128]).depth(256);
            let hopper = [
                transposed([128, 256]),
                deep,
                deep.cluster([1, 2]),
                transposed([128, 64]).depth(256),
                transposed([DECODE_ROWS, 128]),
                transposed([128, 128]).unaligned(),
            ];
            [hopper.into(), portable(Mma), portable(MmaS4)].concat()
        }
        Operation::W4A16 => {
            let kinds = Codes::all().filter(|codes| codes.are_packed_beside(a.data_type));
            kinds.flat_map(|codes| for_weights(codes, a.data_type)).collect()
        }
        Operation::Narrow => vec![
            wide.cluster([1, 2]),
            upright([128, 192]).cluster([1, 2]),
            upright([128, 192]).cluster([2, 1]),
            upright([128, 192]),
            transposed([128, 128]),
            transposed([64, 64]),
            choice(Mma, [64, 128]).unaligned().stages(2),
            choice(Mma, [128, 128]),
            wide.cluster([2, 1]).expanding(),
            transposed([128, 128]).expanding(),
            choice(Mma, [128, 128]).expanding(),
        ],
        Operation::Quantize => Vec::new(),
    }
}

/// Each tile for one kind of weights, with spans for its usual groups, and unaligned for its smallest.
fn for_weights(codes: Codes, activations: DataType) -> Vec<Choice> {
    let (transposed, portable) = (|tile| choice(WgmmaTransposed, tile), |tile| choice(Mma, tile));
    // Wide codes take shorter steps, to leave room for as many stages.
    let depth = |longest: u32, widest: usize| if codes.bits() > widest { longest / 2 } else { longest };
    let mut tiles = match activations {
        DataType::F32 => vec![portable([DECODE_ROWS, 128]).depth(depth(128, 6))],
        _ => vec![
            transposed([DECODE_ROWS, 128]).depth(depth(256, 6)),
            transposed([64, 128]).depth(128),
            transposed([128, 128]).depth(128),
            transposed([256, 128]).depth(64),
            portable([DECODE_ROWS, 128]).depth(depth(256, 5)),
            portable([64, 128]).depth(depth(128, 6)),
        ],
    };
    // A line of B has at least two chunks in a step.
    tiles.retain(|tile| tile.depth >= Some(256 / codes.line_bits() as u32));
    let least = codes.only_group_size().unwrap_or(16) as u32;
    let spans: &[_] = match codes {
        _ if activations == DataType::F32 => &[(least, true)],
        Codes::Integers => &[(128, true), (128, false), (32, true)],
        Codes::E2M1 => &[(32, true), (16, true)],
        Codes::Int8 | Codes::NonLinear => &[(32, true)],
        Codes::E4M3 => &[(128, true)],
        _ => &[(least, true)],
    };
    let variants = |tile| {
        let spans = spans.iter().copied().chain([(least, false)]);
        spans.map(move |(scale_span, aligned)| Choice { scale_span, aligned, codes, ..tile })
    };
    let mut choices = Vec::from_iter(tiles.into_iter().flat_map(variants));
    if activations == DataType::F32 {
        return choices;
    }
    // Narrow tiles spread a small layer over the card.
    let scale_span = codes.only_group_size().unwrap_or(128 / codes.line_bits()) as u32;
    let few_rows = [16, 32].map(|n| direct([8, n], 32, codes.line_bits()).stages(2));
    choices.extend(few_rows.map(|tile| Choice { scale_span, codes, ..tile }));
    if codes == Codes::Integers {
        let narrow = [
            transposed([DECODE_ROWS, 64]),
            transposed([32, 64]).depth(256).stages(3),
            transposed([64, 64]).depth(256),
        ];
        choices.extend(
            narrow.into_iter().flat_map(|tile| [128, 32].map(|scale_span| Choice { scale_span, ..tile })),
        );
    }
    choices
}

/// Every combination, including ones that cannot be built.
pub fn every(signature @ Signature { operation, a, .. }: Signature) -> Vec<Choice> {
    if operation == Operation::W4A16 && a.data_type == DataType::F32 {
        return Vec::new();
    }
    let tiles = [DECODE_ROWS, 64, 128, 256].into_iter().flat_map(|m| [64, 128, 256].map(|n| [m, n]));
    let shapes = tiles.flat_map(|tile| Family::ALL.map(|family| choice(family, tile)));
    let shapes = shapes.flat_map(|plain| [plain, plain.depth(128), plain.depth(256)]);
    let all = shapes.flat_map(|plain| {
        let clusters =
            [[2, 1], [1, 2], [2, 2], [1, 4], [2, 4], [1, 8], [1, 16]].map(|cluster| plain.cluster(cluster));
        [plain, plain.unaligned(), plain.stages(3), plain.stages(4)].into_iter().chain(clusters)
    });
    let strategies: &[_] = match operation {
        Operation::Softmax | Operation::LogSoftmax => {
            &[Strategy::Finalize, Strategy::Recompute, Strategy::OnePass]
        }
        _ => &[Strategy::Finalize],
    };
    let all = all.flat_map(|plain| strategies.iter().map(move |&strategy| plain.strategy(strategy)));
    let mut others = planned(signature);
    others.retain(|choice| {
        choice.tile[1] > DIRECT_COLUMNS
            && choice.aligned
            && (choice.codes != Codes::Integers || choice.scale_span < 128)
    });
    all.chain(others.into_iter().flat_map(|plain| [plain.depth(128), plain.depth(256)])).collect()
}
