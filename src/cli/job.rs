//! An operation on named tensors: the files that `warpweft run` reads and writes.

use std::collections::HashSet;

use super::{Tensor, TensorFile, Workload};
use crate::device::Device;
use crate::element::DataType;
use crate::error::{Result, ensure, error};
use crate::gemm::Gemm;
use crate::matrix::Matrix;
use crate::verify::{Reference, Report};

const ENDS: &str = "ends";

/// The operations on files. Each multiplies `a` by the transpose of `b`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum JobKind {
    /// a.0 (M,K), b.0 (N,K) and an optional c.0 (M,N) give d.0; then a.1, and so on
    Grouped,
    /// a (M,K), b (G,N,K) and ends I32 (G), each group's end row, give d (M,N), zero after the last end
    Ragged,
    /// a (M,K), b (N,K) and an optional c (M,N), or all with a leading batch, give the row softmax d
    Softmax,
    /// a U8 (M,K/2) and b U8 (N,K/2), with even k in the low nibble, give d I32 (M,N)
    W4a4,
}

impl JobKind {
    fn tensor_name(self, operand: char, group: usize) -> String {
        match self {
            Self::Grouped => format!("{operand}.{group}"),
            Self::Ragged | Self::Softmax | Self::W4a4 => operand.into(),
        }
    }

    fn expected_tensors(self) -> &'static str {
        match self {
            Self::Grouped => "grouped takes a.0, b.0 and an optional c.0, then a.1 and so on without a gap",
            Self::Ragged => "ragged takes a, b and ends",
            Self::Softmax => "softmax takes a, b and an optional c",
            Self::W4a4 => "w4a4 takes a and b",
        }
    }
}

/// The tensors of one group.
#[derive(Clone, Debug)]
pub struct Inputs {
    /// `[M, K]`.
    pub a: Tensor,
    /// `[N, K]`, as a linear layer stores its weight, or `[G, N, K]` for ragged rows.
    pub b: Tensor,
    /// `[M, N]`.
    pub c: Option<Tensor>,
}

impl Inputs {
    /// Checks the tensors against each other, and returns the shape of the output.
    fn output_shape(&self, kind: JobKind) -> Result<Vec<usize>> {
        let Self { a, b, c } = self;
        let (shape, depths) = match (a.shape(), b.shape(), kind) {
            (&[m, k], &[_, n, b_k], JobKind::Ragged) => (vec![m, n], [k, b_k]),
            (.., JobKind::Ragged) => return Err(error!(Shape, "{a} must have two axes, and {b} three")),
            (&[m, k], &[n, b_k], _) => (vec![m, n], [k, b_k]),
            (&[batch, m, k], &[b_batch, n, b_k], JobKind::Softmax) => {
                ensure!(batch == b_batch, Shape, "{a} and {b} differ in their batch");
                (vec![batch, m, n], [k, b_k])
            }
            (.., JobKind::Softmax) => {
                return Err(error!(Shape, "{a} and {b} must both have two axes, or both three"));
            }
            _ => return Err(error!(Shape, "{a} and {b} must both have two axes")),
        };
        ensure!(depths[0] == depths[1], Shape, "{a} and {b} differ in K, which is the last axis of both");
        if let Some(c) = c {
            ensure!(c.shape() == shape, Shape, "{c} must have the product's shape, {shape:?}");
        }
        Ok(shape)
    }

    /// Checks each group's end row, for inputs whose shapes suit ragged rows.
    fn check_ends(&self, ends: &Tensor) -> Result<()> {
        let Self { a, b, .. } = self;
        ensure!(ends.data_type() == Some(DataType::I32), Type, "{ends} must be I32");
        ensure!(ends.shape() == &b.shape()[..1], Shape, "{ends} must list one end for each matrix of {b}");
        let (mut begin, rows) = (0, a.shape()[0] as i64);
        for (group, &bytes) in ends.bytes().as_chunks().0.iter().enumerate() {
            let end = i32::from_le_bytes(bytes).into();
            ensure!(
                (begin..=rows).contains(&end),
                InvalidArgument,
                "group {group} of {ends} ends at row {end}, not between its start at {begin} and the {rows} rows of {a}"
            );
            begin = end;
        }
        Ok(())
    }
}

/// An operation with inputs that fit each other, on the host.
#[derive(Clone, Debug)]
pub struct Job {
    kind: JobKind,
    groups: Vec<Inputs>,
    /// Of ragged rows.
    ends: Option<Tensor>,
    alpha: f32,
    beta: f32,
    output: DataType,
}

impl Job {
    /// Checks the inputs. Alpha and beta start as 1, so that a C counts, and D has A's type.
    pub fn new(kind: JobKind, groups: Vec<Inputs>) -> Result<Self> {
        Self::with_ends(kind, groups, None)
    }

    fn with_ends(kind: JobKind, groups: Vec<Inputs>, ends: Option<Tensor>) -> Result<Self> {
        let expected = kind.expected_tensors();
        ensure!(
            ends.is_some() || kind != JobKind::Ragged,
            InvalidArgument,
            "tensor '{ENDS}' is missing: {expected}"
        );
        let factors = groups.iter().flat_map(|Inputs { a, b, .. }| [a, b]);
        let input = shared_type(factors, kind)?.ok_or_else(|| error!(Shape, "there are no groups"))?;
        shared_type(groups.iter().filter_map(|inputs| inputs.c.as_ref()), kind)?;
        groups.iter().try_for_each(|inputs| inputs.output_shape(kind).map(drop))?;
        ends.iter().try_for_each(|ends| groups[0].check_ends(ends))?;
        let output = if kind == JobKind::W4a4 { DataType::I32 } else { input };
        Ok(Self { kind, groups, ends, alpha: 1.0, beta: 1.0, output })
    }

    /// Reads the inputs from a file that holds nothing else.
    pub fn read(kind: JobKind, file: &mut TensorFile) -> Result<Self> {
        let names = |group| ['a', 'b', 'c'].map(|operand| kind.tensor_name(operand, group));
        let is_present = |&group: &usize| names(group).iter().any(|name| file.contains(name));
        let count = if kind == JobKind::Grouped { 1 + (1..).take_while(is_present).count() } else { 1 };

        let expected = kind.expected_tensors();
        let mut taken = HashSet::new();
        let mut groups = Vec::new();
        for [a, b, c] in (0..count).map(names) {
            for name in [&a, &b] {
                ensure!(file.contains(name), InvalidArgument, "tensor '{name}' is missing: {expected}");
            }
            let c = (matches!(kind, JobKind::Grouped | JobKind::Softmax) && file.contains(&c)).then_some(c);
            let addend = c.as_ref().map(|c| file.read(c)).transpose()?;
            groups.push(Inputs { a: file.read(&a)?, b: file.read(&b)?, c: addend });
            taken.extend([a, b].into_iter().chain(c));
        }
        let ends = (kind == JobKind::Ragged && file.contains(ENDS)).then(|| file.read(ENDS)).transpose()?;
        taken.extend(ends.iter().map(|ends| ends.name().into()));
        match file.names().find(|&name| !taken.contains(name)) {
            Some(name) => Err(error!(InvalidArgument, "tensor '{name}' is unexpected: {expected}")),
            None => Self::with_ends(kind, groups, ends),
        }
    }

    /// Whether any group has a C.
    pub fn has_c(&self) -> bool {
        self.groups.iter().any(|inputs| inputs.c.is_some())
    }

    /// Scales the products.
    pub fn alpha(self, alpha: f32) -> Result<Self> {
        ensure!(
            self.kind != JobKind::W4a4 || alpha == 1.0,
            InvalidArgument,
            "w4a4 is exact, so it takes no alpha"
        );
        Ok(Self { alpha, ..self })
    }

    /// Scales each C.
    pub fn beta(self, beta: f32) -> Result<Self> {
        let expected = self.kind.expected_tensors();
        ensure!(
            self.has_c() || beta == 0.0,
            InvalidArgument,
            "beta is {beta}, but there is no c to scale: {expected}"
        );
        Ok(Self { beta, ..self })
    }

    /// Sets the type of the outputs.
    pub fn output(self, output: DataType) -> Result<Self> {
        match self.kind {
            JobKind::W4a4 => {
                ensure!(output == DataType::I32, Type, "w4a4 gives s32, not {output}");
            }
            _ => {
                ensure!(output.is_float(), Type, "D must be f16, bf16 or f32, not {output}");
            }
        }
        Ok(Self { output, ..self })
    }

    /// Copies the inputs to a device, and makes room for the outputs.
    pub fn upload(&self, device: &Device) -> Result<Uploaded> {
        let upload = |tensor: &Tensor| {
            let (data_type, shape) = tensor.as_matrix()?;
            device.upload_bytes(data_type, tensor.bytes(), shape).map_err(|error| error.within(tensor))
        };
        let mut groups = Vec::new();
        for (group, inputs) in self.groups.iter().enumerate() {
            let (a, b, c) =
                (upload(&inputs.a)?, upload(&inputs.b)?, inputs.c.as_ref().map(upload).transpose()?);
            let (name, shape) = (self.kind.tensor_name('d', group), inputs.output_shape(self.kind)?);
            let d = device.zeros(self.output, [a.shape().batch, a.shape().rows, b.shape().rows]);
            let d = d.map_err(|error| error.within(format_args!("tensor '{name}'")))?;
            groups.push(Operands { a, b, c, d, name, shape });
        }
        let ends = self.ends.as_ref().map(upload).transpose()?;
        Ok(Uploaded { kind: self.kind, groups, ends, alpha: self.alpha, beta: self.beta })
    }
}

/// The one type that all of `tensors` have, which must suit the operation.
fn shared_type<'a>(tensors: impl Iterator<Item = &'a Tensor>, kind: JobKind) -> Result<Option<DataType>> {
    let mut first = None;
    for tensor in tensors {
        let found = tensor.data_type();
        match kind {
            JobKind::W4a4 => {
                ensure!(found == Some(DataType::S4), Type, "{tensor} must be U8");
            }
            _ => {
                ensure!(found.is_some_and(DataType::is_float), Type, "{tensor} must be F16, BF16 or F32");
            }
        }
        let first = *first.get_or_insert(tensor);
        ensure!(found == first.data_type(), Type, "{tensor} must have the type of {first}");
    }
    Ok(first.and_then(Tensor::data_type))
}

/// A [`Job`] on a device.
#[derive(Debug)]
pub struct Uploaded {
    kind: JobKind,
    groups: Vec<Operands>,
    ends: Option<Matrix>,
    alpha: f32,
    beta: f32,
}

#[derive(Debug)]
struct Operands {
    a: Matrix,
    b: Matrix,
    c: Option<Matrix>,
    d: Matrix,
    /// D's name and shape in a file.
    name: String,
    shape: Vec<usize>,
}

impl Uploaded {
    /// Waits for the run, and reads the outputs.
    pub fn download(&self) -> Result<Vec<Tensor>> {
        let download = |Operands { d, name, shape, .. }: &Operands| {
            Tensor::new(name, d.data_type(), shape, d.view().read_bytes()?)
        };
        self.groups.iter().map(download).collect()
    }
}

impl Workload for Uploaded {
    fn groups(&mut self) -> Vec<Gemm<'_>> {
        let groups = self.groups.iter_mut().map(|Operands { a, b, c, d, .. }| {
            let mut gemm = Gemm::new(&*a, b.t(), d).alpha(self.alpha);
            if let Some(c) = c {
                gemm = gemm.plus(self.beta, &*c);
            }
            if let Some(ends) = &self.ends {
                gemm = gemm.ragged_rows(ends);
            }
            if self.kind == JobKind::Softmax { gemm.softmax() } else { gemm }
        });
        groups.collect()
    }

    fn check(&mut self) -> Result<Report> {
        // D is never an input here, so the reference can be taken after the run.
        let groups = self.groups();
        Reference::capture(&groups)?.check(&groups)
    }
}
