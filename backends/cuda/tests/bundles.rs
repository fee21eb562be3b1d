//! Running from a bundle, and starting from a warm cache.

use std::path::Path;
use std::time::{Duration, Instant};

use super::compiler;
use crate::backends::cuda::Cuda;
use crate::backends::cuda::runtime::bundle::Bundle;
use crate::backends::cuda::runtime::cubins::Cubins;
use crate::backends::cuda::runtime::driver::{self, Context};
use crate::backends::cuda::runtime::sources::helper;
use crate::backends::cuda::runtime::stream::Stream;
use crate::backends::cuda::runtime::version::Target;
use crate::{DataType, Device, Gemm, Result, bf16};

fn copy(image: &[u8]) -> Result<Vec<u8>> {
    Ok(image.into())
}

fn first_release() -> Bundle {
    Bundle::open(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats/bundle-1")).unwrap()
}

#[test]
fn a_bundle_from_other_sources_opens_but_supplies_nothing() {
    let message = first_release().load(helper("write_table"), 90, copy).unwrap_err().to_string();
    assert!(message.contains("emitted by another version of warpweft (0.0.1)"), "{message}");
    assert!(message.ends_with("bundle-1' --architectures=90a`"), "{message}");
}

#[test]
#[cfg_attr(target_vendor = "apple", ignore = "there is no NVRTC for this platform")]
fn nvrtc_makes_up_for_a_stale_bundle() {
    let cubin = Cubins::Both(first_release(), compiler()).load(helper("write_table"), 90, copy);
    assert_eq!(cubin, compiler().image(helper("write_table"), Target::Cubin(90)));
}

#[test]
#[ignore = "needs an NVIDIA GPU; scripts/test runs it when there is one"]
fn the_first_result_comes_within_100_ms_of_a_context() {
    let time_to_result = || {
        let driver = driver::initialize().unwrap();
        let context = Context::open(driver, 0).unwrap();
        let cubins = Cubins::open(None, context.architecture().unwrap(), driver).unwrap();
        let stream = Stream::new(&context).unwrap();
        let start = Instant::now();
        let device = Device::from_backend(Cuda::new(stream, cubins).unwrap());
        let ones = device.upload(&[bf16::ONE; 128 * 128], [128, 128]).unwrap();
        let mut d = device.zeros(DataType::BF16, [128, 128]).unwrap();
        device.run(Gemm::new(&ones, ones.t(), &mut d)).unwrap();
        assert_eq!(d.read::<bf16>().unwrap(), [bf16::from_f32(128.0); 128 * 128]);
        start.elapsed()
    };
    // The first time fills the cache.
    let [first, warm] = [time_to_result(), time_to_result()];
    println!("from a context to the first result: {first:.1?}, then {warm:.1?} with a warm cache");
    assert!(warm < Duration::from_millis(100), "{warm:?}");
}

#[cfg(feature = "cli")]
mod emitted {
    use std::fs;

    use super::*;
    use crate::backend::{DeviceInfo, Kernel, Level};
    use crate::backends::cuda::gemm::catalogue::Catalogue;
    use crate::backends::cuda::gemm::source;
    use crate::backends::cuda::runtime::sources::helpers;
    use crate::backends::cuda::tests::listing::Listing;
    use crate::backends::cuda::tests::{chip, kernels_for};
    use crate::verify::{Setup, Trial};
    use crate::{Operation, Problem, Step};

    /// A bundle of one small bf16 kernel, which the planner would never choose by itself.
    fn emit_one(architecture: u32) -> (tempfile::TempDir, Kernel) {
        let is_wanted =
            |kernel: &Kernel| kernel.level == Level::Max && kernel.matches("_mma_gemm_bf16_bf16_bf16*_tn_");
        let kernel = kernels_for(architecture, 99 << 10).into_iter().find(is_wanted).unwrap();
        let folder = tempfile::tempdir().unwrap();
        let target = architecture.to_string().parse().unwrap();
        crate::cli::emit(folder.path(), std::slice::from_ref(&kernel), &[target]).unwrap();
        (folder, kernel)
    }

    fn problem(input: DataType) -> Problem {
        Problem::new(Operation::Gemm, input, [[512; 3], [33, 64, 128]])
    }

    #[test]
    #[cfg_attr(target_vendor = "apple", ignore = "there is no NVRTC for this platform")]
    fn without_nvrtc_the_planner_takes_what_is_bundled_or_names_what_is_not() {
        let (folder, bundled) = emit_one(80);
        let cubins = Cubins::Bundled(Bundle::open(folder.path()).unwrap());
        let (catalogue, signature) = (Catalogue::new(chip(89, 99 << 10)), bundled.signature);
        let kernels = catalogue.all(&cubins).to_vec();
        assert!(
            kernels
                .iter()
                .filter(|kernel| kernel.signature == signature)
                .eq(catalogue.of(signature, &cubins).iter().filter(|kernel| !kernel.needs_gate))
        );
        let device = Device::from_backend(Listing(DeviceInfo::new("cuda", "Ada"), kernels));
        let [chosen, absent] =
            [DataType::BF16, DataType::F16].map(|input| device.select(&problem(input)).unwrap().kernel);
        assert_eq!(chosen.to_string(), bundled.to_string());

        let stub = source::stub(&bundled).unwrap();
        for source in helpers().map(|(_, text)| text).chain([&*stub]) {
            assert_eq!(cubins.load(source, 89, copy), compiler().image(source, Target::Cubin(80)));
        }
        let refuses = |source: &str, architecture, cause: &str| {
            let message = cubins.load(source, architecture, copy).unwrap_err().to_string();
            assert!(message.contains(cause), "{message}");
        };
        refuses(&source::stub(&absent).unwrap(), 89, &format!("--architectures=89 --kernels={absent}`"));
        refuses(&stub, 87, "no such cubin for sm_87");
        refuses(&stub, 90, "no such cubin for sm_90a");
        refuses(&format!("{stub}\n"), 80, "emitted by another version");
        fs::write(folder.path().join(format!("cuda/sm_80/{bundled}.cubin")), "\x7fELF").unwrap();
        refuses(&stub, 80, ".cubin is damaged");
    }

    #[test]
    #[ignore = "needs an NVIDIA GPU; scripts/test runs it when there is one"]
    fn a_bundle_runs_without_a_compiler() {
        let (folder, bundled) = emit_one(Cuda::open(0).unwrap().gpu.architecture);
        let stream = Stream::new(&Context::open(driver::initialize().unwrap(), 0).unwrap()).unwrap();
        let cubins = Cubins::Bundled(Bundle::open(folder.path()).unwrap());
        let device = Device::from_backend(Cuda::new(stream, cubins).unwrap());
        let mut plan = device.plan(&problem(DataType::BF16)).unwrap();
        assert_eq!(plan.selection().kernel.to_string(), bundled.to_string());
        let mut trial = Trial::new(&device, &problem(DataType::BF16), &Setup::new()).unwrap();
        plan.run(trial.groups()).unwrap();
        assert!(trial.check().unwrap().passed());
        assert!(device.plan(&problem(DataType::F16)).unwrap_err().to_string().contains("warpweft emit"));

        let quantizing = Problem::new(Operation::Quantize, DataType::F16, [[5, 1, 200]]);
        let mut trial = Trial::new(&device, &quantizing, &Setup::new()).unwrap();
        device.run(trial.groups()).unwrap();
        assert!(trial.check().unwrap().passed());
        let (x, mut y) =
            (device.upload(&[2.0f32], [1, 1]).unwrap(), device.zeros(DataType::F32, [1, 1]).unwrap());
        device.run_step(Step::rms_norm(&x, &x, 12.0, &mut y)).unwrap();
        assert_eq!(y.read::<f32>().unwrap(), [1.0]);
    }
}
