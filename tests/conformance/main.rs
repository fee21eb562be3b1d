//! One suite, through the public API, on every target.
//!
//! Tests are named `TARGET::MODULE::TEST`. The targets are `cpu`, `wgpu`, `cuda` and `cuda-mma`;
//! `host` holds the tests that need no particular device. So `-- cuda-mma::` runs one target,
//! `-- ::softmax::` runs one module, and `-- --skip ::large::` leaves out the slow and the huge.
//!
//! A software adapter takes seconds to compile each shader, so there the tests that repeat others in
//! further types are ignored, unless `WARPWEFT_TEST_EVERYTHING` is set.
//!
//! wgpu must open, and so must CUDA if `nvidia-smi` finds a GPU for it. Else its tests are ignored.

mod attention;
mod device_sizes;
mod embedded;
mod encodings;
mod epilogues;
mod errors;
mod fallback;
#[path = "../common/formats.rs"]
mod formats;
mod gates;
mod gathering;
mod hard_cases;
mod int4;
mod int4_scaled;
mod int8;
#[cfg(feature = "cuda")]
mod interop;
mod kernels;
mod large;
#[path = "../common/machine.rs"]
mod machine;
mod moe;
mod narrow;
mod narrow_errors;
mod outside_backend;
mod plans;
mod properties;
mod ranges;
mod replays;
mod routing;
mod sequences;
mod softmax;
mod streams;
#[cfg(all(unix, feature = "cuda"))]
mod suite;
mod support;
mod tasks;
mod tokens;
mod verifier;
mod verifier_narrow;
mod verifier_operations;
mod views;
mod weights;

use std::process::ExitCode;

use libtest_mimic::{Arguments, Completion, Trial};
use warpweft::Device;

use support::{Skipped, Target, Test};

fn main() -> ExitCode {
    let arguments = Arguments::from_args();
    let [cpu, wgpu, cuda] = ["cpu", "wgpu", "cuda"].map(Device::open);

    let host_tests = [
        verifier::tests(),
        verifier_operations::tests(),
        verifier_narrow::tests(),
        narrow_errors::tests(),
        outside_backend::tests(),
        fallback::tests(),
        int4::host_tests(),
        int8::host_tests(),
        encodings::host_tests(),
        epilogues::host_tests(),
        tasks::host_tests(),
        routing::host_tests(),
        gathering::host_tests(),
        gates::host_tests(),
        moe::host_tests(),
        attention::host_tests(),
        sequences::host_tests(),
        tokens::host_tests(),
        #[cfg(all(unix, feature = "cuda"))]
        suite::tests(),
    ];
    let mut trials = bind("host", &cpu, "", true, host_tests.into_iter().flatten());
    let needs_cuda = machine::must_open("cuda");
    for (name, device, required) in
        [("cpu", &cpu, true), ("wgpu", &wgpu, machine::must_open("wgpu")), ("cuda", &cuda, needs_cuda)]
    {
        let forced = device.as_ref().map(kernels::tests).unwrap_or_default();
        trials.extend(bind(name, device, "", required, suite().chain(forced)));
    }
    trials.extend(bind("cuda-mma", &cuda, "_mma_", needs_cuda, suite()));
    #[cfg(feature = "cuda")]
    trials.extend(bind("cuda", &cuda, "", needs_cuda, interop::tests().into_iter()));
    libtest_mimic::run(&arguments, trials).exit_code()
}

fn suite() -> impl Iterator<Item = Test> {
    let modules = [
        hard_cases::tests,
        ranges::tests,
        device_sizes::tests,
        softmax::tests,
        int4::tests,
        int4_scaled::tests,
        weights::tests,
        int8::tests,
        encodings::tests,
        narrow::tests,
        epilogues::tests,
        tasks::tests,
        routing::tests,
        gathering::tests,
        streams::tests,
        gates::tests,
        sequences::tests,
        replays::tests,
        tokens::tests,
        moe::tests,
        attention::tests,
        properties::tests,
        plans::tests,
        errors::tests,
        views::tests,
        large::tests,
        softmax::large_tests,
    ];
    modules.into_iter().flat_map(|tests| tests())
}

fn is_left_out(device: &Device, test: &str) -> bool {
    let is_slow = device.info().backend == "wgpu" && !device.info().is_gpu;
    let repeats_others = test.starts_with("large::kernels")
        || test.starts_with("encodings::") && test.ends_with("_beside_f16")
        || test.starts_with("kernels::wgpu_tiled") && !test.ends_with("align16")
        || test.contains("::logsoftmax_") && !test.starts_with("softmax::logsoftmax_finalize")
        || test.starts_with("properties::") && !["_00_", "_01_"].iter().any(|first| test.contains(first));
    is_slow && repeats_others && std::env::var_os("WARPWEFT_TEST_EVERYTHING").is_none()
}

/// Sets `tests` to run on a device's kernels that match `pattern`. If it did not open, they fail when it is `required`.
fn bind(
    target: &str,
    device: &warpweft::Result<Device>,
    pattern: &'static str,
    required: bool,
    tests: impl Iterator<Item = Test>,
) -> Vec<Trial> {
    let trial = |Test { name, body }| {
        let opened = device.clone().map(|device| Target::new(&device, pattern));
        Trial::ignorable_test(format!("{target}::{name}"), move || match opened {
            Err(error) if required => Err(format!("the backend must open, but: {error}").into()),
            Err(error) => Ok(Completion::ignored_with(error)),
            Ok(target) if is_left_out(&target, &name) => {
                Ok(Completion::ignored_with("slow on a software adapter; set WARPWEFT_TEST_EVERYTHING"))
            }
            Ok(target) => match body(&target).map_err(anyhow::Error::downcast) {
                Ok(()) => Ok(Completion::Completed),
                Err(Ok(Skipped(reason))) => Ok(Completion::ignored_with(reason)),
                Err(Err(error)) => Err(format!("{error:#}").into()),
            },
        })
    };
    tests.map(trial).collect()
}
