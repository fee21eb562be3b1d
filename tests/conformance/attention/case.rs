//! Attention on seeded operands, in which all that must not be read is NaN.

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use warpweft::DataType::{BF16, F32};
use warpweft::verify::{Reference, Report};
use warpweft::{Attention, DataType, Device, Heads, Lengths, Matrix, Region, Step, View};

use crate::support::*;

/// How one side's sequences lie.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    /// All are as long as the longest.
    Whole,
    Lengths,
    Ends,
    /// For keys alone, in shuffled pages of so many.
    Pages(usize),
}

#[derive(Clone, Debug)]
pub struct Case {
    pub data_type: DataType,
    pub output: DataType,
    /// Of the queries, and of the keys.
    pub heads: [usize; 2],
    pub size: usize,
    /// Each sequence's queries and keys.
    pub sequences: Vec<[usize; 2]>,
    pub forms: [Form; 2],
    /// Whether heads lie side by side in rows, and the elements between rows.
    pub are_adjacent: bool,
    pub gap: usize,
    pub window: Option<usize>,
    pub softcap: Option<f32>,
    /// Its type, and whether it has each of its first three axes.
    pub mask: Option<(DataType, [bool; 3])>,
    pub has_sinks: bool,
}

pub const CAUSAL: Option<usize> = Some(usize::MAX);

impl Case {
    pub fn new(heads: [usize; 2], size: usize, sequences: &[[usize; 2]]) -> Self {
        Self {
            data_type: BF16,
            output: BF16,
            heads,
            size,
            sequences: sequences.into(),
            forms: [Form::Whole; 2],
            are_adjacent: false,
            gap: 0,
            window: None,
            softcap: None,
            mask: None,
            has_sinks: false,
        }
    }

    pub fn of(self, data_type: DataType) -> Self {
        Self { data_type, output: data_type, ..self }
    }

    pub fn check(&self, device: &Device) -> Result<()> {
        let checked =
            Operands::new(device, self).and_then(|mut operands| expect_passed(operands.run(device)?));
        checked.with_context(|| format!("{self:?}"))
    }
}

/// Where one side's tokens lie.
struct Side {
    form: Form,
    /// The matrices and the rows of its tensors.
    extents: [usize; 2],
    /// The matrix and the row of each token of each sequence.
    places: Vec<Vec<[usize; 2]>>,
    list: Matrix,
    table: Matrix,
}

impl Side {
    fn new(device: &Device, form: Form, counts: &[usize], random: &mut Rng) -> Result<Self> {
        let (sequences, longest) = (counts.len(), counts.iter().copied().max().unwrap_or(0));
        let ends = Vec::from_iter(
            counts.iter().scan(0, |end, count| Some(*end + count).inspect(|&next| *end = next)),
        );
        let page = if let Form::Pages(size) = form { size } else { longest.max(1) };
        let width = longest.div_ceil(page) + 1;
        let mut table = Vec::from_iter(0..(sequences * width) as i32);
        random.shuffle(&mut table);
        let extents = match form {
            Form::Whole => [sequences, longest],
            Form::Lengths => [sequences, longest + 3],
            Form::Ends => [1, ends.last().map_or(3, |last| last + 3)],
            Form::Pages(_) => [table.len(), page],
        };
        let place = |sequence: usize, token: usize| match form {
            Form::Ends => [0, ends[sequence] - counts[sequence] + token],
            Form::Pages(_) => [table[sequence * width + token / page] as usize, token % page],
            _ => [sequence, token],
        };
        let count = |sequence: usize| if form == Form::Whole { longest } else { counts[sequence] };
        let places = Vec::from_iter(
            (0..sequences).map(|at| Vec::from_iter((0..count(at)).map(|token| place(at, token)))),
        );
        for (row, count) in table.chunks_mut(width).zip(counts) {
            row[count.div_ceil(page)..].fill(-7);
        }
        let list =
            Vec::from_iter(if form == Form::Ends { &ends } else { counts }.iter().map(|&entry| entry as i32));
        let (list, table) =
            (device.upload(&list, [1, sequences])?, device.upload(&table, [sequences, width])?);
        Ok(Self { form, extents, places, list, table })
    }
}

/// NaN, but for some tokens.
pub struct Tensor {
    pub matrix: Matrix,
    region: Region,
    heads: usize,
    are_adjacent: bool,
    /// The elements that lie between its rows.
    gaps: Vec<usize>,
}

impl Tensor {
    fn new<'p>(
        device: &Device,
        case: &Case,
        (data_type, heads): (DataType, usize),
        [matrices, rows]: [usize; 2],
        tokens: impl Iterator<Item = &'p [usize; 2]>,
        random: &mut Rng,
    ) -> Result<Self> {
        let &Case { size, gap, are_adjacent, .. } = case;
        let shape =
            if are_adjacent { [matrices, rows, heads * size] } else { [matrices * heads, rows, size] };
        let pitch = shape[2] + gap;
        let mut values = vec![f32::NAN; gap + shape[0] * rows * pitch];
        for (&[matrix, row], head) in tokens.flat_map(|place| (0..heads).map(move |head| (place, head))) {
            let start = match are_adjacent {
                true => (matrix * rows + row) * pitch + head * size,
                false => ((matrix * heads + head) * rows + row) * pitch,
            };
            values[gap + start..][..size].fill_with(|| 4.0 * random.f32() - 2.0);
        }
        Ok(Self {
            matrix: floats(device, data_type, &values, [1, values.len()])?,
            region: Region::new(shape).offset(gap).leading_dimension(pitch),
            heads,
            are_adjacent,
            gaps: (0..values.len()).filter(|at| at % pitch < gap).collect(),
        })
    }

    fn split<Access>(view: View<'_, Access>, heads: usize, are_adjacent: bool) -> Heads<'_, Access> {
        if are_adjacent { view.adjacent_heads(heads) } else { view.stacked_heads(heads) }
            .expect("they divide it")
    }

    pub fn heads(&self) -> Heads<'_> {
        Self::split(self.matrix.region(self.region).expect("it fits"), self.heads, self.are_adjacent)
    }

    fn heads_mut(&mut self) -> warpweft::HeadsMut<'_> {
        Self::split(self.matrix.region_mut(self.region).expect("it fits"), self.heads, self.are_adjacent)
    }

    fn expect_gaps_unchanged(&self) -> Result<()> {
        let values = read_floats(&self.matrix)?;
        ensure!(self.gaps.iter().all(|&at| values[at].is_nan()), "an element outside the tensor was written");
        Ok(())
    }
}

pub struct Operands {
    case: Case,
    sides: [Side; 2],
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    pub output: Tensor,
    logsumexp: Matrix,
    mask: Option<(Matrix, usize)>,
    sinks: Matrix,
    /// The keys and the values of the queries' own tokens.
    new: [Tensor; 2],
}

impl Operands {
    pub fn new(device: &Device, case: &Case) -> Result<Self> {
        let (random, [heads, key_heads]) = (&mut Rng::with_seed(case.size as u64), case.heads);
        let mut side = |at: usize| {
            Side::new(
                device,
                case.forms[at],
                &Vec::from_iter(case.sequences.iter().map(|counts| counts[at])),
                random,
            )
        };
        let (of_queries, of_keys) = (side(0)?, side(1)?);
        let [matrices, rows] = of_queries.extents;
        let mut beside_queries = |heads| {
            Tensor::new(
                device,
                case,
                (case.data_type, heads),
                of_queries.extents,
                of_queries.places.iter().flatten(),
                random,
            )
        };
        let (queries, new) =
            (beside_queries(heads)?, [beside_queries(key_heads)?, beside_queries(key_heads)?]);
        let mut cache = || {
            let seen = of_keys.places.iter().zip(&of_queries.places).flat_map(|(keys, queries)| {
                let most = case.window.map_or(usize::MAX, |window| window.saturating_add(queries.len()) - 1);
                keys.iter().rev().take(most)
            });
            Tensor::new(device, case, (case.data_type, key_heads), of_keys.extents, seen, random)
        };
        let (keys, values) = (cache()?, cache()?);
        let capacity = match of_keys.form {
            Form::Pages(size) => size * of_keys.table.shape().columns,
            _ => of_keys.extents[1],
        };
        let mut drawn = |data_type, shape: [usize; 3]| {
            let term = |_| if random.u8(..4) == 0 { f32::NEG_INFINITY } else { 3.0 * random.f32() };
            floats(device, data_type, &Vec::from_iter((0..shape.iter().product()).map(term)), shape)
        };
        let mask = case.mask.map(|(data_type, has)| {
            let [matrices, heads, rows] =
                [0, 1, 2].map(|axis| if has[axis] { [matrices, heads, rows][axis] } else { 1 });
            drawn(data_type, [matrices * heads, rows, capacity]).map(|mask| (mask, heads))
        });
        Ok(Self {
            mask: mask.transpose()?,
            sinks: drawn(BF16, [1, 1, heads])?,
            output: Tensor::new(device, case, (case.output, heads), of_queries.extents, [].iter(), random)?,
            logsumexp: poisoned(device, F32, [matrices, heads, rows])?,
            case: case.clone(),
            sides: [of_queries, of_keys],
            queries,
            keys,
            values,
            new,
        })
    }

    fn lengths([queries, keys]: &[Side; 2]) -> Lengths<'_> {
        let lengths = match queries.form {
            Form::Whole => Lengths::new(),
            Form::Ends => Lengths::new().query_ends(&queries.list),
            _ => Lengths::new().queries(&queries.list),
        };
        match keys.form {
            Form::Whole => lengths,
            Form::Lengths => lengths.keys(&keys.list),
            Form::Ends => lengths.key_ends(&keys.list),
            Form::Pages(_) => lengths.keys(&keys.list).pages(&keys.table),
        }
    }

    pub fn step(&mut self) -> Step<'_> {
        let Case { window, softcap, has_sinks, .. } = self.case;
        let mut attention = Attention::new(
            self.queries.heads(),
            self.keys.heads(),
            self.values.heads(),
            self.output.heads_mut(),
        )
        .lengths(Self::lengths(&self.sides))
        .logsumexp(&mut self.logsumexp);
        if let Some(window) = window {
            attention = attention.window(window);
        }
        if let Some(cap) = softcap {
            attention = attention.softcap(cap);
        }
        if let Some((mask, heads)) = &self.mask {
            attention = attention.mask(mask.view().stacked_heads(*heads).expect("they divide it"));
        }
        if has_sinks { attention.sinks(&self.sinks) } else { attention }.into()
    }

    fn appending(&mut self) -> Step<'_> {
        let [keys, values] = self.new.each_ref().map(Tensor::heads);
        Step::append(keys, values, self.keys.heads_mut(), self.values.heads_mut(), Self::lengths(&self.sides))
    }

    pub fn run(&mut self, device: &Device) -> Result<Report> {
        let reference = Reference::capture_step(&self.step())?;
        device.run_step(self.step())?;
        self.output.expect_gaps_unchanged()?;
        Ok(reference.check_step(&self.step())?)
    }

    pub fn append(&mut self, device: &Device) -> Result<Report> {
        let reference = Reference::capture_step(&self.appending())?;
        ensure!(!reference.check_step(&self.appending())?.passed(), "the cache already has the new tokens");
        device.run_step(self.appending())?;
        self.keys.expect_gaps_unchanged().and(self.values.expect_gaps_unchanged())?;
        Ok(reference.check_step(&self.appending())?)
    }
}
