//! Opening CUDA on machines that are not at hand, whose driver and NVRTC are faked in C.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use tempfile::TempDir;

use crate::harness::*;

/// A library's C source, and the Rust that declares the functions which it must have.
type Fake = (&'static str, &'static str);

const DRIVER: Fake = (include_str!("data/fake_driver.c"), include_str!("../../backends/cuda/runtime/sys.rs"));
const NVRTC: Fake = (include_str!("data/fake_nvrtc.c"), include_str!("../../backends/cuda/runtime/nvrtc.rs"));

fn build(library: &Path, (source, declarations): Fake, flags: &[String]) {
    let names = declarations.lines().filter_map(|line| line.trim().strip_prefix("fn ")?.split('(').next());
    let wanted = |name: &&str| name.starts_with("cu") || name.starts_with("nvrtc");
    let missing = names.filter(wanted).filter(|name| !source.contains(&format!(" {name}(")));
    let stubs = String::from_iter(missing.map(|name| format!("int {name}() {{ return 0; }}\n")));
    let file = library.with_file_name("fake.c");
    fs::create_dir_all(library.parent().unwrap()).unwrap();
    fs::write(&file, format!("{source}{stubs}")).unwrap();
    expect_status(Command::new("cc").args(["-shared", "-fPIC", "-o"]).args([library, &file]).args(flags), 0);
}

struct Machine {
    home: TempDir,
    library_path: Vec<PathBuf>,
    driver: [u32; 2],
    chips: String,
}

impl Machine {
    /// One with no NVRTC, not even the real one.
    fn new(driver: [u32; 2], chips: &[u32]) -> Self {
        let home = tempfile::tempdir().unwrap();
        let system = home.path().join("system");
        build(&system.join("libcuda.so.1"), DRIVER, &[]);
        // The loader stops at these, and they are no NVRTC.
        for name in ["libnvrtc.so", "libnvrtc.so.11.2", "libnvrtc.so.12", "libnvrtc.so.13", "libnvrtc.so.14"]
        {
            fs::copy(system.join("libcuda.so.1"), system.join(name)).unwrap();
        }
        let chips = chips.iter().map(|chip| format!("{chip:03}")).collect();
        Self { home, library_path: vec![system], driver, chips }
    }

    /// Puts an NVRTC at the front of the library path.
    fn with(mut self, name: &str, [major, minor]: [u32; 2]) -> Self {
        let folder = self.home.path().join(format!("cuda-{major}.{minor}"));
        build(&folder.join(name), NVRTC, &[format!("-DMAJOR={major}"), format!("-DMINOR={minor}")]);
        self.library_path.insert(0, folder);
        self
    }

    fn warpweft(&self, arguments: &str) -> Command {
        let mut command = warpweft(arguments);
        command.current_dir(&self.home).env("WARPWEFT_CACHE_DIR", self.home.path().join("cache"));
        command.env("LD_LIBRARY_PATH", env::join_paths(&self.library_path).unwrap());
        command.env("FAKE_VERSION", (1000 * self.driver[0] + 10 * self.driver[1]).to_string());
        command.env("FAKE_CHIPS", &self.chips).env("FAKE_REJECTIONS", "0");
        command
    }

    #[track_caller]
    fn opens(&self, words: &[&str]) {
        assert_mentions(&expect_status(&mut self.warpweft("devices --backend=cuda"), 0).stdout, words);
    }

    #[track_caller]
    fn refuses(&self, words: &[&str]) {
        assert_mentions(&expect_status(&mut self.warpweft("devices --backend=cuda"), 1).stderr, words);
    }
}

#[test]
fn the_newest_nvrtc_that_the_driver_takes_wins() {
    for (driver, chosen) in [([12, 4], "NVRTC 12.9"), ([13, 0], "NVRTC 13.2"), ([14, 1], "NVRTC 14.0")] {
        let machine =
            Machine::new(driver, &[90]).with("libnvrtc.so.12", [12, 9]).with("libnvrtc.so.14", [14, 0]);
        let machine = machine.with("libnvrtc.so.13", [13, 2]).with("libnvrtc.so.12", [12, 6]);
        machine.with("libnvrtc.so", [11, 8]).opens(&[chosen]);
    }
}

#[test]
fn a_mismatch_names_the_versions_and_the_wheel_that_fits() {
    let too_new = Machine::new([12, 4], &[90]).with("libnvrtc.so.13", [13, 0]);
    too_new.refuses(&["NVRTC 13.0 is too new", "CUDA 12.4", "\"nvidia-cuda-nvrtc-cu12>=12.5\""]);
    let too_old = Machine::new([13, 1], &[90]).with("libnvrtc.so.12", [12, 4]);
    too_old.refuses(&["NVRTC 12.4 is too old", "needs 12.5", "\"nvidia-cuda-nvrtc==13.*\""]);
    Machine::new([13, 0], &[80]).refuses(&["NVRTC was not found", "\"nvidia-cuda-nvrtc==13.*\""]);
    Machine::new([11, 8], &[80]).refuses(&["supports CUDA 11.8", "12.0 or later"]);
    Machine::new([13, 0], &[75]).refuses(&["Chip 75 is sm_75", "use wgpu"]);
}

#[test]
fn blackwell_names_the_nvrtc_that_it_needs() {
    for (chip, needed) in [(100, 8), (120, 8), (103, 9), (121, 9)] {
        let machine = Machine::new([12, 9], &[chip]).with("libnvrtc.so.12", [12, needed - 1]);
        machine.refuses(&[&format!("sm_{chip}, which needs 12.{needed}"), &format!("cu12>=12.{needed}")]);
        machine.with("libnvrtc.so.12", [12, needed]).opens(&[&format!("NVRTC 12.{needed}\n")]);
    }
}

#[test]
fn a_chip_newer_than_the_list_opens_and_has_kernels() {
    let machine = Machine::new([14, 0], &[140]).with("libnvrtc.so.13", [13, 0]);
    machine.opens(&["sm_140", "NVRTC 13.0, as PTX for compute_121"]);
    let listed = expect_status(&mut machine.warpweft("kernels --architectures=140"), 0).stdout;
    assert_mentions(&listed, &["cuda_mma_gemm_bf16"]);
}

#[test]
fn a_bundled_cubin_that_the_driver_rejects_is_compiled_again() {
    let machine = Machine::new([13, 0], &[86]).with("libnvrtc.so.13", [13, 0]);
    expect_status(&mut machine.warpweft("emit --output=bundle --architectures=80 --kernels=int4"), 0);
    let open = |rejections: &str, nvrtc: &str, status| {
        let mut command = machine.warpweft("devices --backend=cuda");
        command.env("WARPWEFT_BUNDLE", "bundle").env("WARPWEFT_NVRTC", nvrtc);
        expect_status(command.env("FAKE_REJECTIONS", rejections), status)
    };
    assert_mentions(&open("0", "off", 0).stdout, &["bundle alone"]);
    assert_mentions(&open("1", "on", 0).stdout, &["then NVRTC 13.0"]);
    assert_mentions(&open("1", "off", 1).stderr, &["is from NVRTC 13.0", "NO_BINARY", "--architectures=86"]);
    assert_mentions(&open("2", "on", 1).stderr, &["code from NVRTC 13.0", "driver for CUDA 13.0"]);
}

#[test]
fn a_number_chooses_the_gpu() {
    let machine = Machine::new([13, 0], &[89, 90]).with("libnvrtc.so.13", [13, 0]);
    for (name, found) in [("cuda", "Chip 89"), ("cuda:0", "Chip 89"), ("CUDA:1", "Chip 90")] {
        let printed = expect_status(&mut machine.warpweft(&format!("devices --backend={name}")), 0);
        assert_mentions(&printed.stdout, &[found]);
    }
    let printed = expect_status(&mut machine.warpweft("devices --backend=cuda:2"), 1);
    assert_mentions(&printed.stderr, &["there is no cuda:2", "cuda:0 (Chip 89), cuda:1 (Chip 90)"]);
}
