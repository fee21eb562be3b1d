//! Attention, and appending to its cache.
//!
//! Their tensors have a matrix for each sequence and a row for each token, and an [`Operand`](crate::backend::Operand)
//! gives the first head's.

mod append;
mod batching;

pub use self::append::Append;
pub use self::batching::{Batching, Listed};
use super::{Described, Given, Needed, expect_float};
use crate::base::{DataType, MAX_EXTENT, Result, ensure};
use crate::spec::Role;

/// Writes to each row of [`Role::Output`] the mean of the [`Role::Values`] that its row of [`Role::Queries`] sees,
/// weighted by the softmax of its logits with the [`Role::Keys`]. See [`Attention`](crate::Attention).
///
/// A row that sees no key gets zeros. So does one that belongs to no sequence, whose log-sum-exp is minus infinity.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Attend {
    /// The type of the queries, keys and values: f16, bf16 or f32.
    pub data_type: DataType,
    /// The output's, which is any of the three.
    pub output: DataType,
    /// The heads of the queries.
    pub heads: usize,
    /// The heads of the keys and the values. Each serves a [group](Self::group) of the queries' heads.
    pub key_heads: usize,
    /// The length of a head's row.
    pub size: usize,
    /// Where each sequence lies.
    pub batching: Batching,
    /// What multiplies the product of a query and a key.
    pub scale: f32,
    /// The C of `C tanh(logit / C)`, which comes next.
    pub softcap: Option<f32>,
    /// The type of the [`Role::Mask`], which is added last.
    pub mask: Option<DataType>,
    /// If it is causal, the most keys that a query sees. They end at its own position.
    pub window: Option<usize>,
    /// The type of the row of [`Role::Sinks`].
    pub sinks: Option<DataType>,
    /// Whether it writes [`Role::LogSumExp`], which is f32 `[sequences, heads, tokens]` in either layout.
    pub has_logsumexp: bool,
}

impl Attend {
    /// The longest row of a head.
    pub const MOST_SIZE: usize = 256;
    /// The most heads.
    pub const MOST_HEADS: usize = 4096;

    /// With no options, for so many heads of queries and of keys.
    pub(crate) fn new(data_type: DataType, [heads, key_heads]: [usize; 2], size: usize) -> Self {
        Self {
            data_type,
            output: data_type,
            heads,
            key_heads,
            size,
            batching: Batching::default(),
            scale: (size as f64).sqrt().recip() as f32,
            softcap: None,
            mask: None,
            window: None,
            sinks: None,
            has_logsumexp: false,
        }
    }

    /// The consecutive heads of the queries that share a head of the keys.
    pub fn group(&self) -> usize {
        self.heads / self.key_heads
    }
}

impl Described for Attend {
    fn name(&self) -> &'static str {
        "attention"
    }

    fn validate(&self) -> Result<()> {
        let Self { heads, key_heads, scale, .. } = *self;
        let floats = [
            (Role::Queries, Some(self.data_type)),
            (Role::Output, Some(self.output)),
            (Role::Mask, self.mask),
            (Role::Sinks, self.sinks),
        ];
        floats
            .into_iter()
            .try_for_each(|(role, held)| held.map_or(Ok(()), |held| expect_float(role, held)))?;
        expect_heads(heads, self.size)?;
        ensure!(
            heads.is_multiple_of(key_heads),
            Shape,
            "{heads} heads of queries cannot share {key_heads} heads of keys equally"
        );
        ensure!(scale.is_finite(), InvalidArgument, "the scale must be finite, not {scale}");
        if let Some(cap) = self.softcap {
            ensure!(
                cap.is_normal() && cap > 0.0,
                InvalidArgument,
                "a soft cap must be finite and above 0, not {cap}"
            );
        }
        ensure!(self.window != Some(0), InvalidArgument, "a window must hold at least one key");
        self.batching.validate()
    }

    fn operands(&self, _: usize, _: usize) -> Vec<Needed> {
        let inputs =
            [Role::Queries, Role::Keys, Role::Values].map(|role| Needed::any_shape(role, self.data_type));
        let options = [
            self.mask.map(|data_type| Needed::any_shape(Role::Mask, data_type)),
            self.sinks.map(|data_type| Needed::new(Role::Sinks, data_type, [1, self.heads])),
            self.has_logsumexp.then(|| Needed::any_shape(Role::LogSumExp, DataType::F32).in_either_layout()),
        ];
        let output = Needed::any_shape(Role::Output, self.output);
        inputs
            .into_iter()
            .chain([output])
            .chain(options.into_iter().flatten())
            .chain(self.batching.lists())
            .collect()
    }

    fn check_shapes(&self, given: &Given<'_>) -> Result<()> {
        let queries @ [sequences, heads, tokens, size] = given(Role::Queries).axes();
        let [matrices, key_heads, keys, _] = given(Role::Keys).axes();
        expect_axes(given, Role::Output, queries)?;
        expect_axes(given, Role::Keys, [matrices, key_heads, keys, size])?;
        expect_axes(given, Role::Values, [matrices, key_heads, keys, size])?;
        let capacity = self.batching.check_shapes(given, Role::Queries, Role::Keys)?;
        if self.has_logsumexp {
            let (found, needed) = (given(Role::LogSumExp).shape, [sequences, heads, tokens]);
            ensure!(
                found == needed.into(),
                Shape,
                "{} is {found}, but it must be {needed:?}",
                Role::LogSumExp
            );
        }
        if self.mask.is_some() {
            let (found, needed) = (given(Role::Mask).axes(), [sequences, heads, tokens, capacity]);
            ensure!(
                (0..4).all(|axis| found[axis] == needed[axis] || found[axis] == 1 && axis < 3),
                Shape,
                "the mask is {found:?}, but it must be {needed:?}, or have a 1 for any of the first three"
            );
        }
        Ok(())
    }
}

fn expect_heads(heads: usize, size: usize) -> Result<()> {
    const MOST_SIZE: usize = Attend::MOST_SIZE;
    const MOST_HEADS: usize = Attend::MOST_HEADS;
    ensure!(heads > 0, Shape, "there are no heads");
    ensure!(heads <= MOST_HEADS, Unsupported, "{heads} heads pass the limit of {MOST_HEADS}");
    ensure!(
        (8..=MOST_SIZE).contains(&size) && size.is_multiple_of(8),
        Unsupported,
        "a head's size must be a multiple of 8 up to {MOST_SIZE}, not {size}"
    );
    Ok(())
}

fn expect_axes(given: &Given<'_>, role: Role, needed: [usize; 4]) -> Result<()> {
    let found = given(role).axes();
    ensure!(found == needed, Shape, "{role} is {found:?}, but it must be {needed:?}");
    Ok(())
}

fn expect_countable(what: &str, count: usize) -> Result<()> {
    ensure!(count <= MAX_EXTENT, Overflow, "{count} {what} pass the limit of {MAX_EXTENT}");
    Ok(())
}
