//! The tasks at the two ends of a model: from tokens to rows, and back.

use super::Step;
use crate::api::{View, ViewMut, Weights};
use crate::spec::task::{Argmax, Lookup};
use crate::spec::{Role, Task};

impl<'a> Step<'a> {
    /// An embedding's lookup: each row of `y` becomes `scale` times the row of the `weights` `[N, K]` that `rows` names.
    ///
    /// So one upload serves as a model's embedding and as its output head. `rows` is as for [`Self::gather_rows`], and
    /// `y` has any float type. Weights that are [reordered](crate::quant::WeightFormat::is_reordered) are refused.
    ///
    /// ```
    /// # use warpweft::{DataType, Device, Step, quant::{QuantizedWeights, WeightFormat}};
    /// let device = Device::auto()?;
    /// let table = QuantizedWeights::quantize(&[7.0, 1.0, -2.0, 14.0], [2, 2], WeightFormat::per_channel())?;
    /// let (embedding, tokens) = (device.upload_weights(&[table], DataType::F16)?, device.upload(&[1], [1, 1])?);
    /// let mut y = device.zeros(DataType::F32, [1, 2])?;
    /// device.run_step(Step::look_up(&embedding, &tokens, 0.5, &mut y))?;
    /// assert_eq!(y.read::<f32>()?, [-1.0, 7.0]);
    /// # Ok::<(), warpweft::Error>(())
    /// ```
    pub fn look_up(
        weights: &'a Weights,
        rows: impl Into<View<'a>>,
        scale: f32,
        y: impl Into<ViewMut<'a>>,
    ) -> Self {
        let y = y.into().lent();
        let task = Lookup {
            columns: weights.shape().columns,
            format: weights.format(),
            activations: weights.activations,
            scale,
            output: y.data_type(),
        };
        let always =
            [(Role::Output, y), (Role::Rows, rows.into().into_column()), (Role::Input, weights.codes.view())];
        let bands = weights.bands.as_ref().map(|bands| (Role::WeightScales, bands.view()));
        Self::task(Task::Lookup(task), always.into_iter().chain(bands))
    }

    /// Writes to i32 `places` the column of each row's largest value, such as the likeliest token of some logits.
    ///
    /// Of equal values the first wins, and a row with a NaN gets -1. `places` is a row or a column for each matrix of `x`.
    ///
    /// ```
    /// # use warpweft::{DataType, Device, Step};
    /// let device = Device::auto()?;
    /// let logits = device.upload(&[1.0f32, 3.0, 3.0, 0.0, f32::NAN, 9.0], [2, 3])?;
    /// let mut tokens = device.zeros(DataType::I32, [1, 2])?;
    /// device.run_step(Step::argmax(&logits, &mut tokens))?;
    /// assert_eq!(tokens.read::<i32>()?, [1, -1]);
    /// # Ok::<(), warpweft::Error>(())
    /// ```
    pub fn argmax(x: impl Into<View<'a>>, places: impl Into<ViewMut<'a>>) -> Self {
        let (x, places) = (x.into(), places.into().lent().into_column());
        let task = Task::Argmax(Argmax { columns: x.shape().columns, input: x.data_type() });
        Self::task(task, [(Role::Input, x), (Role::Output, places)])
    }
}
