//! NVRTC, which turns a stub and the embedded headers into a cubin with no GPU or toolkit.

use std::env;
use std::ffi::{CStr, CString, c_char};
use std::ptr::null_mut;
use std::sync::LazyLock;

use cudarc::nvrtc::sys::{self, nvrtcResult};

use super::cache::{Cache, digest};
use super::driver::Version;
use super::library;
use super::source::HEADERS;
use crate::error::{Result, ensure, error};

/// Earlier releases lack `tensormap.replace`, or scale its strides differently.
const OLDEST: Version = Version(12, 5);

const OPTIONS: [&str; 2] = ["--std=c++17", "--device-as-default-execution-space"];

const HOW_TO_GET: &str =
    "install the CUDA toolkit, or PyPI's nvidia-cuda-nvrtc with its lib folder on the library path";

/// The name of a compute capability's target. Hopper's own instructions need the `a` form.
pub fn target_name(architecture: u32) -> String {
    format!("sm_{architecture}{}", if architecture == 90 { "a" } else { "" })
}

/// Identifies all the text that a source's cubin is made from.
pub fn source_hash(source: &str) -> String {
    static SHARED: LazyLock<String> =
        LazyLock::new(|| digest(HEADERS.iter().flat_map(|&(name, text)| [name, text]).chain(OPTIONS)));
    digest([source, &SHARED])
}

pub struct Compiler {
    pub version: Version,
    cache: Cache,
}

impl Compiler {
    pub fn open() -> Result<Self> {
        match env::var_os("WARPWEFT_NVRTC")
            .unwrap_or_default()
            .to_string_lossy()
            .trim()
            .to_lowercase()
            .as_str()
        {
            "" | "on" => {}
            "off" => return Err(error!(Unavailable, "WARPWEFT_NVRTC turns NVRTC off")),
            other => return Err(error!(InvalidArgument, "WARPWEFT_NVRTC must be on or off, not '{other}'")),
        }
        ensure!(library::load(&["nvrtc"]), Unavailable, "NVRTC (libnvrtc) was not found; {HOW_TO_GET}");
        let mut version = Version(0, 0);
        // SAFETY: the library is loaded, and every version has this function.
        check(unsafe { sys::nvrtcVersion(&mut version.0, &mut version.1) })?;
        ensure!(version >= OLDEST, Unavailable, "NVRTC {version} is older than {OLDEST}; {HOW_TO_GET}");
        Ok(Self { version, cache: Cache::from_environment() })
    }

    /// The cubin of `source`, from the disk cache if it is there.
    pub fn cubin(&self, source: &str, architecture: u32) -> Result<Vec<u8>> {
        let target = target_name(architecture);
        let (version, hash) = (self.version.to_string(), source_hash(source));
        let inputs = [&*hash, &version, &target];
        let cubin = self.cache.get_or_make(inputs, || Program::compile(source, &target, &[])?.cubin());
        cubin.map_err(|error| error.within(format_args!("NVRTC {version} failed to compile for {target}")))
    }
}

#[cfg(test)]
impl Compiler {
    /// Compiles to machine code with one more option, and returns the assembler's warnings.
    pub fn warnings(&self, source: &str, architecture: u32, option: Option<&str>) -> Result<Vec<String>> {
        let program = Program::compile(source, &target_name(architecture), option.as_slice())?;
        ensure!(program.cubin()?.starts_with(b"\x7fELF"), Compile, "the cubin is no ELF file");
        Ok(program.log()?.lines().filter(|line| line.starts_with("ptxas")).map(Into::into).collect())
    }
}

/// A cubin loads on any driver of its own major version or a later one.
pub fn check_versions(nvrtc: Version, driver: Version) -> Result<()> {
    ensure!(
        nvrtc.0 <= driver.0,
        Unavailable,
        "NVRTC {nvrtc} is too new for the driver, which supports CUDA {driver}; update the driver or use NVRTC {}",
        driver.0
    );
    Ok(())
}

fn check(status: nvrtcResult) -> Result<()> {
    ensure!(status == nvrtcResult::NVRTC_SUCCESS, Compile, "{status:?}");
    Ok(())
}

fn c_strings<'a>(texts: impl IntoIterator<Item = &'a str>) -> Result<Vec<CString>> {
    let convert = |text| CString::new(text).map_err(|_| error!(Compile, "the source holds a zero byte"));
    texts.into_iter().map(convert).collect()
}

fn pointers(strings: &[CString]) -> Vec<*const c_char> {
    strings.iter().map(|string| string.as_ptr()).collect()
}

struct Program(sys::nvrtcProgram);

impl Program {
    fn new(source: &str) -> Result<Self> {
        let source = c_strings([source])?;
        let names = c_strings(HEADERS.iter().map(|(name, _)| *name))?;
        let texts = c_strings(HEADERS.iter().map(|(_, text)| *text))?;
        let mut program = null_mut();
        // SAFETY: every string outlives the call, and NVRTC copies them.
        check(unsafe {
            sys::nvrtcCreateProgram(
                &mut program,
                source[0].as_ptr(),
                c"kernel.cu".as_ptr(),
                HEADERS.len() as i32,
                pointers(&texts).as_ptr(),
                pointers(&names).as_ptr(),
            )
        })?;
        Ok(Self(program))
    }

    fn compile(source: &str, target: &str, more_options: &[&str]) -> Result<Self> {
        let (program, target) = (Self::new(source)?, format!("--gpu-architecture={target}"));
        let options = c_strings([&[&*target], &OPTIONS[..], more_options].concat())?;
        // SAFETY: the program is valid, and the options outlive the call.
        let status =
            unsafe { sys::nvrtcCompileProgram(program.0, options.len() as i32, pointers(&options).as_ptr()) };
        ensure!(status == nvrtcResult::NVRTC_SUCCESS, Compile, "{status:?}\n{}", program.log()?.trim_end());
        Ok(program)
    }

    fn cubin(&self) -> Result<Vec<u8>> {
        self.fetch(sys::nvrtcGetCUBINSize, sys::nvrtcGetCUBIN)
    }

    fn log(&self) -> Result<String> {
        let log = self.fetch(sys::nvrtcGetProgramLogSize, sys::nvrtcGetProgramLog)?;
        Ok(CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy().into())
    }

    fn fetch(
        &self,
        size_of: unsafe fn(sys::nvrtcProgram, *mut usize) -> nvrtcResult,
        copy: unsafe fn(sys::nvrtcProgram, *mut c_char) -> nvrtcResult,
    ) -> Result<Vec<u8>> {
        let mut size = 0;
        // SAFETY: the program is valid.
        check(unsafe { size_of(self.0, &mut size) })?;
        let mut bytes = vec![0u8; size];
        // SAFETY: the buffer has the size that NVRTC asked for.
        check(unsafe { copy(self.0, bytes.as_mut_ptr().cast()) })?;
        Ok(bytes)
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: the program is ours, and is not used again.
        unsafe { sys::nvrtcDestroyProgram(&mut self.0) };
    }
}
