//! The options for what becomes of a product's sums.

use super::Gemm;
use crate::api::View;
use crate::spec::{Activation, Gate, Reduction, Role};

impl<'a> Gemm<'a> {
    /// Scales the product.
    pub fn alpha(self, alpha: f32) -> Self {
        let was_set = self.alpha != 1.0;
        Self { alpha, ..self }.only_once("alpha", was_set)
    }

    /// Adds `beta` times `c`, which may be of any float type. With a `beta` of 0 it is not read.
    ///
    /// ```
    /// # use warpweft::{DataType, Device, Gemm};
    /// let device = Device::auto()?;
    /// let (x, weight) = (device.upload(&[1.0f32, 2.0], [2, 1])?, device.upload(&[1.0f32, 10.0], [2, 1])?);
    /// let bias = device.upload(&[0.5f32, 0.25], [1, 2])?;
    /// let mut y = device.zeros(DataType::F32, [2, 2])?;
    /// device.run(Gemm::new(&x, weight.t(), &mut y).plus(1.0, &bias))?;
    /// assert_eq!(y.read::<f32>()?, [1.5, 10.25, 2.5, 20.25]);
    /// device.run(Gemm::new(&x, weight.t(), &mut y).alpha(-1.0).accumulate(1.0))?;
    /// assert_eq!(y.read::<f32>()?, [0.5, 0.25, 0.5, 0.25]);
    /// # Ok::<(), warpweft::Error>(())
    /// ```
    pub fn plus(self, beta: f32, c: impl Into<View<'a>>) -> Self {
        self.accumulate(beta).with(Role::C, c.into(), "C")
    }

    /// Adds `beta` times the present content of D, so that D is C. [`Self::plus`] has an example.
    pub fn accumulate(mut self, beta: f32) -> Self {
        let was_set = self.beta != 0.0;
        self.extras.retain(|(role, _)| *role != Role::C);
        Self { beta, ..self }.only_once("C, by plus or accumulate,", was_set)
    }

    /// Adds `bias` beside C, such as a layer's bias beside a residual. D must be f16, bf16 or f32.
    ///
    /// It is of any float type, and repeats as C does: `[1, N]` is a bias for each column, and `[G, 1, N]`
    /// one for each matrix or group. A lone bias may also be passed as C.
    ///
    /// ```
    /// # use warpweft::{DataType, Device, Gemm};
    /// let device = Device::auto()?;
    /// let (x, weight) = (device.upload(&[1.0f32, 2.0], [2, 1])?, device.upload(&[10.0f32], [1, 1])?);
    /// let (bias, mut residual) = (device.upload(&[0.5f32], [1, 1])?, device.upload(&[100.0f32, 200.0], [2, 1])?);
    /// device.run(Gemm::new(&x, weight.t(), &mut residual).accumulate(1.0).bias(&bias))?;
    /// assert_eq!(residual.read::<f32>()?, [110.5, 220.5]);
    /// # Ok::<(), warpweft::Error>(())
    /// ```
    pub fn bias(mut self, bias: impl Into<View<'a>>) -> Self {
        let bias = bias.into();
        self.spec.epilogue.bias = Some(bias.data_type());
        self.with(Role::Bias, bias, "bias")
    }

    /// Applies a function to each element last of all, in f32. D must be f16, bf16 or f32.
    ///
    /// ```
    /// # use warpweft::{Activation, DataType, Device, Gemm};
    /// let device = Device::auto()?;
    /// let (x, weight) = (device.upload(&[2.0f32], [1, 1])?, device.upload(&[3.0f32, -3.0], [2, 1])?);
    /// let mut y = device.zeros(DataType::F32, [1, 2])?;
    /// device.run(Gemm::new(&x, weight.t(), &mut y).activation(Activation::Relu))?;
    /// assert_eq!(y.read::<f32>()?, [6.0, 0.0]);
    /// # Ok::<(), warpweft::Error>(())
    /// ```
    pub fn activation(mut self, activation: Activation) -> Self {
        let displaced = self.spec.epilogue.activation.replace(activation);
        self.only_once("activation", displaced.is_some())
    }

    /// Makes each column of D from two of the product, a gate and an up, as the first half of a gated MLP does.
    ///
    /// So B and any bias have twice D's columns. The [`Gate`] comes after alpha and the bias, in f32. D is row-major
    /// f16, bf16 or f32, and there is no C. It takes one `Gemm`, which may be a batch or have ragged rows.
    ///
    /// ```
    /// # use warpweft::{Activation, DataType, Device, Gate, Gemm};
    /// let device = Device::auto()?;
    /// let (x, gate_up) = (device.upload(&[1.0f32], [1, 1])?, device.upload(&[2.0f32, -2.0, 3.0, 4.0], [4, 1])?);
    /// let mut y = device.zeros(DataType::F32, [1, 2])?;
    /// device.run(Gemm::new(&x, gate_up.t(), &mut y).gated(Gate::new(Activation::Relu)))?;
    /// assert_eq!(y.read::<f32>()?, [6.0, 0.0]);
    /// # Ok::<(), warpweft::Error>(())
    /// ```
    pub fn gated(mut self, gate: Gate) -> Self {
        let displaced = self.spec.epilogue.gate.replace(gate);
        self.only_once("a gate", displaced.is_some())
    }

    /// Replaces each row of the result with its softmax. A row that is all -inf gives zeros.
    ///
    /// ```
    /// # use warpweft::{DataType, Device, Gemm};
    /// let device = Device::auto()?;
    /// let query = device.upload(&[1.0f32, 0.0], [1, 2])?;
    /// let keys = device.upload(&[3.0f32, 1.0, 3.0, 2.0], [2, 2])?;
    /// let mut scores = device.zeros(DataType::F32, [1, 2])?;
    /// device.run(Gemm::new(&query, keys.t(), &mut scores).alpha(0.125).softmax())?;
    /// assert!(scores.read::<f32>()?.iter().all(|p| (p - 0.5).abs() < 1e-6));
    /// # Ok::<(), warpweft::Error>(())
    /// ```
    pub fn softmax(self) -> Self {
        self.across_rows(Reduction::Softmax)
    }

    /// Replaces each row with the logarithm of its softmax. A row that is all -inf stays so.
    ///
    /// ```
    /// # use warpweft::{DataType, Device, Gemm};
    /// let device = Device::auto()?;
    /// let (hidden, head) = (device.upload(&[1.0f32], [1, 1])?, device.upload(&[3.0f32; 4], [4, 1])?);
    /// let mut log_p = device.zeros(DataType::F32, [1, 4])?;
    /// device.run(Gemm::new(&hidden, head.t(), &mut log_p).log_softmax())?;
    /// assert!(log_p.read::<f32>()?.iter().all(|log_p| (log_p - 0.25f32.ln()).abs() < 1e-6));
    /// # Ok::<(), warpweft::Error>(())
    /// ```
    pub fn log_softmax(self) -> Self {
        self.across_rows(Reduction::LogSoftmax)
    }

    /// Reduces each row to the logarithm of the sum of its exponentials, into a D of one column.
    /// The M by N logits are never stored.
    ///
    /// ```
    /// # use warpweft::{DataType, Device, Gemm};
    /// let device = Device::auto()?;
    /// let (hidden, head) = (device.upload(&[1.0f32], [1, 1])?, device.upload(&[3.0f32; 4], [4, 1])?);
    /// let mut total = device.zeros(DataType::F32, [1, 1])?;
    /// device.run(Gemm::new(&hidden, head.t(), &mut total).logsumexp())?;
    /// assert!((total.read::<f32>()?[0] - 3.0 - 4f32.ln()).abs() < 1e-6);
    /// # Ok::<(), warpweft::Error>(())
    /// ```
    pub fn logsumexp(self) -> Self {
        self.across_rows(Reduction::LogSumExp)
    }

    /// [`Self::logsumexp`] into a D of two columns, whose second is each row's logit at a column.
    ///
    /// `columns` is i32 `[M, 1]`, and one that is out of range gives NaN. The first column of D
    /// minus the second is the cross-entropy.
    ///
    /// ```
    /// # use warpweft::{DataType, Device, Gemm};
    /// let device = Device::auto()?;
    /// let hidden = device.upload(&[1.0f32], [1, 1])?;
    /// let head = device.upload(&[2.0f32, 2.0], [2, 1])?;
    /// let labels = device.upload(&[1], [1, 1])?;
    /// let mut terms = device.zeros(DataType::F32, [1, 2])?;
    /// device.run(Gemm::new(&hidden, head.t(), &mut terms).logsumexp_picking(&labels))?;
    /// let terms = terms.read::<f32>()?;
    /// assert!((terms[0] - terms[1] - 2f32.ln()).abs() < 1e-6);
    /// # Ok::<(), warpweft::Error>(())
    /// ```
    pub fn logsumexp_picking(self, columns: impl Into<View<'a>>) -> Self {
        self.logsumexp().with(Role::PickedColumns, columns.into(), "logsumexp_picking")
    }

    /// Hides column `j` from row `i` of a softmax unless `j <= i + N - M`. Hidden tiles are not multiplied.
    ///
    /// ```
    /// # use warpweft::{DataType, Device, Gemm};
    /// let device = Device::auto()?;
    /// let (heads, tokens) = (3, 2);
    /// let x = device.upload(&[1.0f32; 6], [heads, tokens, 1])?;
    /// let mut p = device.zeros(DataType::F32, [heads, tokens, tokens])?;
    /// device.run(Gemm::new(&x, x.t(), &mut p).softmax().causal())?;
    /// assert_eq!(p.read::<f32>()?, [1.0, 0.0, 0.5, 0.5].repeat(heads));
    /// # Ok::<(), warpweft::Error>(())
    /// ```
    pub fn causal(mut self) -> Self {
        self.spec.epilogue.causal = true;
        self
    }

    fn across_rows(mut self, reduction: Reduction) -> Self {
        let displaced = self.spec.epilogue.reduction.replace(reduction);
        self.only_once("a softmax or logsumexp", displaced.is_some())
    }
}
