//! The rows suite: the tasks, each on one matrix.

use std::fmt;

use serde::Deserialize;

use super::method::Work;
use super::task::TimedTask;
use crate::api::{Matrix, Step};
use crate::base::{DataType, Result, Scaling, Shape, ensure};
use crate::cli::work::matrix_bytes;
use crate::spec::Pairing;
use crate::verify::Distribution;

const EPSILON: f32 = 1e-6;
const HEAD_SIZE: usize = 128;
const ROPE_BASE: f32 = 10_000.0;

/// A task with its settings, as a workloads file names it.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum TaskName {
    Norm,
    AddNorm,
    RopeHalves,
    RopeNeighbours,
    QuantizeS4,
    QuantizeFp8,
    QuantizeFp8Blocks,
}

/// One entry of the suite.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub(super) struct TaskCase {
    task: TaskName,
    rows: usize,
    columns: usize,
}

impl TaskCase {
    pub fn validate(self) -> Result<()> {
        let Self { task, rows, columns } = self;
        ensure!(rows > 0 && columns > 0, InvalidArgument, "its matrix is empty");
        let is_rope = matches!(task, TaskName::RopeHalves | TaskName::RopeNeighbours);
        ensure!(
            !is_rope || columns.is_multiple_of(HEAD_SIZE),
            InvalidArgument,
            "{columns} columns are not a whole number of heads of {HEAD_SIZE}"
        );
        ensure!(i32::try_from(rows.max(columns)).is_ok(), Overflow, "an extent is past {}", i32::MAX);
        Ok(())
    }

    /// The case on rows of this type.
    pub fn on(self, floats: DataType) -> PosedTask {
        let Self { task, rows, columns } = self;
        let kind = match task {
            TaskName::Norm => Kind::Norm,
            TaskName::AddNorm => Kind::AddNorm,
            TaskName::RopeHalves => Kind::Rope(Pairing::Halves),
            TaskName::RopeNeighbours => Kind::Rope(Pairing::Neighbours),
            TaskName::QuantizeS4 => Kind::Quantize(DataType::S4, Scaling::PER_LINE),
            TaskName::QuantizeFp8 => Kind::Quantize(DataType::E4M3, Scaling::PER_LINE),
            TaskName::QuantizeFp8Blocks => Kind::Quantize(DataType::E4M3, Scaling::blocks(1, 128)),
        };
        PosedTask { kind, floats, rows, columns }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Norm,
    AddNorm,
    Rope(Pairing),
    Quantize(DataType, Scaling),
}

/// What an operand holds at the start.
#[derive(Clone, Copy, PartialEq)]
enum Content {
    Input,
    /// An input that is also written.
    InPlace,
    Output,
    Frequencies,
    Positions,
}

/// A task on a matrix of one type.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct PosedTask {
    kind: Kind,
    floats: DataType,
    rows: usize,
    columns: usize,
}

impl PosedTask {
    fn operands(self) -> Vec<(Content, DataType, [usize; 2])> {
        let (Self { floats, rows, columns, .. }, shape) = (self, [self.rows, self.columns]);
        let [input, in_place, output] =
            [Content::Input, Content::InPlace, Content::Output].map(|content| (content, floats, shape));
        let gains = (Content::Input, floats, [1, columns]);
        match self.kind {
            Kind::Norm => vec![input, gains, output],
            Kind::AddNorm => vec![input, in_place, gains, output],
            Kind::Rope(_) => vec![
                in_place,
                (Content::Frequencies, DataType::F32, [1, HEAD_SIZE / 2]),
                (Content::Positions, DataType::I32, [rows, 1]),
            ],
            Kind::Quantize(codes, scaling) => vec![
                input,
                (Content::Output, codes, shape),
                (Content::Output, DataType::F32, [rows, scaling.shape(shape).columns]),
            ],
        }
    }

    /// The bytes that one call must read and write. Its arithmetic is not counted.
    pub fn work(self) -> Work {
        let moved = |(content, data_type, shape)| {
            let passes = if content == Content::InPlace { 2 } else { 1 };
            passes * matrix_bytes(data_type, shape)
        };
        Work { operations: 0.0, bytes: self.operands().into_iter().map(moved).sum() }
    }
}

impl TimedTask for PosedTask {
    fn matrices(self) -> Vec<(DataType, Shape)> {
        self.operands().into_iter().map(|(_, data_type, shape)| (data_type, shape.into())).collect()
    }

    fn generate(self) -> Vec<Option<Vec<u8>>> {
        let image =
            |(seed, (content, data_type, [rows, columns])): (u64, (Content, _, [usize; 2]))| match content {
                Content::Input | Content::InPlace => {
                    Some(Distribution::NORMAL.draw(data_type, rows * columns, seed))
                }
                Content::Output => None,
                Content::Frequencies => {
                    let frequency = |pair| ROPE_BASE.powf(-(pair as f32) / columns as f32);
                    Some((0..columns).map(frequency).flat_map(f32::to_le_bytes).collect())
                }
                Content::Positions => Some((0..rows as i32).flat_map(i32::to_le_bytes).collect()),
            };
        (0..).zip(self.operands()).map(image).collect()
    }

    fn step(self, matrices: &mut [Matrix]) -> Result<Step<'_>> {
        Ok(match (self.kind, matrices) {
            (Kind::Norm, [x, gains, y]) => Step::rms_norm(&*x, &*gains, EPSILON, y),
            (Kind::AddNorm, [x, residual, gains, y]) => {
                Step::add_rms_norm(&*x, residual, &*gains, EPSILON, y)
            }
            (Kind::Rope(pairing), [x, frequencies, positions]) => {
                let heads = x.view_mut().split_heads(self.columns / HEAD_SIZE)?;
                Step::rope(heads, &*frequencies, &*positions, pairing)
            }
            (Kind::Quantize(_, scaling), [x, codes, scales]) => {
                Step::quantize_rows(&*x, codes, scales, scaling)
            }
            _ => unreachable!("the matrices are those of `operands`"),
        })
    }

    fn emptied(self) -> Self {
        Self { rows: 0, ..self }
    }
}

impl fmt::Display for PosedTask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let floats = self.floats;
        match self.kind {
            Kind::Norm => write!(f, "rms_norm_{floats}"),
            Kind::AddNorm => write!(f, "add_rms_norm_{floats}"),
            Kind::Rope(_) => write!(f, "rope_{floats}"),
            Kind::Quantize(codes, _) => write!(f, "quantize_rows_{floats}_{codes}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_task_counts_the_bytes_that_it_reads_and_writes() {
        let (rows, columns, matrix) = (3, 256, 2 * 3 * 256);
        for (task, bytes) in [
            (TaskName::Norm, 2 * matrix + 2 * columns),
            (TaskName::AddNorm, 4 * matrix + 2 * columns),
            (TaskName::RopeHalves, 2 * matrix + 4 * 64 + 4 * rows),
            (TaskName::QuantizeS4, matrix + matrix / 4 + 4 * rows),
            (TaskName::QuantizeFp8, matrix + matrix / 2 + 4 * rows),
            (TaskName::QuantizeFp8Blocks, matrix + matrix / 2 + 8 * rows),
        ] {
            assert_eq!(
                TaskCase { task, rows, columns }.on(DataType::BF16).work().bytes,
                bytes as u128,
                "{task:?}"
            );
        }
    }
}
