//! The structs that Rust writes and WGSL reads.

use std::mem::offset_of;

use crate::backend::schedule::{Derivation, Group, Order, Placement};
use crate::backends::attention::Tiling;
use crate::backends::wgpu::attention::shader::Pass;
use crate::backends::wgpu::runtime::abilities::Abilities;
use crate::backends::wgpu::runtime::shader::Shader;
use crate::backends::wgpu::{attention, gemm, manifest, tasks};
use crate::spec::task::samples;
use crate::spec::{Operation, Task};

/// A struct's fields with their offsets, and its size.
fn wgsl_layout(shader: &Shader, name: &str) -> (Vec<(String, usize)>, usize) {
    let module = naga::front::wgsl::parse_str(&shader.source()).unwrap();
    let (_, found) = module.types.iter().find(|(_, ty)| ty.name.as_deref() == Some(name)).unwrap();
    let naga::TypeInner::Struct { members, span } = &found.inner else { panic!("{name} is no struct") };
    (
        members.iter().map(|field| (field.name.clone().unwrap(), field.offset as usize)).collect(),
        *span as usize,
    )
}

macro_rules! assert_alike {
    ($shader:expr, $wgsl:literal, $rust:ty: $($field:ident)+) => {
        let fields = vec![$((stringify!($field).to_owned(), offset_of!($rust, $field))),+];
        assert_eq!(wgsl_layout($shader, $wgsl), (fields, size_of::<$rust>()));
    };
}

#[test]
fn wgsl_and_rust_lay_out_the_table_alike() {
    let shader = &gemm::shader::plainest(&manifest()[0])[0];
    assert_alike!(shader, "Order", Order: tile_count raster swizzle splits cluster_m cluster_n tile_k group_count tile_n causal);
    assert_alike!(shader, "Placement", Placement: offset batch_stride row_stride column_stride);
    assert_alike!(shader, "Group", Group: m n k batch first_tile tile_rows clusters_m clusters_n alpha beta scratch a b c d extras);
    assert_alike!(shader, "Dispatch", gemm::dispatch::Parameters: order first_tile end_tile c_type c_is_d hidden_zero group_size matrix_count has_ragged_k part_begin part_end extra_types tail_group a b d picks);
    assert_alike!(&gemm::derive::shader(), "Derivation", Derivation: sizes form tile_m tile_n row_step scratch_per_row scratch_per_group);
}

#[test]
fn wgsl_and_rust_lay_out_a_tasks_parameters_alike() {
    let kernel =
        manifest().into_iter().find(|kernel| kernel.signature.operation == Operation::Quantize).unwrap();
    let shader = &tasks::shader::general_quantizer(kernel.signature);
    assert_alike!(shader, "Dispatch", tasks::program::Parameters: first_thread end_thread matrices rows columns threads_per_row matrices_per_thread matrices_first first_row whole_rows lines_per_lap settings placements);
}

#[test]
fn wgsl_and_rust_lay_out_attentions_parameters_alike() {
    let shader = &Pass::Merge.shader(&Task::Attend(samples::attention()[0]), Abilities::BASELINE);
    assert_alike!(shader, "Dispatch", attention::Parameters: tiling placements first_workgroup end_workgroup);
    assert_alike!(shader, "Tiling", Tiling: sequences tokens capacity query_list key_list page_size pages key_heads group size window scale softcap tile_rows blocks parts);
}
