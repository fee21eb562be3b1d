//! Chips, drivers and systems other than the one at hand. `tests/command/cuda.rs` fakes whole machines.

use std::mem::offset_of;

use cudarc::driver::sys as header;

use super::{compiler, kernels_for};
use crate::backend::Level;
use crate::backends::cuda::Cuda;
use crate::backends::cuda::gemm::source;
use crate::backends::cuda::runtime::module::Module;
use crate::backends::cuda::runtime::version::{Target, cubin_serves};
use crate::backends::cuda::runtime::{nvrtc, sys};
use crate::base::blocking::lock;
use crate::verify::{Setup, Trial};
use crate::{DataType, Device, Operation, Options, Problem};

#[test]
fn the_structs_match_those_generated_from_nvidias_header() {
    macro_rules! alike {
        ($ours:ty, $theirs:ty $(, $field:ident = $name:ident)*) => {
            assert_eq!(size_of::<$ours>(), size_of::<$theirs>());
            assert!(align_of::<$ours>() >= align_of::<$theirs>());
            $(assert_eq!(offset_of!($ours, $field), offset_of!($theirs, $name));)*
        };
    }
    alike!(sys::TensorMap, header::CUtensorMap);
    alike!(sys::LaunchAttribute, header::CUlaunchAttribute, id = id, value = value);
    alike!(
        sys::LaunchConfig,
        header::CUlaunchConfig,
        block = blockDimX,
        shared_bytes = sharedMemBytes,
        stream = hStream,
        attributes = attrs,
        attribute_count = numAttrs
    );
}

#[test]
fn each_release_of_nvrtc_is_sought_under_its_own_name() {
    let [windows, linux] = [true, false].map(|is_windows| Vec::from_iter(nvrtc::file_names(is_windows)));
    for (names, wanted) in [
        (windows, ["nvrtc64_120_0.dll", "nvrtc64_130_0.dll", "nvrtc64_140_0.dll"]),
        (linux, ["libnvrtc.so.12", "libnvrtc.so.13", "libnvrtc.so.14"]),
    ] {
        assert!(wanted.iter().all(|name| names.contains(&name.to_string())), "{names:?}");
    }
}

#[test]
fn a_cubin_serves_its_generation_but_for_tegra() {
    let served = |built| {
        Vec::from_iter(
            [80, 86, 87, 89, 90, 100, 101, 103].into_iter().filter(|&chip| cubin_serves(built, chip)),
        )
    };
    assert_eq!([80, 86, 87, 100].map(served), [vec![80, 86, 89], vec![86, 89], vec![87], vec![100, 103]]);
}

#[test]
#[cfg_attr(target_vendor = "apple", ignore = "there is no NVRTC for this platform")]
fn a_chip_newer_than_nvrtc_gets_ptx() {
    let compiler = compiler();
    assert_eq!(compiler.target_for(120), Target::Cubin(120));
    let target @ Target::Ptx(120..) = compiler.target_for(990) else { panic!("it is not the latest PTX") };
    let kernels = kernels_for(990, 99 << 10);
    let kernel = kernels.iter().find(|kernel| kernel.level == Level::Default).unwrap();
    let ptx = compiler.image(&source::stub(kernel).unwrap(), target).unwrap();
    assert!(String::from_utf8(ptx).unwrap().contains(".entry gemm("));
}

#[test]
#[ignore = "needs an NVIDIA GPU; scripts/test runs it when there is one"]
fn the_driver_compiles_and_runs_ptx() {
    let problem = Problem::new(Operation::Gemm, DataType::BF16, [[200, 304, 512]]);
    let options = || Options::new().kernels_matching("_mma_");
    let kernel = Device::open("cuda").unwrap().with_options(options()).select(&problem).unwrap().kernel;
    let (cuda, stub) = (Cuda::open(0).unwrap(), source::stub(&kernel).unwrap());
    let ptx = compiler().image(&stub, Target::Ptx(cuda.gpu.architecture)).unwrap();
    let module = Module::load(&cuda.gpu.context, &ptx).unwrap();
    *lock(lock(&cuda.gpu.modules).entry(stub).or_default()) = Some(module);
    let device = Device::from_backend(cuda).with_options(options());
    let mut trial = Trial::new(&device, &problem, &Setup::new()).unwrap();
    device.run(trial.groups()).unwrap();
    assert!(trial.check().unwrap().passed());
}
