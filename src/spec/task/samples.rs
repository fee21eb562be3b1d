//! Tasks for the backends' tests to compile.

use super::*;
use crate::base::DataType::{BF16, E4M3, E5M2, F16, F32, S4};
use crate::base::Scaling;
use crate::spec::{Codes, Gate, Pairing, Routing, WeightFormat, Zeros};

/// Each task on rows, in each type, with rows that are short, usual and long.
pub fn on_rows() -> Vec<Task> {
    let mut tasks = Vec::new();
    for (data_type, codes, columns) in [(F16, S4, 8), (BF16, E4M3, 4096), (F32, E5M2, 1 << 20)] {
        let (input, gains, output) = (data_type, data_type, data_type);
        let norm = |residual| Task::Norm(Norm { columns, input, residual, gains, output, epsilon: 1e-6 });
        let rope = |pairing| Task::Rope(Rope { columns, data_type, pairs: columns / 2, pairing });
        tasks.extend([norm(None), norm(Some(data_type)), rope(Pairing::Halves), rope(Pairing::Neighbours)]);
        tasks.push(Task::Quantize(Quantize { columns, input, codes, scaling: Scaling::PER_LINE }));
        tasks.push(Task::Gather(Gather { columns, data_type }));
        tasks.push(Task::Argmax(Argmax { columns, input }));
        let points = WeightFormat::grouped(32).with_zeros(Zeros::Points).with_block_factors();
        for format in [points, WeightFormat::per_channel().with_codes(Codes::F16)] {
            tasks.push(Task::Lookup(Lookup { columns, format, activations: input, scale: 2.0, output }));
        }
        for gate in [Gate::SWIGLU, Gate::clamped_swiglu(7.0).interleaved()] {
            tasks.push(Task::Gating(Gating { columns, input, output, gate }));
        }
        let count = columns.min(2048);
        let route = |bias, routing| Route { experts: count, logits: input, bias, routing };
        let grouped = Routing::sigmoid(2).within_groups(4, 2).renormalized();
        let routes = [route(None, Routing::softmax(2)), route(Some(data_type), grouped)];
        tasks.extend(routes.map(Task::Route));
        tasks.push(Task::Choose(Choose { columns, data_type, route: Route { logits: F32, ..routes[1] } }));
        let (top, experts, shares) = (3, LocalExperts { first: 0, count, total: count }, data_type);
        tasks.push(Task::Sort(Sort { top, experts }));
        for (is_sorted, addend) in [(false, None), (true, Some(data_type))] {
            let accumulates = !is_sorted;
            let combine =
                Combine { columns, top, experts, is_sorted, input, shares, addend, accumulates, output };
            tasks.push(Task::Combine(combine));
        }
    }
    tasks
}

/// Attention in each type: plain, with every option, and with some.
pub fn attention() -> [Attend; 3] {
    let plain = Attend::new(BF16, [6, 2], 128);
    let batching = Batching { queries: Some(Listed::Ends), keys: Some(Listed::Lengths), is_paged: true };
    let (mask, sinks, softcap) = (Some(F16), Some(BF16), Some(50.0));
    [
        plain,
        Attend {
            data_type: F16,
            output: F16,
            size: 72,
            batching,
            softcap,
            mask,
            sinks,
            has_logsumexp: true,
            ..plain
        },
        Attend { data_type: F32, output: F32, size: 256, sinks, ..plain },
    ]
}

/// The task that appends to an attention's cache.
pub fn append_for(Attend { data_type, key_heads: heads, size, batching, .. }: Attend) -> Task {
    Task::Append(Append { data_type, heads, size, batching })
}
