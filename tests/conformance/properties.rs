//! Seeded random problems. Each test keeps to one signature and alignment, and so to few kernels.

use anyhow::Result;
use fastrand::Rng;
use warpweft::verify::{Distribution, Setup};
use warpweft::{DataType, Format, Layout, Operation, Problem, Raster, Signature, Sizes};

use crate::support::*;

/// The tests of each operation, which are aligned and unaligned by turns.
const TESTS: [(Operation, u64); 5] = [
    (Operation::Gemm, 16),
    (Operation::Softmax, 6),
    (Operation::LogSoftmax, 2),
    (Operation::LogSumExp, 2),
    (Operation::Int4, 4),
];
/// The same for sizes on the device, in the forms that each operation takes.
const SIZED_TESTS: [(Operation, u64, &[Sizes]); 3] = [
    (Operation::Gemm, 8, &FORMS),
    (Operation::Softmax, 2, &[Sizes::MaskedRows, Sizes::LiveShapes]),
    (Operation::Int4, 2, &[Sizes::RaggedRows, Sizes::MaskedRows, Sizes::LiveShapes]),
];
const SMALL_PROBLEMS_PER_TEST: usize = 5;
const LAYOUTS: [Layout; 2] = [Layout::RowMajor, Layout::ColumnMajor];

pub fn tests() -> Vec<Test> {
    let mut tests = Vec::new();
    let on_host = TESTS.map(|(operation, count)| (operation, count, &[Sizes::Host][..]));
    for (operation, count, forms) in on_host.into_iter().chain(SIZED_TESTS) {
        let signatures =
            Vec::from_iter(Signature::all().filter(|signature| signature.operation == operation));
        for number in 0..count {
            // A step that is coprime to the number of signatures spreads over types and layouts.
            let signature = signatures[(number as usize * 7 + operation as usize * 13) % signatures.len()];
            let aligned = (number + number / 4) % 2 == 0;
            let mut draw = Draw { random: Rng::with_seed(count << 8 | number), signature, aligned };
            let name = format!(
                "properties::{operation}_{number:02}_{}{}",
                if aligned { "aligned" } else { "unaligned" },
                if forms == [Sizes::Host] { "" } else { "_device_sizes" }
            );
            tests.push(Test::new(name, move |target| {
                forms.iter().try_for_each(|&form| draw.run(target, form))
            }));
        }
    }
    tests
}

pub fn problem_of(signature: Signature, groups: impl IntoIterator<Item = [usize; 4]>) -> Problem {
    let Signature { operation, a, b, d, .. } = signature;
    Problem::new(operation, a.data_type, groups).b_type(b.data_type).layouts(a.layout, b.layout).d_type(d)
}

struct Draw {
    random: Rng,
    signature: Signature,
    /// Whether every line of A and B starts on 16 bytes.
    aligned: bool,
}

impl Draw {
    fn run(&mut self, target: &Target, form: Sizes) -> Result<()> {
        for _ in 0..SMALL_PROBLEMS_PER_TEST {
            let [count, batches] = if form == Sizes::Host { [self.random.usize(1..6), 1] } else { [1, 3] };
            let groups = Vec::from_iter(
                (0..count)
                    .map(|_| [batches * self.pick([1, 1, 2, 3]), self.edge(), self.edge(), self.edge()]),
            );
            self.check(target, form, groups)?;
        }
        let [long, short] = [self.random.usize(513..640), self.random.usize(257..300)];
        let [m, n] = self.pick([[long, short], [short, long]]);
        let batch = if form == Sizes::Host { 1 } else { 3 };
        let several_tiles = [batch, m, n, self.random.usize(64..160)];
        let many_steps =
            [batch, self.random.usize(1..40), self.random.usize(1..80), self.random.usize(1500..3000)];
        self.check(target, form, vec![several_tiles])?;
        self.check(target, form, vec![many_steps])
    }

    fn pick<T: Copy, const N: usize>(&mut self, choices: [T; N]) -> T {
        choices[self.random.usize(..N)]
    }

    /// An extent that is often empty, tiny or next to a power of two.
    fn edge(&mut self) -> usize {
        match self.random.u8(..10) {
            0 => self.random.usize(..2),
            1..4 => self.pick([8, 16, 32, 64, 128]) + self.random.usize(..3) - 1,
            _ => self.random.usize(1..100),
        }
    }

    fn check(&mut self, target: &Target, form: Sizes, mut groups: Vec<[usize; 4]>) -> Result<()> {
        let Signature { operation, a, b, .. } = self.signature;
        let unit = if self.aligned { 128 / a.data_type.bits() } else { 1 };
        // Aligned lines may still end anywhere, when the padding makes up for it.
        let shortfall = self.random.usize(..unit);
        let mut contiguous = [
            if a.layout == Layout::RowMajor { 3 } else { 1 },
            if b.layout == Layout::RowMajor { 2 } else { 3 },
        ]
        .to_vec();
        contiguous.dedup();
        for group in &mut groups {
            for &axis in &contiguous {
                group[axis] = group[axis].next_multiple_of(unit).saturating_sub(shortfall);
            }
        }
        if operation == Operation::LogSumExp {
            groups.iter_mut().filter(|group| group[2] == 0).for_each(|group| group[2] = unit - shortfall);
        }
        let packed_shortfall = if a.data_type == DataType::S4 { shortfall / 2 * 2 } else { shortfall };
        let setup = self.setup().padding(packed_shortfall + unit * self.random.usize(..3));
        let setup = setup.offset(unit * self.random.usize(usize::from(!self.aligned)..4));
        let problem =
            problem_of(self.signature, groups).sizes(form).alignment(if self.aligned { 16 } else { 1 });
        let has_rows = matches!(operation, Operation::Softmax | Operation::LogSoftmax | Operation::LogSumExp);
        let problem = if has_rows && self.random.bool() { problem.causal() } else { problem };

        let (raster, swizzle) =
            (self.pick([Raster::Heuristic, Raster::AlongM, Raster::AlongN]), self.pick([1, 2, 3, 8]));
        let splits = self.pick([1, 2, 3, 16]);
        let split = target.with(|options| options.raster(raster).swizzle(swizzle).splits(splits));
        let device = match self.random.bool() && split.select(&problem).is_ok() {
            true => split,
            false => target.with(|options| options.raster(raster).swizzle(swizzle)),
        };
        verify(&device, &problem, &setup).map(drop)
    }

    fn setup(&mut self) -> Setup {
        let mut setup = Setup::new().seed(self.random.u64(..)).d_layout(self.pick(LAYOUTS));
        setup = setup.shared([(); 2].map(|()| self.random.u8(..4) == 0));
        if self.random.u8(..3) == 0 {
            setup = setup.separate_buffers();
        }
        let is_reduced = self.signature.operation == Operation::LogSumExp;
        match self.signature.operation {
            Operation::Int4 if !self.signature.d.is_wide_float() => return setup,
            Operation::Int4 => setup = setup.int4_scales([(); 2].map(|()| self.random.bool())),
            _ if is_reduced && self.random.bool() => setup = setup.picking(),
            _ => {}
        }
        setup = setup.alpha(self.pick([1.0, 1.0, -2.0, 0.3])).distribution(self.pick([
            Distribution::SmallIntegers,
            Distribution::Uniform { min: -1.0, max: 1.0 },
            Distribution::Uniform { min: 0.0, max: 1.0 },
            Distribution::Gaussian { mean: 0.0, stddev: 0.5 },
        ]));
        let (beta, c) = (self.pick([1.0, -0.5, 0.7]), Format::new(self.pick(FLOATS), self.pick(LAYOUTS)));
        match self.random.u8(..5) {
            0 if !is_reduced => setup.beta(beta).in_place(),
            1 => setup.beta(beta).c(c),
            2 => setup.beta(beta).c(c).repeated_c([(); 3].map(|()| self.random.bool())),
            _ => setup,
        }
    }
}
