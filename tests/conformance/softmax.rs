//! Inputs that have broken other libraries' softmax, for each operation of the family and each strategy.

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;
use warpweft::DataType::{BF16, F16, F32};
use warpweft::Operation::{LogSoftmax, LogSumExp, Softmax};
use warpweft::manifest::Strategy;
use warpweft::verify::{Distribution, Setup};
use warpweft::{DataType, Device, Extents, Format, Gemm, Layout, Matrix, Operation, Problem, Sizes};

use crate::support::*;

const MASKED: f32 = f32::NEG_INFINITY;
/// A few units in f32's last place. Zeros and infinities must still be exact.
const CLOSE: f32 = 1e-6;

macro_rules! named {
    ($($case:ident),+ $(,)?) => { [$((stringify!($case), $case as fn(&Way) -> Result<()>)),+] };
}

pub fn tests() -> Vec<Test> {
    let cases = named![
        fully_masked_row,
        very_negative_logits,
        masked_tiles,
        logits_past_the_range_of_f16,
        wide_rows,
        infinity_in_the_mask,
        nan_stays_in_its_row,
        huge_logits_stay_accurate,
        rows_of_any_size_share_a_16_bit_output,
        alpha_of_any_sign_and_size,
        logits_never_pass_through_16_bits,
        k_of_zero_gives_even_rows,
        causal_mask_ends_at_the_last_column,
        hidden_nan_stays_hidden,
        random_masks,
        random_problems,
    ];
    let mut tests = Way::tests("softmax", &cases);
    tests.extend(tests![picked_logits, logsumexp_stores_no_logits]);
    tests
}

pub fn large_tests() -> Vec<Test> {
    Way::tests("large", &named![unaligned_vocabulary])
}

/// One operation of the family, forced to one strategy if it has any.
struct Way {
    device: Device,
    operation: Operation,
    /// The longest row that the strategy serves.
    longest: usize,
}

type Case = (&'static str, fn(&Way) -> Result<()>);

impl Way {
    fn tests(module: &str, cases: &[Case]) -> Vec<Test> {
        let strategies = [Strategy::OnePass, Strategy::Recompute, Strategy::Finalize];
        let forced =
            strategies.into_iter().flat_map(|strategy| [Softmax, LogSoftmax].map(|op| (op, Some(strategy))));
        let tests = forced.chain([(LogSumExp, None)]).flat_map(|(operation, strategy)| {
            let name = strategy.map_or(operation.to_string(), |strategy| format!("{operation}_{strategy}"));
            cases.iter().map(move |&(case, body)| {
                let pattern = format!("{name}_");
                Test::new(format!("{module}::{name}::{case}"), move |target| {
                    body(&Self::new(target, operation, &pattern))
                })
            })
        });
        tests.collect()
    }

    fn new(target: &Target, operation: Operation, pattern: &str) -> Self {
        let pattern = target.narrowed(pattern);
        let kernels = target.kernels().iter().filter(|kernel| kernel.matches(&pattern));
        let one_pass = kernels.filter(|kernel| kernel.strategy == Some(Strategy::OnePass));
        let longest = one_pass.map(|kernel| (kernel.tile[1] * kernel.cluster[1]) as usize).max();
        let device = target.with(|options| options.kernels_matching(pattern));
        Self { device, operation, longest: longest.unwrap_or(usize::MAX) }
    }

    fn require(&self, n: usize) -> Result<()> {
        if n > self.longest {
            bail!(Skipped(format!("one pass serves rows of up to {}, not {n}", self.longest)));
        }
        Ok(())
    }

    fn output(&self, data_type: DataType, [m, n]: [usize; 2]) -> Result<Matrix> {
        self.require(n)?;
        poisoned(&self.device, data_type, [m, if self.operation == LogSumExp { 1 } else { n }])
    }

    fn apply<'a>(&self, gemm: Gemm<'a>) -> Gemm<'a> {
        match self.operation {
            Softmax => gemm.softmax(),
            LogSoftmax => gemm.log_softmax(),
            _ => gemm.logsumexp(),
        }
    }

    /// The result for `logits`, which arrive as C beside a product of zero.
    fn run(&self, logits: &[f32], shape: [usize; 2], causal: bool) -> Result<Matrix> {
        self.run_into(F32, logits, shape, causal)
    }

    fn run_into(&self, output: DataType, logits: &[f32], [m, n]: [usize; 2], causal: bool) -> Result<Matrix> {
        let (a, b) = (self.device.zeros(BF16, [m, 8])?, self.device.zeros(BF16, [n, 8])?);
        let (c, mut d) = (self.device.upload(logits, [m, n])?, self.output(output, [m, n])?);
        let gemm = self.apply(Gemm::new(&a, b.t(), &mut d).plus(1.0, &c));
        self.device.run(if causal { gemm.causal() } else { gemm })?;
        Ok(d)
    }

    /// Checks rows with these `probabilities` and these logarithms of their sums of exponentials.
    fn expect(&self, found: &[f32], probabilities: &[f32], sums: &[f32], tolerance: f32) -> Result<()> {
        let (expected, floor) = match self.operation {
            Softmax => (probabilities.to_vec(), 0.0),
            LogSoftmax => (probabilities.iter().map(|probability| probability.ln()).collect(), 1.0),
            _ => (sums.to_vec(), 1.0),
        };
        ensure!(found.len() == expected.len(), "{} elements, not {}", found.len(), expected.len());
        for (index, (&found, expected)) in found.iter().zip(expected).enumerate() {
            let near =
                expected.is_finite() && (found - expected).abs() <= tolerance * expected.abs().max(floor);
            ensure!(near || found == expected, "element {index} is {found}, not {expected}");
        }
        Ok(())
    }

    fn check(&self, logits: &[f32], probabilities: &[f32], sums: &[f32]) -> Result<()> {
        let d = self.run(logits, [sums.len(), logits.len() / sums.len()], false)?;
        self.expect(&d.read()?, probabilities, sums, CLOSE)
    }

    fn problem(&self, input: DataType, groups: &[impl Copy + Into<Extents>]) -> Problem {
        Problem::new(self.operation, input, groups.iter().copied())
    }

    fn verify(&self, problem: &Problem, setup: &Setup) -> Result<()> {
        problem.groups().iter().try_for_each(|extents| self.require(extents.n))?;
        verify(&self.device, problem, setup).map(drop)
    }
}

fn fully_masked_row(way: &Way) -> Result<()> {
    [2, way.longest.min(1000)].into_iter().try_for_each(|n| {
        let probabilities = runs([(0.0, n), (1.0 / n as f32, n)]);
        way.check(&runs([(MASKED, n), (0.0, n)]), &probabilities, &[MASKED, (n as f32).ln()])
    })
}

fn very_negative_logits(way: &Way) -> Result<()> {
    way.check(&[-20_000.0; 2], &[0.5; 2], &[2f32.ln() - 20_000.0])
}

fn masked_tiles(way: &Way) -> Result<()> {
    [way.longest.min(2048), 4096].into_iter().try_for_each(|n| {
        way.check(&runs([(MASKED, n - 1), (-3.0, 1)]), &runs([(0.0, n - 1), (1.0, 1)]), &[-3.0])
    })
}

fn logits_past_the_range_of_f16(way: &Way) -> Result<()> {
    let forties = filled(&way.device, F16, 40.0, [4, 64])?;
    let mut d = way.output(if way.operation == LogSumExp { F32 } else { F16 }, [4, 4])?;
    way.device.run(way.apply(Gemm::new(&forties, forties.t(), &mut d)))?;
    let tolerance = if way.operation == LogSoftmax { f32::from(warpweft::f16::EPSILON) } else { CLOSE };
    way.expect(&read_floats(&d)?, &[0.25; 16], &[102_400.0 + 4f32.ln(); 4], tolerance)
}

fn wide_rows(way: &Way) -> Result<()> {
    const N: usize = 102_400;
    way.check(&vec![0.0; N], &vec![1.0 / N as f32; N], &[(N as f32).ln()])
}

/// The products are 0 and 1 in turn, over several tiles.
fn alpha_of_any_sign_and_size(way: &Way) -> Result<()> {
    let n = way.longest.min(600);
    let a = filled(&way.device, BF16, 0.125, [1, 8])?;
    let b = floats(&way.device, BF16, &runs([(0.0, 8), (1.0, 8)]).repeat(n / 2), [n, 8])?;
    [0.0, 1e-30, 0.5, -0.5, 3.0].into_iter().try_for_each(|alpha: f32| {
        let mut d = way.output(F32, [1, n])?;
        way.device.run(way.apply(Gemm::new(&a, b.t(), &mut d).alpha(alpha)))?;
        let sum = (1.0 + alpha.exp()) * (n / 2) as f32;
        way.expect(&d.read()?, &[1.0 / sum, alpha.exp() / sum].repeat(n / 2), &[sum.ln()], 10.0 * CLOSE)
    })
}

fn infinity_in_the_mask(way: &Way) -> Result<()> {
    let (a, b) = (filled(&way.device, BF16, 0.125, [1, 8])?, filled(&way.device, BF16, 1.0, [2, 8])?);
    FLOATS.into_iter().try_for_each(|mask_type| {
        let (mask, mut d) =
            (floats(&way.device, mask_type, &[0.0, MASKED], [1, 2])?, way.output(F32, [1, 2])?);
        way.device.run(way.apply(Gemm::new(&a, b.t(), &mut d).alpha(2.0).plus(1.0, &mask)))?;
        way.expect(&d.read()?, &[1.0, 0.0], &[2.0], CLOSE)
    })
}

/// The NaN lies once among numbers, and once where all else is masked.
fn nan_stays_in_its_row(way: &Way) -> Result<()> {
    let n = way.longest.min(600);
    for others in [0.0, MASKED] {
        let mut logits = runs([(0.0, n), (others, n), (0.0, n)]);
        logits[n + n / 2] = f32::NAN;
        let found = way.run(&logits, [3, n], false)?.read::<f32>()?;
        let rows = Vec::from_iter(found.chunks(found.len() / 3));
        ensure!(rows[1][rows[1].len() / 2].is_nan(), "the NaN vanished among logits of {others}");
        way.expect(&[rows[0], rows[2]].concat(), &vec![1.0 / n as f32; 2 * n], &[(n as f32).ln(); 2], CLOSE)?;
    }
    Ok(())
}

/// f32 holds these logits exactly, so their size must cost nothing.
fn huge_logits_stay_accurate(way: &Way) -> Result<()> {
    let steps =
        Vec::from_iter((0..way.longest.min(600)).map(|column| (column * 3 / 200 + column % 2) as f64 % 3.0));
    let total: f64 = steps.iter().map(|step| step.exp()).sum();
    let probabilities = Vec::from_iter(steps.iter().map(|step| (step.exp() / total) as f32));
    for base in [16e6, -16e6] {
        let logits = Vec::from_iter(steps.iter().map(|step| (base + step) as f32));
        way.check(&logits, &probabilities, &[(base + total.ln()) as f32])?;
    }
    way.check(&[3e38, MASKED, 3e38], &[0.5, 0.0, 0.5], &[3e38])
}

/// CUDA takes a short cut for such an output while a tile's logits are under about 88. No row's bits may depend on
/// whether its neighbours can take it.
fn rows_of_any_size_share_a_16_bit_output(way: &Way) -> Result<()> {
    const BASES: [f32; 8] = [0.0, 60.0, 87.5, -89.5, 300.0, 16e6, -16e6, MASKED];
    let n = way.longest.min(600);
    let steps = Vec::from_iter((0..n).map(|column| (column / 256) as f32));
    let total = steps.iter().map(|&step| f64::from(step).exp()).sum::<f64>() as f32;
    let output = if way.operation == LogSumExp { F32 } else { BF16 };
    let run = |bases: [f32; 8]| {
        let logits = bases.iter().flat_map(|base| steps.iter().map(move |step| base + step));
        read_floats(&way.run_into(output, &Vec::from_iter(logits), [bases.len(), n], false)?)
    };
    let together = run(BASES)?;
    for (base, row) in BASES.into_iter().zip(together.chunks(together.len() / BASES.len())) {
        let share = |step: &f32| if base == MASKED { 0.0 } else { step.exp() / total };
        let (probabilities, sum) = (Vec::from_iter(steps.iter().map(share)), base + total.ln());
        way.expect(row, &probabilities, &[sum], warpweft::bf16::EPSILON.into())?;
        ensure!(run([base; 8])?.starts_with(row), "the row near {base} changes with its neighbours");
    }
    Ok(())
}

/// The logits are near 256 and about 1 apart, so bf16 would round them all together.
fn logits_never_pass_through_16_bits(way: &Way) -> Result<()> {
    let setup = Setup::new().distribution(Distribution::Gaussian { mean: 2.0, stddev: 0.06 });
    way.verify(&way.problem(BF16, &[[40, way.longest.min(1100), 64]]), &setup)
}

fn k_of_zero_gives_even_rows(way: &Way) -> Result<()> {
    let no_columns = [4, usize::from(way.operation == LogSumExp), 8];
    way.verify(
        &way.problem(BF16, &[[3, way.longest.min(300), 0], [0, 5, 8], no_columns, [2, 1, 8]]),
        &Setup::new(),
    )
}

fn causal_mask_ends_at_the_last_column(way: &Way) -> Result<()> {
    const THIRD: f32 = 1.0 / 3.0;
    let [wide, tall] = [[2, 3], [3, 2]].map(|shape| way.run(&[0.0; 6], shape, true));
    way.expect(&wide?.read()?, &[0.5, 0.5, 0.0, THIRD, THIRD, THIRD], &[2f32.ln(), 3f32.ln()], CLOSE)?;
    way.expect(&tall?.read()?, &[0.0, 0.0, 1.0, 0.0, 0.5, 0.5], &[MASKED, 0.0, 2f32.ln()], CLOSE)
}

fn hidden_nan_stays_hidden(way: &Way) -> Result<()> {
    let d = way.run(&[1.0, f32::NAN, 0.0, 0.0], [2, 2], true)?;
    way.expect(&d.read()?, &[1.0, 0.0, 0.5, 0.5], &[1.0, 2f32.ln()], CLOSE)
}

/// Masks with long runs of -inf, repeated over the rows or the batch, beside a B that the batch shares.
fn random_masks(way: &Way) -> Result<()> {
    let (device, mut random) = (&way.device, Rng::with_seed(6));
    let [batch, m, n, k] = [2, 70, way.longest.min(700) - 3, 32];
    let mut draw = |count: usize| Vec::from_iter((0..count).map(|_| random.f32() - 0.5));
    let (a, b) = (
        floats(device, BF16, &draw(batch * m * k), [batch, m, k])?,
        floats(device, BF16, &draw(n * k), [n, k])?,
    );
    for (shape, causal) in [([batch, 1, n], true), ([1, m, n], false), ([batch, m, 1], true)] {
        let mut mask = draw(shape.iter().product());
        let stretches = mask.chunks_mut(shape[2] / 2 + 1);
        stretches.filter(|stretch| stretch[0] < 0.0).for_each(|stretch| stretch.fill(MASKED));
        let mask = floats(device, BF16, &mask, shape)?;
        let mut d = poisoned(device, F32, [batch, m, if way.operation == LogSumExp { 1 } else { n }])?;
        let gemm = way.apply(Gemm::new(&a, b.t(), &mut d).plus(1.0, &mask));
        run_checked(device, if causal { gemm.causal() } else { gemm })
            .with_context(|| format!("a mask of {shape:?}"))?;
    }
    Ok(())
}

/// The widths call for one tile of 128 or 256, and for clusters of 2, 4 and 8.
fn random_problems(way: &Way) -> Result<()> {
    let mut random = Rng::with_seed(way.operation as u64);
    for (round, widest) in [128, 256, 512, 1024, 2100].into_iter().enumerate() {
        let widest = way.longest.min(widest);
        let [n, k] = [random.usize(widest / 2 + 1..=widest), 8 * random.usize(1..12)];
        let first = [random.usize(1..3), random.usize(1..300), n, k];
        let groups = [first, [1, random.usize(..200), random.usize(1..=n), 16], [2, 5, widest, k]];
        let problem = match round {
            1 => way.problem(BF16, &[[3, first[1], n, k]]).sizes(Sizes::LiveShapes),
            2 => way.problem(BF16, &[[3, first[1], n, k]]).sizes(Sizes::MaskedRows),
            _ => way.problem(BF16, &groups),
        };
        let setup = Setup::new().seed(random.u64(..)).alpha(0.5).shared([false, random.bool()]);
        let setup = if way.operation == LogSumExp { setup.picking() } else { setup };
        let with_c = setup.clone().beta(1.0).padding(8);
        let with_c = match way.operation != LogSumExp && random.bool() {
            true => with_c.in_place(),
            false => {
                with_c.c(Format::new(F16, Layout::RowMajor)).repeated_c([random.bool(), random.bool(), false])
            }
        };
        let [plain, causal] = if round % 2 == 0 { [setup, with_c] } else { [with_c, setup] };
        way.verify(&problem, &plain)?;
        way.verify(&problem.causal(), &causal)?;
    }
    Ok(())
}

/// In f16, these probabilities are subnormal.
fn unaligned_vocabulary(way: &Way) -> Result<()> {
    let setup = if way.operation == LogSumExp { Setup::new().picking() } else { Setup::new() };
    way.verify(&way.problem(F16, &[[19, 50_257, 16]]), &setup)
}

fn picked_logits(device: &Target) -> Result<()> {
    const N: usize = 600;
    let (a, b) = (device.zeros(BF16, [6, 8])?, device.zeros(BF16, [N, 8])?);
    let logits = device.upload(&Vec::from_iter((0..N).map(|column| column as f32)), [1, N])?;
    let picks = device.upload(&[599, 0, 257, -1, 600, i32::MIN], [6, 1])?;
    let mut d = filled(device, F32, 7.0, [6, 2])?;
    device.run(Gemm::new(&a, b.t(), &mut d).plus(1.0, &logits).logsumexp_picking(&picks).causal())?;
    let picked = d.view().columns(1..)?.read::<f32>()?;
    ensure!(
        picked[..3] == [MASKED, 0.0, 257.0] && picked[3..].iter().all(|logit| logit.is_nan()),
        "{picked:?}"
    );
    let sums = Vec::from_iter((594..600).map(|last| last as f32 - (1.0 - (-1f32).exp()).ln()));
    expect_near(d.view().columns(..1)?, &sums, CLOSE)
}

fn logsumexp_stores_no_logits(device: &Target) -> Result<()> {
    let [m, n, k] = [2048, 128_256, 4096];
    let bytes = device.select(&Problem::new(LogSumExp, BF16, [[m, n, k]]))?.workspace_bytes;
    let logits = m * n * size_of::<f32>();
    ensure!(bytes < logits / 50, "a workspace of {bytes} bytes, for logits of {logits}");
    Ok(())
}
