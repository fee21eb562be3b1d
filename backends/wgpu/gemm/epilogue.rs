//! All that depends on the kind of epilogue: its parts, the roles that they bind, and what kernels may claim.
//!
//! An element-wise step is a file that defines one function of a block. An operand of it in role X is bound at `ROLE_X`,
//! lies at `groups[tile.group].extras[EXTRA_X]`, and has the type `dispatch.extra_types[EXTRA_X]`.

use super::kernels::STREAM;
use crate::backend::schedule::Group;
use crate::backend::{Kernel, Launch, Strategy};
use crate::backends::wgpu::runtime::abilities::Abilities;
use crate::backends::wgpu::runtime::activations;
use crate::backends::wgpu::runtime::shader::{Shader, alias, constant, files, native_halves};
use crate::base::DataType;
use crate::spec::task::LocalExperts;
use crate::spec::{
    Activation, Capability, Epilogue, Gate, GemmSpec, Operation, Picks, Reduction, Role, Signature,
};

/// What one pass does with each tile of D.
pub enum Stage {
    /// Finishes the sums of a product.
    Multiplies(Shader),
    /// Goes on from what the passes before it left, perhaps from the last tile to the first.
    Follows { shader: Shader, runs_backwards: bool },
}

/// What its epilogues let a kernel with this signature do.
pub fn capabilities(signature: Signature) -> impl Iterator<Item = Capability> {
    // A tile's halves are lines of B.
    let halves = signature.k_major()[1].then_some(Capability::Gate as fn(_) -> _);
    let uses = [Capability::Activation, Capability::InterleavedGate].into_iter().chain(halves);
    let steps = uses.flat_map(|with| Activation::ALL.map(with)).chain([Capability::Bias]);
    let scales = signature.d.is_narrow().then_some(Capability::BlockScales);
    steps.filter(move |_| takes_steps(signature)).chain(scales)
}

pub fn takes_steps(Signature { operation, d, .. }: Signature) -> bool {
    d.is_wide_float() && !operation.is_softmax()
}

/// `plain`, and then products whose epilogues between them have every other part that a kernel may be given.
#[cfg_attr(not(any(test, feature = "cli")), expect(dead_code, reason = "a plan has its own"))]
pub fn samples(kernel: &Kernel, plain: GemmSpec) -> Vec<GemmSpec> {
    // The steps add little to a kernel, so one pair of layouts stands for all.
    if !takes_steps(kernel.signature) || kernel.signature.k_major() != [true, true] {
        return vec![plain];
    }
    let biased = Epilogue { bias: Some(DataType::F32), ..plain.epilogue };
    let activated = GemmSpec { epilogue: Epilogue { activation: Some(Activation::Gelu), ..biased }, ..plain };
    let picks = Picks { top: 2, sharers: 2, experts: LocalExperts { first: 0, count: 2, total: 2 } };
    let gated = |gate, picks| GemmSpec { picks, epilogue: Epilogue { gate: Some(gate), ..biased }, ..plain };
    // Nor does a gate depend on the types.
    match [kernel.signature.a.data_type, kernel.signature.d] {
        [DataType::F16 | DataType::E4M3, DataType::F16] => {
            let picks = kernel.takes_picks.then_some(picks);
            vec![
                plain,
                activated,
                gated(Gate::SWIGLU, picks),
                gated(Gate::clamped_swiglu(7.0).interleaved(), None),
            ]
        }
        _ => vec![plain, activated],
    }
}

/// The columns of D, if it has fewer than the product.
pub fn reduced_columns(launch: &Launch<'_>, kernel: &Kernel, group: &Group) -> Option<u32> {
    let picked = u32::from(launch.given(0).get(Role::PickedColumns).is_some());
    (kernel.signature.operation == Operation::LogSumExp)
        .then_some(1 + picked)
        .or(launch.gate.map(|_| group.n / 2))
}

pub fn stages(kernel: &Kernel, spec: &GemmSpec, abilities: Abilities) -> Vec<Stage> {
    let epilogue = &spec.epilogue;
    let halves = epilogue
        .gate
        .filter(|gate| !gate.is_interleaved())
        .map(|gate| activations::gate(gate) + files!("gemm/gate/halves"));
    let store = match epilogue.reduction {
        Some(reduction) => return softmax(kernel, reduction, output(epilogue.output, abilities)),
        None if epilogue.output.is_narrow() => {
            files!("gemm/store/masked", "gemm/narrow/store").binds([Role::D, Role::DScales])
        }
        None => {
            output(epilogue.output, abilities)
                + match (halves, kernel.family == STREAM) {
                    (None, false) => files!("gemm/epilogue/store"),
                    (None, true) => files!("gemm/stream/store"),
                    (Some(halves), false) => halves + files!("gemm/gate/store"),
                    (Some(halves), true) => halves + files!("gemm/gate/stream"),
                }
        }
    };
    vec![Stage::Multiplies(store + finish(kernel, spec))]
}

/// `finish_block`, which turns a block of sums into D's values.
fn finish(kernel: &Kernel, GemmSpec { epilogue, picks, .. }: &GemmSpec) -> Shader {
    let scale = match (kernel.signature.operation, epilogue.output) {
        (_, DataType::I32) => return files!("gemm/epilogue/exact"),
        (Operation::Int4, _) => files!("gemm/epilogue/scaled").binds([Role::RowScales, Role::ColumnScales]),
        // A streaming mainloop applies the row factors itself.
        (Operation::W4A16, _) if kernel.family != STREAM => {
            files!("gemm/epilogue/weighted").binds([Role::WeightScales])
        }
        _ => files!("gemm/epilogue/linear"),
    };
    let c = if picks.is_some() { read_blocks().unbound() + files!("gemm/epilogue/no_c") } else { add_c() };
    c + scale + map_block(steps(epilogue))
}

/// The element-wise steps in order, each the name of a function and the parts that define it.
fn steps(epilogue: &Epilogue) -> Vec<(&'static str, Shader)> {
    let activate = |chosen| activations::activation(chosen) + files!("gemm/epilogue/activate");
    let interleaved = epilogue.gate.filter(|gate| gate.is_interleaved());
    let steps = [
        epilogue.bias.map(|_| ("add_bias", files!("gemm/epilogue/add_bias").binds([Role::Bias]))),
        epilogue.activation.map(|activation| ("activate", activate(activation))),
        interleaved
            .map(|gate| ("gate_neighbours", activations::gate(gate) + files!("gemm/gate/interleaved"))),
    ];
    steps.into_iter().flatten().collect()
}

/// `map_block`, which takes a block through the steps.
fn map_block(steps: Vec<(&str, Shader)>) -> Shader {
    let call =
        steps.iter().fold("values".to_owned(), |inner, (name, _)| format!("{name}(tile, corner, {inner})"));
    let function = format!(
        "fn map_block(tile: Tile, corner: vec2u, values: Block) -> Block {{\n    return {call};\n}}\n"
    );
    steps.into_iter().map(|(_, parts)| parts).sum::<Shader>() + Shader::of_text(function)
}

fn softmax(kernel: &Kernel, reduction: Reduction, output: Shader) -> Vec<Stage> {
    let arithmetic =
        || constant("LOGARITHM", reduction == Reduction::LogSoftmax) + files!("gemm/softmax/partial");
    let logits = || output.clone() + arithmetic() + add_c() + files!("gemm/softmax/logits");
    let leave_partials = |parts: Shader| Stage::Multiplies(logits() + parts.binds([Role::Workspace]));
    let follow = |parts: Shader, runs_backwards| Stage::Follows {
        shader: arithmetic() + parts.binds([Role::Workspace]),
        runs_backwards,
    };
    let adjust = || follow(files!("gemm/softmax/combine", "gemm/softmax/adjust"), false);
    match kernel.strategy {
        Some(Strategy::OnePass) => vec![Stage::Multiplies(logits() + files!("gemm/softmax/one_pass"))],
        Some(Strategy::Recompute) => {
            let pass = |is_last| {
                leave_partials(constant("IS_LAST_PASS", is_last) + files!("gemm/softmax/recompute"))
            };
            vec![pass(false), adjust(), pass(true)]
        }
        Some(Strategy::Finalize) => {
            let rescale = output.clone() + read_blocks() + files!("gemm/softmax/rescale");
            vec![leave_partials(files!("gemm/softmax/finalize")), adjust(), follow(rescale, true)]
        }
        None => {
            let picks = || files!("gemm/softmax/picks").binds([Role::PickedColumns]);
            let rows =
                output.clone() + picks() + files!("gemm/softmax/combine", "gemm/softmax/logsumexp_rows");
            vec![leave_partials(picks() + files!("gemm/softmax/logsumexp")), follow(rows, false)]
        }
    }
}

fn read_blocks() -> Shader {
    files!("gemm/load/block").binds([Role::C])
}

fn add_c() -> Shader {
    read_blocks() + files!("gemm/epilogue/add_c")
}

/// Access to a D of 16 or 32 bits.
fn output(data_type: DataType, abilities: Abilities) -> Shader {
    let run = |array| alias("Run", if abilities.open_vectors { "vec4<Stored>" } else { array });
    let store = match (data_type.bits(), abilities.halves) {
        (16, false) => files!("gemm/store/masked", "gemm/store/halves"),
        (16, true) => run("array<Stored, 4>") + files!("gemm/store/runs") + native_halves(),
        _ => run("Words") + files!("gemm/store/runs", "gemm/store/words"),
    };
    constant("OUTPUT_TYPE", format_args!("{data_type:?}"))
        + files!("gemm/store/block")
        + store.binds([Role::D])
}
