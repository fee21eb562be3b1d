//! What can be checked of the CUDA backend from inside, mostly without a GPU.

mod attention;
mod bundles;
mod chips;
mod derive;
#[path = "../../tests/common/listing.rs"]
mod listing;
mod platforms;
mod sources;
mod tasks;

use std::collections::{BTreeMap, HashSet};
use std::mem::offset_of;

use rayon::prelude::*;

#[cfg(feature = "cli")]
pub(crate) use self::chips::listed_h100;
use super::Cuda;
use super::gemm::manifest::Chip;
use super::gemm::params::Params;
use super::gemm::{manifest, source};
use crate::backend::schedule::{Group, Order, Streams, Tile, Turn, traces};
use crate::backend::{DeviceInfo, Kernel, Level};
use crate::backends::cuda::runtime::compiler::Compiler;
use crate::backends::cuda::runtime::memory::Memory;
use crate::backends::cuda::runtime::module::Queue;
use crate::backends::cuda::runtime::version::{Target, Version};
use crate::base::DataType;
use crate::spec::{Codes, Operation, Signature};

/// Each architecture's shared memory per block.
const ARCHITECTURES: [(u32, usize); 4] = [(80, 163 << 10), (89, 99 << 10), (90, 227 << 10), (120, 99 << 10)];

fn compiler() -> Compiler {
    Compiler::open(&ARCHITECTURES.map(|(architecture, _)| architecture), None)
        .expect("scripts/test installs NVRTC")
}

fn chip(architecture: u32, shared_memory: usize) -> Chip {
    Chip::new(architecture, shared_memory, &DeviceInfo::new("cuda", "any"))
}

fn kernels_for(architecture: u32, shared_memory: usize) -> Vec<Kernel> {
    manifest::on_device(manifest::manifest(), chip(architecture, shared_memory))
}

fn warnings(kernel: &Kernel, architecture: u32, option: Option<&str>) -> Vec<String> {
    let compiled =
        compiler().compile(&source::stub(kernel).unwrap(), Target::Cubin(architecture), option.as_slice());
    let compiled = compiled.unwrap_or_else(|error| panic!("{kernel}: {error}"));
    assert!(compiled.image.starts_with(b"\x7fELF"), "{kernel}");
    compiled
        .log
        .lines()
        .filter(|line| line.starts_with("ptxas"))
        .map(|warning| format!("{kernel}: {warning}"))
        .collect()
}

fn compile_all(jobs: Vec<(u32, Kernel)>) {
    // Less optimisation still goes all the way to machine code, in a quarter of the time. The
    // level `max` would also change the process's later compilations.
    let hurry = (compiler().version() >= Version(13, 0)).then_some("--Ofast-compile=mid");
    jobs.par_iter().for_each(|(architecture, kernel)| drop(warnings(kernel, *architecture, hurry)));
}

/// Whether the sums stay in registers hangs on details of the source, and losing them halves the speed.
#[test]
#[cfg_attr(target_vendor = "apple", ignore = "there is no NVRTC for this platform")]
fn the_largest_tiles_neither_spill_nor_serialise() {
    let patterns = [
        "wgmmat_gemm_bf16*_128x128x64",
        "wgmma_softmax_onepass_bf16*_1x8",
        "wgmmapp_softmax_recompute_bf16",
        "wgmma_narrow*_128x192x128_1x2",
        "wgmmat_gemm_bf16*_192x192x64",
        "_mma_gemm_bf16*_128x256x64",
    ];
    let kernels = manifest::manifest();
    let faults = patterns.par_iter().flat_map_iter(|pattern| {
        let kernel = kernels.iter().find(|kernel| kernel.level == Level::Default && kernel.matches(pattern));
        warnings(kernel.expect(pattern), 90, Some("--ptxas-options=--warn-on-spills"))
    });
    assert_eq!(faults.collect::<Vec<_>>(), [""; 0]);
}

#[test]
#[cfg_attr(target_vendor = "apple", ignore = "there is no NVRTC for this platform")]
fn the_default_kernels_compile_for_every_architecture() {
    let mut jobs = BTreeMap::<_, Vec<_>>::new();
    for (architecture, shared_memory) in ARCHITECTURES {
        let kernels = kernels_for(architecture, shared_memory).into_iter();
        for kernel in kernels.filter(|kernel| {
            kernel.level <= Level::Default && kernel.signature.operation != Operation::Quantize
        }) {
            jobs.entry(kernel.to_string().replace("bf16", "f16")).or_default().push((architecture, kernel));
        }
    }
    // Kernels that serve several architectures, or both 16-bit types, take them in turn.
    let takes_all = std::env::var_os("WARPWEFT_TEST_EVERYTHING").is_some();
    let chosen = |(turn, mut jobs): (usize, Vec<_>)| {
        if takes_all { jobs } else { vec![jobs.swap_remove(turn % jobs.len())] }
    };
    compile_all(jobs.into_values().enumerate().flat_map(chosen).collect());
}

#[test]
#[cfg_attr(target_vendor = "apple", ignore = "there is no NVRTC for this platform")]
fn a_sample_of_the_other_kernels_compiles() {
    let others = manifest::manifest().into_iter().filter(|kernel| kernel.level > Level::Default);
    let sample = fastrand::Rng::with_seed(1).choose_multiple(others, 16);
    compile_all(sample.into_iter().map(|kernel| (90, kernel)).collect());
}

#[test]
#[cfg_attr(target_vendor = "apple", ignore = "there is no NVRTC for this platform")]
fn the_rarer_multipliers_and_passes_compile() {
    let patterns = [
        "_mma_w4a16_span32_steps_bf16*_8x32x",
        "_mma_w4a16_int8_span16_f16*_8x16x",
        "wgmma_narrow_span16_e3m2_e2m1_e4m3_",
        "wgmmat_gemm_gated_bf16*_64x64x",
        "wgmmat_gemm_gathering_f16*_256x128x",
        "wgmma_gemm_gated_f16*_2x1_",
        "w4a16_span128_gated_bf16*_16x128x",
        "wgmmat_narrow_span128_gated_e4m3*_64x64x",
    ];
    let kernels = manifest::manifest();
    let job = |pattern| (90, kernels.iter().find(|kernel| kernel.matches(pattern)).expect(pattern).clone());
    compile_all(patterns.map(job).into());
}

#[test]
#[cfg_attr(target_vendor = "apple", ignore = "there is no NVRTC for this platform")]
fn every_architecture_has_each_kind_of_weights_and_its_decoder_compiles() {
    let mut jobs = Vec::new();
    for (turn, (architecture, shared_memory)) in ARCHITECTURES.into_iter().enumerate() {
        let kernels = kernels_for(architecture, shared_memory);
        let inputs = [DataType::F16, DataType::BF16, DataType::F32];
        let pairs = Codes::all().flat_map(|codes| inputs.map(|input| (codes, input)));
        for (index, (codes, input)) in
            pairs.filter(|(codes, input)| codes.are_packed_beside(*input)).enumerate()
        {
            let serves = |kernel: &&Kernel| {
                let is_general = kernel.alignment < 16 && kernel.level <= Level::Planned;
                is_general && kernel.codes == Some(codes) && kernel.signature.a.data_type == input
            };
            let kernel = kernels
                .iter()
                .find(serves)
                .unwrap_or_else(|| panic!("{codes} beside {input} on {architecture}"));
            jobs.extend((index % ARCHITECTURES.len() == turn).then(|| (architecture, kernel.clone())));
        }
    }
    compile_all(jobs);
}

#[test]
#[cfg_attr(target_vendor = "apple", ignore = "there is no NVRTC for this platform")]
fn rust_and_cuda_lay_out_the_arguments_alike() {
    let mut text = source::stub(&manifest::manifest()[0]).unwrap();
    text.truncate(text.find("#include \"gemm/multiply").unwrap());
    text += "#include \"gemm/params.cuh\"\n";
    let sizes =
        [("Params", size_of::<Params>()), ("Group", size_of::<Group>()), ("Order", size_of::<Order>())];
    for (name, size) in sizes {
        text += &format!("static_assert(sizeof({name}) == {size});\n");
    }
    let offsets = [("order", offset_of!(Params, order)), ("row_list", offset_of!(Params, row_list))];
    for (name, offset) in offsets {
        text += &format!("static_assert(__INTADDR__(&((Params*)0)->{name}) == {offset});\n");
    }
    compiler().image(&text, Target::Cubin(90)).unwrap();
}

#[test]
fn every_architecture_serves_every_signature_at_any_alignment() {
    for (architecture, shared_memory) in ARCHITECTURES {
        let kernels = kernels_for(architecture, shared_memory);
        let general = kernels.iter().filter(|kernel| kernel.alignment < 16 && kernel.level <= Level::Planned);
        let served: HashSet<_> = general.map(|kernel| kernel.signature).collect();
        assert_eq!(served, Signature::valid().collect());
    }
}

#[test]
fn a_signature_has_the_same_kernels_alone_as_in_the_whole_manifest() {
    let kernels = manifest::manifest();
    for signature in Signature::valid() {
        let own = kernels.iter().filter(|kernel| kernel.signature == signature);
        assert!(own.eq(&manifest::kernels_of(signature)), "{signature}");
    }
}

#[test]
fn every_rate_is_of_a_kernel_that_the_planner_picks_from() {
    let file: serde_json::Value = serde_json::from_str(include_str!("gemm/manifest/sm_90.json")).unwrap();
    let planned = manifest::manifest().into_iter().filter(|kernel| kernel.level <= Level::Planned);
    let names = HashSet::<_>::from_iter(planned.map(|kernel| kernel.to_string()));
    for table in file["rates"].as_object().unwrap().values() {
        assert_eq!(table.as_object().unwrap().keys().find(|name| !names.contains(*name)), None);
    }
}

#[test]
fn names_are_unique() {
    let kernels = manifest::manifest();
    assert_eq!(kernels.iter().map(Kernel::to_string).collect::<HashSet<_>>().len(), kernels.len());
}

#[test]
#[ignore = "needs an NVIDIA GPU; scripts/test runs it when there is one"]
fn cuda_visits_the_same_tiles_as_rust() {
    let cuda = Cuda::open(0).unwrap();
    let (stream, context) = (&cuda.stream, &cuda.stream.context);
    let trace = cuda.gpu.module(include_str!("tests/trace.cu")).unwrap().function(c"trace", 0, 1).unwrap();
    for schedule in traces::schedules() {
        let expected: Vec<Tile> = schedule.tiles().collect();
        let groups = Memory::zeroed(stream, size_of_val(&*schedule.groups)).unwrap();
        groups.write(0, bytemuck::cast_slice(&schedule.groups)).unwrap();
        let tiles = Memory::zeroed(stream, size_of_val(&*expected)).unwrap();
        #[repr(C)]
        struct Trace(Order, u64, u64);
        let argument = Trace(schedule.order, groups.address, tiles.address);
        let queue = Queue { stream: stream.handle(), overlap: false };
        // SAFETY: `Trace` is the kernel's parameter, and there is a tile for each block.
        context.with(|| unsafe { trace.launch(queue, schedule.order.tile_count, &argument) }).unwrap();
        let mut found = bytemuck::zeroed_vec::<Tile>(expected.len());
        tiles.read(0, bytemuck::cast_slice_mut(&mut found)).unwrap();
        assert_eq!(found, expected, "{:?}", schedule.order);
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU; scripts/test runs it when there is one"]
fn cuda_takes_the_same_turns_as_rust() {
    let cuda = Cuda::open(0).unwrap();
    let (stream, module) = (&cuda.stream, cuda.gpu.module(include_str!("tests/trace.cu")).unwrap());
    let trace = module.function(c"trace_turns", 0, 1).unwrap();
    for (streams, sizes @ [tile_count, cluster_size, blocks]) in traces::streams() {
        let positions = tile_count + 3 * blocks;
        let expected =
            Vec::from_iter((0..positions).map(|at| streams.turn(tile_count, cluster_size, blocks, at)));
        let turns = Memory::zeroed(stream, size_of_val(&*expected)).unwrap();
        #[repr(C)]
        struct Trace(Streams, [u32; 3], u64);
        let (argument, queue) =
            (Trace(streams, sizes, turns.address), Queue { stream: stream.handle(), overlap: false });
        // SAFETY: `Trace` is the kernel's parameter, and there is a turn for each block.
        stream.context.with(|| unsafe { trace.launch(queue, positions, &argument) }).unwrap();
        let mut found = vec![Turn::default(); expected.len()];
        turns.read(0, bytemuck::cast_slice_mut(&mut found)).unwrap();
        assert_eq!(found, expected, "{streams:?} {sizes:?}");
    }
}
