//! The steps that every format shares: finding tensors, settling the groups, and assembling weights.

use super::tensor::INTEGERS;
use super::{Importer, StoredTensor, spell_sizes};
use crate::api::QuantizedWeights;
use crate::base::{Result, ensure, error, zeroed_vec};

/// The tensors of one layer, under their names without the prefix.
pub(super) struct Layer<'a, 'i> {
    pub importer: &'i Importer,
    prefix: &'i str,
    tensors: Vec<(&'static str, StoredTensor<'a>)>,
}

/// How a layer's inputs share scales.
pub(super) struct Grouping<'t> {
    pub count: usize,
    /// The size, in formats that store it.
    pub size: Option<usize>,
    /// The tensor that shows the count.
    pub source: &'t StoredTensor<'t>,
    /// The tensor that names each input's group.
    pub order: Option<&'t StoredTensor<'t>>,
}

impl<'a, 'i> Layer<'a, 'i> {
    pub fn gather(
        importer: &'i Importer,
        prefix: &'i str,
        mut find: impl FnMut(&str) -> Option<StoredTensor<'a>>,
    ) -> Result<Self> {
        let mut tensors = Vec::new();
        for &name in importer.format.tensor_names() {
            let full_name = format!("{prefix}{name}");
            if let Some(mut tensor) = find(&full_name) {
                tensor.name = full_name;
                tensors.push((name, tensor));
            }
        }
        let layer = Self { importer, prefix, tensors };
        layer.required(importer.format.tensor_names()[0])?;
        for name in &importer.promised {
            let is_there = layer.optional(name).is_some();
            ensure!(is_there, InvalidArgument, "tensor '{prefix}{name}' is missing, but the config needs it");
        }
        Ok(layer)
    }

    pub fn optional(&self, name: &str) -> Option<&StoredTensor<'a>> {
        self.tensors.iter().find(|(known, _)| *known == name).map(|(_, tensor)| tensor)
    }

    pub fn required(&self, name: &str) -> Result<&StoredTensor<'a>> {
        let (prefix, format) = (self.prefix, self.importer.format);
        let missing = || error!(InvalidArgument, "tensor '{prefix}{name}' is missing, and {format} needs it");
        self.optional(name).ok_or_else(missing)
    }

    /// Checks the K that a tensor shows against the caller's.
    pub fn expect_inputs(&self, k: usize, source: &StoredTensor<'_>) -> Result<()> {
        let wanted = self.importer.inputs.unwrap_or(k);
        ensure!(k == wanted, Shape, "{source} holds 4-bit weights with K = {k}, but K must be {wanted}");
        Ok(())
    }

    /// Symmetric weights from `scales` `[N, G]`, and the code of each output and input.
    pub fn assemble(
        &self,
        [n, k]: [usize; 2],
        grouping: Grouping<'_>,
        scales: Vec<f32>,
        code: impl Fn(usize, usize) -> u8 + Sync,
    ) -> Result<QuantizedWeights> {
        let source = grouping.source;
        let order = grouping.order.map(|tensor| read_order(tensor, k, grouping.count)).transpose()?.flatten();
        let size = self.group_size(k, &grouping, order.as_deref())?;
        let weights = QuantizedWeights::new(zeroed_vec(n * k.div_ceil(2))?, scales, [n, k], size);
        let mut weights = weights.map_err(|error| error.within(source))?;
        weights.fill_codes(|output, input| code(output, input).into());
        match order.zip(grouping.order) {
            Some((order, tensor)) => {
                weights.with_groups(order).map_err(|error| error!(InvalidArgument, "{tensor}: {error}"))
            }
            None => Ok(weights),
        }
    }

    fn group_size(&self, k: usize, grouping: &Grouping<'_>, order: Option<&[u32]>) -> Result<usize> {
        let (&Grouping { count, source, .. }, given) = (grouping, &self.importer.group_sizes);
        let fits = |size: &usize| k.div_ceil(*size) == count && grouping.size.is_none_or(|own| own == *size);
        let doubt = || {
            error!(
                InvalidArgument,
                "{source} has {count} groups for K = {k}, which leaves their size open: give the group size"
            )
        };
        if !given.is_empty() {
            let fitting: Vec<_> = given.iter().copied().filter(fits).collect();
            return match fitting[..] {
                [] => {
                    let (sizes, own) = (spell_sizes(given), grouping.size.map(|size| format!(" of {size}")));
                    let groups = format!("{count} groups{}", own.unwrap_or_default());
                    Err(error!(
                        Shape,
                        "{source} has {groups}, which K = {k} and a group size of {sizes} do not give"
                    ))
                }
                [size, ref others @ ..] if others.is_empty() || count == 1 => Ok(size),
                _ => Err(doubt()),
            };
        }
        let size = grouping.size.or(order.map(|order| largest_group(order, count))).or_else(|| {
            // An even cut is not believed where the usual sizes could also give a partial last group.
            let even = k.div_ceil(count);
            let rival = even.next_power_of_two();
            (count == 1 || k.is_multiple_of(count) && (rival == even || !fits(&rival))).then_some(even)
        });
        size.filter(fits).ok_or_else(doubt)
    }
}

/// Each input's group, unless the tensor holds only the -1 that stands for no order.
fn read_order(tensor: &StoredTensor<'_>, k: usize, count: usize) -> Result<Option<Vec<u32>>> {
    let groups = tensor.of(INTEGERS)?.shaped("[K]", &[k])?.integers();
    if groups.iter().all(|&group| group == -1) {
        return Ok(None);
    }
    let checked = groups.into_iter().enumerate().map(|(input, group)| {
        let known = u32::try_from(group).ok().filter(|&group| (group as usize) < count);
        known.ok_or_else(|| {
            error!(InvalidArgument, "{tensor} puts input {input} in group {group}, of only {count}")
        })
    });
    checked.collect::<Result<_>>().map(Some)
}

fn largest_group(order: &[u32], count: usize) -> usize {
    let mut members = vec![0; count];
    order.iter().for_each(|&group| members[group as usize] += 1);
    members.into_iter().max().unwrap_or(1)
}
