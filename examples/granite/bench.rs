//! `--bench`: the rates at which a prompt is read and tokens are generated, by the wall clock.

use std::io::Write;
use std::time::Instant;

use anyhow::{Result, ensure};
use warpweft::Device;

use crate::generate::Generator;
use crate::model::Model;

const PROMPT: usize = 512;
const GENERATED: usize = 128;
/// They follow one that does not count.
const RUNS: usize = 5;

/// The tokens are random, as in llama.cpp's `llama-bench`, so that they spread over the experts.
pub fn run(device: &Device, model: &Model, out: &mut impl Write) -> Result<()> {
    let (context, needed) = (model.config.max_position_embeddings, PROMPT + GENERATED);
    ensure!(context >= needed, "--bench takes a context of {needed} tokens, and the model's is {context}");
    let (mut generator, mut random) =
        (Generator::new(device, model, PROMPT, GENERATED)?, fastrand::Rng::with_seed(0));
    let mut token = || random.u32(..model.config.vocab_size as u32);
    let mut rates = [Vec::new(), Vec::new()];
    for _ in 0..=RUNS {
        let (prompt, mut times) = (Vec::from_iter((0..PROMPT).map(|_| token())), vec![Instant::now()]);
        generator.generate(&prompt, |_, _| {
            times.push(Instant::now());
            Ok(Some(token()))
        })?;
        rates[0].push(PROMPT as f64 / (times[1] - times[0]).as_secs_f64());
        rates[1].push(GENERATED as f64 / (times[1 + GENERATED] - times[1]).as_secs_f64());
    }
    for (name, rates) in
        [format!("a prompt of {PROMPT}"), format!("generating {GENERATED}")].iter().zip(rates)
    {
        let mean = rates[1..].iter().sum::<f64>() / RUNS as f64;
        let variance = rates[1..].iter().map(|rate| (rate - mean).powi(2)).sum::<f64>() / (RUNS - 1) as f64;
        writeln!(out, "{name:<16}{mean:>10.1} ± {:.1} tokens/s", variance.sqrt())?;
    }
    Ok(())
}
