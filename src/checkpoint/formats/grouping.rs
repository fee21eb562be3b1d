//! The steps that the formats of packed integers share: settling the groups, and assembling weights.

use super::{Source, integer_codes};
use crate::api::QuantizedWeights;
use crate::base::{Result, ensure, error, zeroed_vec};
use crate::checkpoint::StoredTensor;
use crate::checkpoint::scheme::spell_size;
use crate::checkpoint::tensor::INTEGERS;

const SLICE: &str = "this looks like a tensor-parallel slice of a layer with activation order, which is not \
                     supported: read the whole layer";

/// How a layer's inputs share scales.
pub(super) struct Grouping<'t> {
    pub count: usize,
    /// The size, in formats that store it.
    pub size: Option<usize>,
    /// The tensor that shows the count.
    pub tensor: &'t StoredTensor<'t>,
    /// The part that may name each input's group.
    pub order: &'static str,
}

impl Source<'_, '_> {
    /// Symmetric weights from `scales` `[N, G]`, and the code of each output and input.
    pub(super) fn assemble(
        &self,
        bits: usize,
        [n, k]: [usize; 2],
        grouping: Grouping<'_>,
        scales: Vec<f32>,
        code: impl Fn(usize, usize) -> u8 + Sync,
    ) -> Result<QuantizedWeights> {
        let named = self.parts.promised(grouping.order, self.scheme.is_reordered)?;
        let order = named.map(|tensor| self.read_order(tensor, k, grouping.count)).transpose()?.flatten();
        let (size, kind) = (self.group_size(k, &grouping, order.as_deref())?, integer_codes(bits));
        let codes = zeroed_vec(n * QuantizedWeights::row_bytes(kind, k))?;
        let weights = QuantizedWeights::from_codes(kind, codes, scales, [n, k], size);
        let mut weights = weights.map_err(|error| error.within(grouping.tensor))?;
        weights.fill_codes(|output, codes| {
            codes.iter_mut().enumerate().for_each(|(input, own)| *own = code(output, input).into())
        });
        if let Some((order, tensor)) = order.zip(named) {
            weights =
                weights.with_groups(order).map_err(|error| error!(InvalidArgument, "{tensor}: {error}"))?;
        }
        // Files store an order even when the scheme has none, and kernels are faster without.
        if !self.scheme.is_reordered && weights.is_in_order() {
            weights.group_of_input = None;
        }
        Ok(weights)
    }

    fn group_size(&self, k: usize, grouping: &Grouping<'_>, order: Option<&[u32]>) -> Result<usize> {
        let &Grouping { count, tensor, .. } = grouping;
        let fits = |size: &usize| k.div_ceil(*size) == count && grouping.size.is_none_or(|own| own == *size);
        let known =
            self.scheme.group_size.or(grouping.size).or(order.map(|order| largest_group(order, count)));
        if let Some(size) = known {
            let is_slice = order.is_some_and(|order| !order.is_sorted()) && k.div_ceil(size) < count;
            ensure!(!is_slice, Unsupported, "{tensor} has {count} groups, more than K = {k} fills; {SLICE}");
            let own = grouping.size.map(|size| format!(" of {size}")).unwrap_or_default();
            ensure!(
                fits(&size),
                Shape,
                "{tensor} has {count} groups{own}, which K = {k} and a group size of {} do not give",
                spell_size(size)
            );
            return Ok(size);
        }
        // An even cut is not believed where the usual sizes could also give a partial last group.
        let even = k.div_ceil(count);
        let rival = even.next_power_of_two();
        ensure!(
            count == 1 || k.is_multiple_of(count) && (rival == even || !fits(&rival)),
            InvalidArgument,
            "{tensor} has {count} groups for K = {k}, which leaves their size open: give the group size"
        );
        Ok(even)
    }

    /// Each input's group, unless the tensor is a placeholder: all -1, or all 0 where no order was promised.
    fn read_order(&self, tensor: &StoredTensor<'_>, k: usize, count: usize) -> Result<Option<Vec<u32>>> {
        let groups = tensor.of(INTEGERS)?.integers()?;
        let is_slice = groups.len() > k && groups.len().is_multiple_of(k) && !groups.is_sorted();
        ensure!(!is_slice, Unsupported, "{tensor} orders more inputs than K = {k}; {SLICE}");
        tensor.shaped("[K]", &[k])?;
        let is_all = |value| groups.iter().all(|&group| group == value);
        if is_all(-1) || is_all(0) && !self.scheme.is_reordered {
            return Ok(None);
        }
        let checked = groups.iter().enumerate().map(|(input, &group)| {
            let known = u32::try_from(group).ok().filter(|&group| (group as usize) < count);
            known.ok_or_else(|| {
                let hint = if group > 0 { format!("; unless it is damaged, {SLICE}") } else { String::new() };
                error!(InvalidArgument, "{tensor} puts input {input} in group {group}, of only {count}{hint}")
            })
        });
        checked.collect::<Result<_>>().map(Some)
    }
}

fn largest_group(order: &[u32], count: usize) -> usize {
    let mut members = vec![0; count];
    order.iter().for_each(|&group| members[group as usize] += 1);
    members.into_iter().max().unwrap_or(1)
}
