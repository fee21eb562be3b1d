//! Narrow operands in files: what the flags say of them, and their tensors of scales.

use super::inputs::{Factor, Group};
use super::{Job, JobKind};
use crate::base::{DataType, Result, Scaling, Shape, ensure};
use crate::cli::{InputScalings, ScalingFlag, Tensor, TensorFile, finite};

/// The flags of `warpweft run` for fp8, fp6 and fp4.
#[derive(Clone, Debug, Default, PartialEq, clap::Args)]
#[command(next_help_heading = "Narrow floats")]
pub struct NarrowArgs {
    /// The blocks of a_scale and b_scale: blockwise, tensor, row, mx, nvfp4, LINESxLENGTH[:TYPE], or A's/B's
    #[arg(long, value_name = "SCALING")]
    scaling: Option<InputScalings>,

    /// Generate d_scale for a narrow D: mx, nvfp4, 1x16:TYPE or 1x32:TYPE
    #[arg(long, value_name = "SCALING")]
    scaling_d: Option<ScalingFlag>,

    /// Makes d times d_scale stand for this many times the result [default: 1]
    #[arg(long, value_name = "X", requires = "scaling_d", value_parser = finite)]
    normalization: Option<f32>,

    /// The narrow type that is packed in an a of U8
    #[arg(long = "A", value_name = "TYPE")]
    a_type: Option<DataType>,

    /// The narrow type that is packed in a b of U8
    #[arg(long = "B", value_name = "TYPE")]
    b_type: Option<DataType>,
}

/// A tensor of scales, which lie as those of their operand's rows.
pub(super) type Scales<T = Tensor> = Option<(T, Scaling)>;

impl NarrowArgs {
    /// Refuses the flags for an operation that has no use for them.
    pub fn expect_for(&self, kind: JobKind) -> Result<()> {
        ensure!(
            kind.takes_narrow() || *self == Self::default(),
            InvalidArgument,
            "--scaling, --scaling-d, --A and --B are for grouped and ragged"
        );
        Ok(())
    }

    /// Reads A (0) or B (1), as the type that its flag says.
    pub(super) fn read_factor(&self, file: &TensorFile, name: &str, operand: usize) -> Result<Tensor> {
        [self.a_type, self.b_type][operand].into_iter().try_fold(file.tensor(name)?, Tensor::holding)
    }

    /// Reads the scales of the groups that a job has already.
    pub(super) fn read_scales(&self, job: &mut Job, file: &TensorFile) -> Result<()> {
        job.d_scaling =
            self.scaling_d.unwrap_or_default().0.map(|scaling| (scaling, self.normalization.unwrap_or(1.0)));
        for (index, Group { a, b, scales, .. }) in job.groups.iter_mut().enumerate() {
            let Factor::Dense(b) = b else { continue };
            let experts = b.as_matrix()?.1.batch;
            for (side, (operand, letter)) in [(&*a, 'a'), (b, 'b')].into_iter().enumerate() {
                let name = job.kind.scale_name(letter, index);
                let Some(scaling) = self.scaling.unwrap_or_default().0[side] else {
                    ensure!(
                        !file.contains(&name),
                        InvalidArgument,
                        "tensor '{name}' needs --scaling to say what its blocks are"
                    );
                    continue;
                };
                let blocks = scaling.shape(operand.as_matrix()?.1);
                ensure!(
                    file.contains(&name),
                    InvalidArgument,
                    "tensor '{name}' is missing: blocks of {scaling} in {operand} need {blocks}"
                );
                let tensor = file.tensor(&name)?.holding(scaling.data_type)?;
                let found = tensor.as_matrix()?.1;
                ensure!(
                    [1, experts].contains(&found.batch) && Shape { batch: blocks.batch, ..found } == blocks,
                    Shape,
                    "{tensor} must be {blocks}, for blocks of {scaling} in {operand}"
                );
                scales[side] = Some((tensor, scaling));
            }
        }
        Ok(())
    }
}
