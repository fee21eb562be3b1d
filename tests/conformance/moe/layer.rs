//! Random layers, and checked runs of them.

use anyhow::Result;
use fastrand::Rng;
use warpweft::DataType::{E4M3, F32};
use warpweft::quant::{NarrowMatrix, QuantizedWeights, WeightFormat, Weights};
use warpweft::verify::Reference;
use warpweft::{DataType, Device, Experts, Gate, Matrix, Moe, Projection, Scaling};

use crate::support::*;

const FP8_BLOCKS: Scaling = Scaling::blocks(128, 128);

/// How a projection is held.
#[derive(Clone, Copy, Debug)]
pub enum Held {
    Plain,
    /// As `[E, K, N]`.
    Transposed,
    Quantized(WeightFormat),
    /// In 4 bits, with the inputs of each expert's groups scattered, as GPTQ may leave them.
    Reordered,
    Fp8,
}

pub enum Stack {
    Plain(Matrix),
    Transposed(Matrix),
    Quantized(Weights),
    Fp8([Matrix; 2]),
}

impl Stack {
    pub fn projection(&self) -> Projection<'_> {
        match self {
            Self::Plain(weights) => weights.into(),
            Self::Transposed(weights) => weights.t().into(),
            Self::Quantized(weights) => weights.into(),
            Self::Fp8([codes, scales]) => Projection::fp8(codes, scales, FP8_BLOCKS),
        }
    }
}

/// Makes the operands of layers whose tokens have one type.
pub struct Maker<'a> {
    pub device: &'a Device,
    pub data_type: DataType,
    pub random: Rng,
}

impl<'a> Maker<'a> {
    pub fn new(device: &'a Device, data_type: DataType) -> Self {
        Self { device, data_type, random: Rng::with_seed(data_type.bits() as u64) }
    }

    fn values(&mut self, count: usize, reach: f32) -> Vec<f32> {
        (0..count).map(|_| reach * (2.0 * self.random.f32() - 1.0)).collect()
    }

    pub fn rows(&mut self, [rows, columns]: [usize; 2]) -> Result<Matrix> {
        floats(self.device, self.data_type, &self.values(rows * columns, 1.0), [rows, columns])
    }

    /// Weights that keep a row's values near their size.
    pub fn stack(&mut self, shape @ [experts, n, k]: [usize; 3], held: Held) -> Result<Stack> {
        let (device, values) = (self.device, self.values(experts * n * k, 3.0 / (k as f32).sqrt()));
        Ok(match held {
            Held::Plain => Stack::Plain(floats(device, self.data_type, &values, shape)?),
            Held::Transposed => Stack::Transposed(floats(device, self.data_type, &values, [experts, k, n])?),
            Held::Quantized(format) => {
                let layers =
                    values.chunks(n * k).map(|values| QuantizedWeights::quantize(values, [n, k], format));
                Stack::Quantized(
                    device.upload_weights(&layers.collect::<Result<Vec<_>, _>>()?, self.data_type)?,
                )
            }
            Held::Reordered => {
                let scattered = |values| {
                    let mut groups = Vec::from_iter((0..k as u32).map(|input| input / 32));
                    self.random.shuffle(&mut groups);
                    QuantizedWeights::quantize(values, [n, k], WeightFormat::grouped(32))?.with_groups(groups)
                };
                let layers = values.chunks(n * k).map(scattered).collect::<Result<Vec<_>, _>>()?;
                Stack::Quantized(device.upload_weights(&layers, self.data_type)?)
            }
            Held::Fp8 => {
                Stack::Fp8(NarrowMatrix::quantize(&values, E4M3, shape, FP8_BLOCKS)?.upload(device)?)
            }
        })
    }

    /// SwiGLU experts, of sizes E, H and I.
    pub fn layer(&mut self, [experts, hidden, inner]: [usize; 3], held: [Held; 2]) -> Result<Layer> {
        let gate_up = self.stack([experts, 2 * inner, hidden], held[0])?;
        Ok(Layer { gate_up, down: self.stack([experts, hidden, inner], held[1])? })
    }

    /// Tokens whose slots may be empty, or name an expert twice.
    pub fn tokens(&mut self, count: usize, hidden: usize, top: usize, experts: usize) -> Result<Tokens> {
        let ids = Vec::from_iter((0..count * top).map(|_| self.random.i32(-1..experts as i32)));
        self.tokens_choosing(&ids, hidden, top)
    }

    pub fn tokens_choosing(&mut self, ids: &[i32], hidden: usize, top: usize) -> Result<Tokens> {
        let (device, count) = (self.device, ids.len() / top);
        Ok(Tokens {
            x: self.rows([count, hidden])?,
            ids: device.upload(ids, [count, top])?,
            weights: floats(device, F32, &self.values(ids.len(), 1.0), [count, top])?,
            y: poisoned(device, self.data_type, [count, hidden])?,
        })
    }
}

pub struct Layer {
    pub gate_up: Stack,
    pub down: Stack,
}

impl Layer {
    pub fn experts(&self) -> Experts<'_> {
        Experts::gated(self.gate_up.projection(), Gate::SWIGLU, self.down.projection())
    }
}

pub struct Tokens {
    pub x: Matrix,
    pub ids: Matrix,
    pub weights: Matrix,
    pub y: Matrix,
}

impl Tokens {
    pub fn through<'a>(&'a mut self, experts: Experts<'a>) -> Moe<'a> {
        Moe::chosen(&self.x, &self.ids, &self.weights, experts, &mut self.y)
    }

    pub fn run_checked(&mut self, device: &Device, experts: Experts<'_>) -> Result<()> {
        self.check(experts, |layer| device.run_moe(layer))
    }

    /// Checks what `run` makes of the layer against the reference.
    pub fn check(
        &mut self,
        experts: Experts<'_>,
        run: impl FnOnce(Moe<'_>) -> warpweft::Result<()>,
    ) -> Result<()> {
        let reference = Reference::capture_moe(&self.through(experts))?;
        run(self.through(experts))?;
        expect_passed(reference.check_moe(&self.y)?)
    }
}

/// Runs the layer that an expression makes, and checks its `y` against the reference.
macro_rules! check_layer {
    ($device:expr, $layer:expr, $y:expr) => {{
        let reference = warpweft::verify::Reference::capture_moe(&$layer)?;
        $device.run_moe($layer)?;
        expect_passed(reference.check_moe($y)?)
    }};
}
pub(crate) use check_layer;
