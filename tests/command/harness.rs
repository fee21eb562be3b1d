//! Starting the command, and making and reading its files without its own code.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use tempfile::TempDir;
use warpweft::{Device, bf16, f16};

pub const INPUT: &str = "in.safetensors";
pub const OUTPUT: &str = "out.safetensors";

/// The command, with `arguments` split at spaces and no backend chosen by the environment.
pub fn warpweft(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_warpweft"));
    command.args(arguments.split_whitespace()).env_remove("WARPWEFT_BACKEND");
    command
}

/// Makes CUDA unavailable, on a machine that has it too.
pub fn without_cuda(command: &mut Command) -> &mut Command {
    command.env("CUDA_VISIBLE_DEVICES", "-1")
}

pub fn available_backends() -> Vec<&'static str> {
    Device::backend_names().iter().copied().filter(|name| Device::open(name).is_ok()).collect()
}

pub struct Printed {
    pub stdout: String,
    pub stderr: String,
}

/// Runs the command, which must end with `status` and must not panic on the way.
#[track_caller]
pub fn expect_status(command: &mut Command, status: i32) -> Printed {
    let output = command.output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    let as_expected = output.status.code() == Some(status) && !stderr.contains("panicked");
    assert!(as_expected, "{command:?} ended with {}, not {status}\n{stdout}\n{stderr}", output.status);
    Printed { stdout, stderr }
}

#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Tensor {
    pub name: String,
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    pub bytes: Vec<u8>,
}

/// The values of a one-byte type are its codes.
pub fn tensor(name: &str, dtype: Dtype, shape: &[usize], values: &[f32]) -> Tensor {
    let encode = |&value: &f32| match dtype {
        Dtype::F16 => f16::from_f32(value).to_le_bytes().to_vec(),
        Dtype::BF16 => bf16::from_f32(value).to_le_bytes().to_vec(),
        Dtype::F32 => value.to_le_bytes().to_vec(),
        Dtype::F64 => f64::from(value).to_le_bytes().to_vec(),
        Dtype::I32 => (value as i32).to_le_bytes().to_vec(),
        Dtype::I64 => (value as i64).to_le_bytes().to_vec(),
        Dtype::U8 | Dtype::F8_E4M3 | Dtype::F8_E8M0 => vec![value as u8],
        other => panic!("the tests have no use for {other}"),
    };
    Tensor { name: name.into(), dtype, shape: shape.into(), bytes: values.iter().flat_map(encode).collect() }
}

pub fn ones(name: &str, dtype: Dtype, shape: &[usize]) -> Tensor {
    tensor(name, dtype, shape, &vec![1.0; shape.iter().product()])
}

pub fn encode(tensors: &[Tensor]) -> Vec<u8> {
    let views = tensors.iter().map(|Tensor { name, dtype, shape, bytes }| {
        (name, TensorView::new(*dtype, shape.clone(), bytes).unwrap())
    });
    safetensors::serialize(views, Some([("format".into(), "pt".into())].into())).unwrap()
}

/// A temporary folder with an input file, in which the command runs.
pub struct Folder(TempDir);

impl Folder {
    pub fn with(tensors: &[Tensor]) -> Self {
        Self::with_bytes(&encode(tensors))
    }

    pub fn with_bytes(input: &[u8]) -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        fs::write(folder.path(INPUT), input).unwrap();
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn file_count(&self) -> usize {
        fs::read_dir(&self.0).unwrap().count()
    }

    pub fn warpweft(&self, arguments: &str) -> Command {
        let mut command = warpweft(arguments);
        command.current_dir(&self.0);
        command
    }

    /// `warpweft run` from the input to the output, with an operation and its flags.
    pub fn run(&self, operation_and_flags: &str) -> Command {
        self.warpweft(&format!("run {operation_and_flags} {INPUT} {OUTPUT}"))
    }

    /// The output's tensors, sorted by name.
    pub fn output(&self) -> Vec<Tensor> {
        decode(&fs::read(self.path(OUTPUT)).unwrap())
    }
}

/// A file's tensors, sorted by name.
pub fn decode(bytes: &[u8]) -> Vec<Tensor> {
    let mut views = SafeTensors::deserialize(bytes).unwrap().tensors();
    views.sort_by(|(left, _), (right, _)| left.cmp(right));
    let owned = |(name, view): (String, TensorView)| Tensor {
        name,
        dtype: view.dtype(),
        shape: view.shape().into(),
        bytes: view.data().into(),
    };
    views.into_iter().map(owned).collect()
}

#[track_caller]
pub fn assert_refused(folder: &Folder, operation_and_flags: &str, mentions: &[&str]) {
    assert_mentions(&expect_status(&mut folder.run(operation_and_flags), 2).stderr, mentions);
    assert_eq!(folder.file_count(), 1, "a refused run left a file behind: {mentions:?}");
}

/// The tensors with one more, which replaces any of its name.
pub fn with(tensors: Vec<Tensor>, more: Tensor) -> Vec<Tensor> {
    tensors.into_iter().filter(|tensor| tensor.name != more.name).chain([more.clone()]).collect()
}
