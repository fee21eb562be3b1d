//! Attention, and appending to its cache.

use super::Step;
use crate::api::{Heads, HeadsMut, View, ViewMut};
use crate::spec::task::{Append, Attend, Batching, Listed};
use crate::spec::{Role, Task};

/// Attention with its operands: `softmax(scale * Q K^T) V` for each head of each sequence, with no scores in memory.
///
/// It is a [`Step`], so [`Device::run_step`](crate::Device::run_step) runs one, and a [`Sequence`](crate::Sequence) may
/// hold it. One plan serves any number of sequences, queries and keys.
///
/// ```
/// # use warpweft::{Attention, DataType, Device};
/// let device = Device::auto()?;
/// let (q, k) = (device.zeros(DataType::F32, [4, 2, 8])?, device.zeros(DataType::F32, [1, 2, 8])?);
/// let v = device.upload([[1.0f32; 8], [3.0; 8]].as_flattened(), [1, 2, 8])?;
/// let mut output = device.zeros(DataType::F32, q.shape())?;
/// device.run_step(Attention::new(&q, &k, &v, &mut output).causal())?;
/// assert_eq!(output.read::<f32>()?[..16], *[[1.0; 8], [2.0; 8]].as_flattened());
/// # Ok::<(), warpweft::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "an Attention does nothing until a device or a sequence runs it"]
pub struct Attention<'a> {
    task: Attend,
    /// The queries, keys and values, and the output as it was lent.
    tensors: [View<'a>; 4],
    lengths: Lengths<'a>,
    mask: Option<View<'a>>,
    sinks: Option<View<'a>>,
    /// Lent for writing.
    logsumexp: Option<View<'a>>,
}

impl<'a> Attention<'a> {
    /// `queries` and `output` are `[B, H, M, D]`, and `keys` and `values` are `[B, G, N, D]`. Head h of the queries reads
    /// head `h / (H / G)` of the others.
    ///
    /// The inputs are all f16, all bf16 or all f32, and the output is any of the three. D is a multiple of 8 up to 256.
    pub fn new(
        queries: impl Into<Heads<'a>>,
        keys: impl Into<Heads<'a>>,
        values: impl Into<Heads<'a>>,
        output: impl Into<HeadsMut<'a>>,
    ) -> Self {
        let (queries, keys, output) = (queries.into(), keys.into(), output.into());
        let [_, heads, _, size] = queries.shape();
        let task = Attend {
            output: output.data_type(),
            ..Attend::new(queries.data_type(), [heads, keys.shape()[1]], size)
        };
        let tensors = [queries.0, keys.0, values.into().0, output.0.lent()];
        Self { task, tensors, lengths: Lengths::new(), mask: None, sinks: None, logsumexp: None }
    }

    /// Multiplies the products of queries and keys by this, and not by `1 / sqrt(D)`.
    pub fn scale(mut self, scale: f32) -> Self {
        self.task.scale = scale;
        self
    }

    /// Turns each scaled logit `s` into `cap * tanh(s / cap)`, as Gemma 2 does.
    pub fn softcap(mut self, cap: f32) -> Self {
        self.task.softcap = Some(cap);
        self
    }

    /// Takes a sequence's queries to be its last tokens, and lets each see only the keys up to its own.
    ///
    /// With M queries and L keys, query i sees the keys `j <= i + L - M`. One that sees none gets zeros.
    pub fn causal(mut self) -> Self {
        self.task.window.get_or_insert(usize::MAX);
        self
    }

    /// [`Self::causal`], where each query sees only the last `keys` of those, its own among them.
    pub fn window(mut self, keys: usize) -> Self {
        self.task.window = Some(keys);
        self
    }

    /// Adds a float `mask` `[B, H, M, N]` to the logits, after any cap. Each of B, H and M may be 1 instead, and minus
    /// infinity hides a key.
    pub fn mask(mut self, mask: impl Into<Heads<'a>>) -> Self {
        let mask = mask.into().0;
        (self.task.mask, self.mask) = (Some(mask.data_type()), Some(mask));
        self
    }

    /// Gives each row one more logit, which has no value, from a row of floats `[1, H]`. gpt-oss has these.
    pub fn sinks(mut self, sinks: impl Into<View<'a>>) -> Self {
        let sinks = sinks.into();
        (self.task.sinks, self.sinks) = (Some(sinks.data_type()), Some(sinks));
        self
    }

    /// Also writes the natural logarithm of each row's sum of exponentials, its sink's among them, to f32 `[B, H, M]`.
    pub fn logsumexp(mut self, logsumexp: impl Into<ViewMut<'a>>) -> Self {
        (self.task.has_logsumexp, self.logsumexp) = (true, Some(logsumexp.into().lent()));
        self
    }

    /// Lets the sequences differ in length, or have their keys in pages.
    pub fn lengths(mut self, lengths: Lengths<'a>) -> Self {
        (self.task.batching, self.lengths) = (lengths.batching(), lengths);
        self
    }
}

impl<'a> From<Attention<'a>> for Step<'a> {
    fn from(Attention { task, tensors, lengths, mask, sinks, logsumexp }: Attention<'a>) -> Self {
        let always = [Role::Queries, Role::Keys, Role::Values, Role::Output].into_iter().zip(tensors);
        let options = given([(Role::Mask, mask), (Role::Sinks, sinks), (Role::LogSumExp, logsumexp)]);
        Self::task(Task::Attend(task), always.chain(options).chain(lengths.operands()))
    }
}

/// Lists of i32 on the device that say which tokens each sequence has, for [`Attention`] and [`Step::append`].
///
/// A list has an entry for each sequence, as a row or a column. Nothing is read back, and no token that they leave out
/// is read. An entry that is out of range is an error of the run or of the next read, as a [bad size](crate::Sizes) is.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Lengths<'a> {
    queries: Option<(Listed, View<'a>)>,
    keys: Option<(Listed, View<'a>)>,
    pages: Option<View<'a>>,
}

impl<'a> Lengths<'a> {
    /// No lists, so that each sequence has all the tokens of its tensors.
    pub fn new() -> Self {
        Self::default()
    }

    /// Only the first so many of each sequence's queries count. The others get zeros.
    pub fn queries(self, lengths: impl Into<View<'a>>) -> Self {
        Self { queries: Some((Listed::Lengths, lengths.into().into_column())), ..self }
    }

    /// The sequences' queries lie end to end, as `[1, H, T, D]`, and each sequence's stop before its entry of `ends`.
    /// Those after the last get zeros.
    pub fn query_ends(self, ends: impl Into<View<'a>>) -> Self {
        Self { queries: Some((Listed::Ends, ends.into().into_column())), ..self }
    }

    /// Only the first so many of each sequence's keys and values count.
    pub fn keys(self, lengths: impl Into<View<'a>>) -> Self {
        Self { keys: Some((Listed::Lengths, lengths.into().into_column())), ..self }
    }

    /// [`Self::query_ends`] for the keys and values.
    pub fn key_ends(self, ends: impl Into<View<'a>>) -> Self {
        Self { keys: Some((Listed::Ends, ends.into().into_column())), ..self }
    }

    /// The keys and values are pages `[pages, G, tokens, D]`, and each sequence's row of `table` names its own in order.
    /// Entries that no query needs may hold anything.
    pub fn pages(self, table: impl Into<View<'a>>) -> Self {
        Self { pages: Some(table.into()), ..self }
    }

    fn batching(&self) -> Batching {
        let [queries, keys] = [self.queries, self.keys].map(|list| Some(list?.0));
        Batching { queries, keys, is_paged: self.pages.is_some() }
    }

    fn operands(self) -> impl Iterator<Item = (Role, View<'a>)> {
        let [queries, keys] = [self.queries, self.keys].map(|list| Some(list?.1));
        given([(Role::QueryLengths, queries), (Role::KeyLengths, keys), (Role::Pages, self.pages)])
    }
}

fn given<'a>(options: [(Role, Option<View<'a>>); 3]) -> impl Iterator<Item = (Role, View<'a>)> {
    options.into_iter().filter_map(|(role, view)| Some((role, view?)))
}

impl<'a> Step<'a> {
    /// Copies new `keys` and `values` to the ends of their sequences in a cache of the same type.
    ///
    /// The `lengths` are those of the [`Attention`] that follows. So the new tokens lie as its queries do, and the keys'
    /// lengths already count them.
    ///
    /// ```
    /// # use warpweft::{DataType, Device, Lengths, Step};
    /// let device = Device::auto()?;
    /// let (new, length) = (device.upload(&[1.0f32; 8], [1, 8])?, device.upload(&[2], [1, 1])?);
    /// let (mut keys, mut values) = (device.zeros(DataType::F32, [4, 8])?, device.zeros(DataType::F32, [4, 8])?);
    /// device.run_step(Step::append(&new, &new, &mut keys, &mut values, Lengths::new().keys(&length)))?;
    /// assert_eq!(keys.view().columns(..1)?.read::<f32>()?, [0.0, 1.0, 0.0, 0.0]);
    /// # Ok::<(), warpweft::Error>(())
    /// ```
    pub fn append(
        keys: impl Into<Heads<'a>>,
        values: impl Into<Heads<'a>>,
        cached_keys: impl Into<HeadsMut<'a>>,
        cached_values: impl Into<HeadsMut<'a>>,
        lengths: Lengths<'a>,
    ) -> Self {
        let keys = keys.into();
        let [_, heads, _, size] = keys.shape();
        let task = Append { data_type: keys.data_type(), heads, size, batching: lengths.batching() };
        let tensors = [
            (Role::Keys, keys.0),
            (Role::Values, values.into().0),
            (Role::CachedKeys, cached_keys.into().0.lent()),
            (Role::CachedValues, cached_values.into().0.lent()),
        ];
        Self::task(Task::Append(task), tensors.into_iter().chain(lengths.operands()))
    }
}
