//! NVRTC, NVIDIA's compiler as a library: finding every installed copy, and calling one.

use std::env;
use std::ffi::{CStr, CString, c_char, c_void};
use std::path::PathBuf;
use std::ptr::null_mut;
use std::sync::LazyLock;

use libloading::Library;

use super::library::functions;
use super::version::{Target, Version};
use crate::base::{Result, ensure, error};

type Status = i32;
type Handle = *mut c_void;
type Texts = *const *const c_char;

const SUCCESS: Status = 0;

/// Each has a file name of its own. The first is found only to say that it is too old.
const MAJOR_VERSIONS: std::ops::RangeInclusive<u32> = 11..=20;

functions!(Functions -> Status {
    fn nvrtcVersion(major: *mut i32, minor: *mut i32);
    fn nvrtcGetNumSupportedArchs(count: *mut i32);
    fn nvrtcGetSupportedArchs(architectures: *mut u32);
    fn nvrtcCreateProgram(program: *mut Handle, source: *const c_char, name: *const c_char, headers: i32, texts: Texts, names: Texts);
    fn nvrtcDestroyProgram(program: *mut Handle);
    fn nvrtcCompileProgram(program: Handle, count: i32, options: Texts);
    fn nvrtcGetProgramLogSize(program: Handle, bytes: *mut usize);
    fn nvrtcGetProgramLog(program: Handle, log: *mut c_char);
    fn nvrtcGetCUBINSize(program: Handle, bytes: *mut usize);
    fn nvrtcGetCUBIN(program: Handle, cubin: *mut c_char);
    fn nvrtcGetPTXSize(program: Handle, bytes: *mut usize);
    fn nvrtcGetPTX(program: Handle, ptx: *mut c_char);
});

pub struct Nvrtc {
    pub version: Version,
    /// The compute capabilities that it can compile for.
    pub architectures: Vec<u32>,
    functions: Functions,
}

impl Nvrtc {
    /// Every copy on the library path, perhaps more than once.
    pub fn installed() -> &'static [Self] {
        static INSTALLED: LazyLock<Vec<Nvrtc>> = LazyLock::new(|| {
            let path = env::var_os(if cfg!(windows) { "PATH" } else { "LD_LIBRARY_PATH" });
            let folders = Vec::from_iter(path.iter().flat_map(env::split_paths));
            let places = |name: String| {
                // The system's loader stops at the first file of a name, which may hide a newer one.
                let files = folders.iter().map(|folder| folder.join(&name)).filter(|file| file.is_file());
                Vec::from_iter(files.chain([PathBuf::from(&name)]))
            };
            file_names(cfg!(windows)).flat_map(places).filter_map(Nvrtc::load).collect()
        });
        &INSTALLED
    }

    fn load(file: PathBuf) -> Option<Self> {
        let (mut version, mut count) = (Version(0, 0), 0);
        // SAFETY: the types are those of NVRTC's header, and the list has the length that it asked for.
        unsafe {
            let functions = Functions::load(Library::new(file).ok()?).ok()?;
            (functions.nvrtcVersion)(&mut version.0, &mut version.1);
            (functions.nvrtcGetNumSupportedArchs)(&mut count);
            let mut architectures = vec![0; count as usize];
            (functions.nvrtcGetSupportedArchs)(architectures.as_mut_ptr());
            Some(Self { version, architectures, functions })
        }
    }

    /// Compiles `source`, which may include the `headers` by their names.
    pub fn compile(
        &self,
        source: &str,
        headers: &[(&str, &str)],
        target: Target,
        options: &[&str],
    ) -> Result<Compiled> {
        let Functions { nvrtcGetCUBINSize, nvrtcGetCUBIN, nvrtcGetPTXSize, nvrtcGetPTX, .. } = self.functions;
        let program = Program::new(&self.functions, source, headers)?;
        let architecture = format!("--gpu-architecture={target}");
        let options = c_strings([&*architecture].into_iter().chain(options.iter().copied()))?;
        // SAFETY: the program is valid, and the options outlive the call.
        let status = unsafe {
            (self.functions.nvrtcCompileProgram)(program.0, options.len() as i32, pointers(&options).as_ptr())
        };
        let log = program.fetch(self.functions.nvrtcGetProgramLogSize, self.functions.nvrtcGetProgramLog)?;
        let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy().into_owned();
        ensure!(status == SUCCESS, Compile, "status {status}\n{}", log.trim_end());
        let image = match target {
            Target::Cubin(_) => program.fetch(nvrtcGetCUBINSize, nvrtcGetCUBIN),
            Target::Ptx(_) => program.fetch(nvrtcGetPTXSize, nvrtcGetPTX),
        };
        Ok(Compiled { image: image?, log })
    }
}

pub struct Compiled {
    /// A cubin, or PTX that ends in a zero byte.
    pub image: Vec<u8>,
    #[cfg_attr(not(test), expect(dead_code, reason = "tests read it for spills"))]
    pub log: String,
}

/// What NVRTC's file is called in each release.
pub fn file_names(is_windows: bool) -> impl Iterator<Item = String> {
    let name = move |major| match (is_windows, major) {
        (true, 11) => "nvrtc64_112_0.dll".into(),
        (true, _) => format!("nvrtc64_{major}0_0.dll"),
        (false, 11) => "libnvrtc.so.11.2".into(),
        (false, _) => format!("libnvrtc.so.{major}"),
    };
    MAJOR_VERSIONS.map(name).chain((!is_windows).then(|| "libnvrtc.so".into()))
}

fn check(status: Status) -> Result<()> {
    ensure!(status == SUCCESS, Compile, "status {status}");
    Ok(())
}

fn c_strings<'a>(texts: impl IntoIterator<Item = &'a str>) -> Result<Vec<CString>> {
    let convert = |text| CString::new(text).map_err(|_| error!(Compile, "the source holds a zero byte"));
    texts.into_iter().map(convert).collect()
}

fn pointers(strings: &[CString]) -> Vec<*const c_char> {
    strings.iter().map(|string| string.as_ptr()).collect()
}

struct Program<'a>(Handle, &'a Functions);

impl<'a> Program<'a> {
    fn new(functions: &'a Functions, source: &str, headers: &[(&str, &str)]) -> Result<Self> {
        let source = c_strings([source])?;
        let names = c_strings(headers.iter().map(|(name, _)| *name))?;
        let texts = c_strings(headers.iter().map(|(_, text)| *text))?;
        let mut program = null_mut();
        // SAFETY: every string outlives the call, and NVRTC copies them.
        check(unsafe {
            (functions.nvrtcCreateProgram)(
                &mut program,
                source[0].as_ptr(),
                c"kernel.cu".as_ptr(),
                headers.len() as i32,
                pointers(&texts).as_ptr(),
                pointers(&names).as_ptr(),
            )
        })?;
        Ok(Self(program, functions))
    }

    fn fetch(
        &self,
        size_of: unsafe extern "system" fn(Handle, *mut usize) -> Status,
        copy: unsafe extern "system" fn(Handle, *mut c_char) -> Status,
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

impl Drop for Program<'_> {
    fn drop(&mut self) {
        // SAFETY: the program is ours, and is not used again.
        unsafe { (self.1.nvrtcDestroyProgram)(&mut self.0) };
    }
}
