//! Traces `kernels/gemm/derive.cuh`, to compare it with the Rust twin.

use super::compiler;
use crate::backend::schedule::{Derivation, Group, Order, traces};
use crate::backends::cuda::Cuda;
use crate::backends::cuda::runtime::memory::Memory;
use crate::backends::cuda::runtime::module::Queue;
use crate::backends::cuda::runtime::version::Target;

/// Each block derives one row. It puts the row's number of tiles in `first_tile`, or ~0 if it is bad.
const SOURCE: &str = r#"
#include "gemm/derive.cuh"

struct Trace {
  Group capacity;
  Derivation derivation;
  Order order;
  const u32* sizes;
  Group* rows;
};

extern "C" __global__ void __launch_bounds__(WARP) trace(Trace trace) {
  Group group;
  const bool is_valid = derive_group(group, trace.capacity, trace.derivation, trace.order, trace.sizes, blockIdx.x);
  group.first_tile = is_valid ? tiles_of(group, trace.order) : ~0u;
  trace.rows[blockIdx.x] = group;
}
"#;

#[repr(C)]
struct Trace(Group, Derivation, Order, u64, u64);

#[test]
#[cfg_attr(target_vendor = "apple", ignore = "there is no NVRTC for this platform")]
fn the_trace_compiles_with_the_arguments_of_rust() {
    let source = format!("{SOURCE}static_assert(sizeof(Trace) == {});", size_of::<Trace>());
    compiler().image(&source, Target::Cubin(90)).unwrap();
}

#[test]
#[ignore = "needs an NVIDIA GPU; scripts/test runs it when there is one"]
fn cuda_derives_the_same_table_as_rust() {
    let cuda = Cuda::open(0).unwrap();
    let (stream, context) = (&cuda.stream, &cuda.stream.context);
    let trace = cuda.gpu.module(SOURCE).unwrap().function(c"trace", 0, 1).unwrap();
    for (schedule, sizes) in traces::derivations() {
        let (order, derivation) = (schedule.order, schedule.derivation.unwrap());
        let mut found = bytemuck::zeroed_vec::<Group>(order.group_count as usize);
        let [list, rows] =
            [size_of_val(&*sizes), size_of_val(&*found)].map(|bytes| Memory::zeroed(stream, bytes).unwrap());
        list.write(0, bytemuck::cast_slice(&sizes)).unwrap();
        let argument = Trace(schedule.groups[0], derivation, order, list.address, rows.address);
        let queue = Queue { stream: stream.handle(), overlap: false };
        // SAFETY: `Trace` is the kernel's parameter, and there is a row for each block.
        context.with(|| unsafe { trace.launch(queue, order.group_count, &argument) }).unwrap();
        rows.read(0, bytemuck::cast_slice_mut(&mut found)).unwrap();

        let first_bad = found.iter().position(|row| row.first_tile == u32::MAX);
        let mut tiles = 0u32;
        for row in &mut found {
            (row.first_tile, tiles) = (tiles, tiles.wrapping_add(row.first_tile));
        }
        let bad_sizes = |group| crate::backend::schedule::bad_sizes(derivation.form(), group as u32);
        let expected = schedule.derive(|position| sizes[position]).map(|live| live.groups);
        assert_eq!(first_bad.map(bad_sizes).map_or(Ok(found), Err), expected, "{derivation:?}");
    }
}
