//! A block of experts as candle's models write it: the choices are read back, and each expert runs in turn.

use candle_core::{D, DType, Result, Tensor};

pub fn moe(x: &Tensor, gate_up: &Tensor, down: &Tensor, weights: &Tensor, ids: &Tensor) -> Result<Tensor> {
    let (ids, weights) = (ids.to_vec2::<u32>()?, weights.to_dtype(DType::F32)?.to_vec2::<f32>()?);
    let mut visits = vec![(Vec::new(), Vec::new()); gate_up.dim(0)?];
    for (token, (ids, weights)) in (0u32..).zip(ids.into_iter().zip(weights)) {
        for (id, weight) in ids.into_iter().zip(weights) {
            visits[id as usize].extend([(token, weight)]);
        }
    }
    let mut y = x.zeros_like()?;
    for (expert, (tokens, weights)) in
        visits.into_iter().enumerate().filter(|(_, (tokens, _))| !tokens.is_empty())
    {
        let tokens = Tensor::new(tokens, x.device())?;
        let weights = Tensor::new(weights, x.device())?.to_dtype(x.dtype())?.unsqueeze(1)?;
        let halves = x.index_select(&tokens, 0)?.matmul(&gate_up.get(expert)?.t()?)?.chunk(2, D::Minus1)?;
        let outputs = (halves[0].silu()? * &halves[1])?.matmul(&down.get(expert)?.t()?)?;
        y = y.index_add(&tokens, &outputs.broadcast_mul(&weights)?, 0)?;
    }
    Ok(y)
}
