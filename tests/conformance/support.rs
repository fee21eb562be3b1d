//! What the suite's modules share.

use std::fmt;
use std::ops::Deref;

use anyhow::{Context, Result, bail, ensure};
use warpweft::verify::{Reference, Report, Setup, Trial};
use warpweft::{
    DataType, Device, ErrorKind, Gemm, Matrix, Options, Problem, Shape, Signature, Sizes, View, bf16, f16,
};

pub const FLOATS: [DataType; 3] = [DataType::F16, DataType::BF16, DataType::F32];
pub const FORMS: [Sizes; 4] = [Sizes::RaggedRows, Sizes::MaskedRows, Sizes::RaggedK, Sizes::LiveShapes];

/// A device, kept to the kernels whose names match a pattern.
pub struct Target {
    device: Device,
    pattern: &'static str,
}

impl Target {
    pub fn new(device: &Device, pattern: &'static str) -> Self {
        Self { device: device.with_options(Options::new().kernels_matching(pattern)), pattern }
    }

    /// The pattern for those of its kernels whose names go on to hold `more`.
    pub fn narrowed(&self, more: &str) -> String {
        format!("{}*{more}", self.pattern)
    }

    /// The same target on a device that no other test uses.
    pub fn alone(&self) -> Result<Self> {
        Ok(self.on(&Device::open(self.info().backend)?))
    }

    /// The same pattern on another device.
    pub fn on(&self, device: &Device) -> Self {
        Self::new(device, self.pattern)
    }

    /// Whether it must be able to cut K among blocks. Asking its kernels would hide their loss.
    pub fn can_split_k(&self) -> bool {
        self.info().backend != "cpu"
    }

    /// The device with further options.
    pub fn with(&self, more: impl FnOnce(Options) -> Options) -> Device {
        self.device.with_options(more(Options::new().kernels_matching(self.pattern)))
    }
}

impl Deref for Target {
    type Target = Device;

    fn deref(&self) -> &Device {
        &self.device
    }
}

type Body = Box<dyn FnOnce(&Target) -> Result<()> + Send>;

pub struct Test {
    pub name: String,
    pub body: Body,
}

impl Test {
    pub fn new(name: String, body: impl FnOnce(&Target) -> Result<()> + Send + 'static) -> Self {
        Self { name, body: Box::new(body) }
    }
}

/// Lists functions as tests, named after them and their module.
macro_rules! tests {
    ($($test:ident),+ $(,)?) => {{
        let module = module_path!().trim_start_matches("conformance::");
        vec![$($crate::support::Test::new(format!("{module}::{}", stringify!($test)), $test)),+]
    }};
}
pub(crate) use tests;

/// The error of a test that cannot run on its target. It is reported as ignored.
#[derive(Debug)]
pub struct Skipped(pub String);

impl fmt::Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Skipped {}

/// The fewest elements of A and of B that are a multiple of `bytes`.
pub fn aligned_elements(signature: Signature, bytes: usize) -> usize {
    let [a, b] =
        [signature.a, signature.b].map(|format| (8 * bytes) >> format.data_type.bits().trailing_zeros());
    if signature.operation == warpweft::Operation::Narrow { a.max(b) } else { a }
}

/// Uploads floats, rounded to `data_type`.
pub fn floats(
    device: &Device,
    data_type: DataType,
    values: &[f32],
    shape: impl Into<Shape>,
) -> Result<Matrix> {
    let values = values.iter().copied();
    Ok(match data_type {
        DataType::F16 => device.upload(&Vec::from_iter(values.map(f16::from_f32)), shape)?,
        DataType::BF16 => device.upload(&Vec::from_iter(values.map(bf16::from_f32)), shape)?,
        _ => device.upload(&Vec::from_iter(values), shape)?,
    })
}

pub fn filled(device: &Device, data_type: DataType, value: f32, shape: impl Into<Shape>) -> Result<Matrix> {
    let shape = shape.into();
    floats(device, data_type, &vec![value; shape.batch * shape.rows * shape.columns], shape)
}

/// Runs of values, each given with its length.
pub fn runs<const N: usize>(runs: [(f32, usize); N]) -> Vec<f32> {
    runs.into_iter().flat_map(|(value, length)| vec![value; length]).collect()
}

/// An output that shows any element left unwritten.
pub fn poisoned(device: &Device, data_type: DataType, shape: impl Into<Shape>) -> Result<Matrix> {
    filled(device, data_type, f32::NAN, shape)
}

pub fn read_floats<'a>(view: impl Into<View<'a>>) -> Result<Vec<f32>> {
    let view = view.into();
    Ok(match view.data_type() {
        DataType::F16 => view.read::<f16>()?.into_iter().map(f32::from).collect(),
        DataType::BF16 => view.read::<bf16>()?.into_iter().map(f32::from).collect(),
        _ => view.read()?,
    })
}

/// Checks each element to within a relative `tolerance`.
pub fn expect_near<'a>(view: impl Into<View<'a>>, expected: &[f32], tolerance: f32) -> Result<()> {
    let found = read_floats(view)?;
    ensure!(found.len() == expected.len(), "{} elements, not {}", found.len(), expected.len());
    for (index, (found, expected)) in found.iter().zip(expected).enumerate() {
        let near = found == expected || (found - expected).abs() <= tolerance * expected.abs();
        ensure!(near, "element {index} is {found}, not {expected}");
    }
    Ok(())
}

pub fn expect<'a>(view: impl Into<View<'a>>, expected: &[f32]) -> Result<()> {
    expect_near(view, expected, 0.0)
}

/// Checks that a call failed with this kind, and a message that holds `words`.
pub fn expect_error<T>(result: warpweft::Result<T>, kind: ErrorKind, words: &str) -> Result<()> {
    let Err(error) = result else { bail!("expected a {kind:?} error, but the call succeeded") };
    let matches = error.kind() == kind && error.to_string().contains(words);
    ensure!(matches, "expected {kind:?} with '{words}', not {:?}: {error}", error.kind());
    Ok(())
}

pub fn expect_passed(report: Report) -> Result<()> {
    ensure!(report.passed(), "{report}");
    Ok(())
}

pub fn expect_correct(trial: &Trial) -> Result<()> {
    expect_passed(trial.check()?)
}

/// Runs a product, and checks it against the reference.
pub fn run_checked(device: &Device, mut gemm: Gemm<'_>) -> Result<()> {
    let reference = Reference::capture(&gemm)?;
    device.run(&mut gemm)?;
    expect_passed(reference.check(&gemm)?)
}

/// Runs a problem on generated operands and checks the result. Returns the kernel's name.
pub fn verify(device: &Device, problem: &Problem, setup: &Setup) -> Result<String> {
    let story = || format!("{problem:?}\nwith {setup:?}\n");
    let mut trial = Trial::new(device, problem, setup).with_context(story)?;
    let mut plan = device.plan(&Problem::of(trial.groups())?).with_context(story)?;
    let outcome = plan.run(trial.groups()).map_err(Into::into).and_then(|()| expect_correct(&trial));
    let kernel = plan.selection().kernel.to_string();
    outcome.with_context(|| format!("{kernel}\non {}", story()))?;
    Ok(kernel)
}
