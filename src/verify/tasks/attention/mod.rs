//! Checking attention, one query at a time, and appending.

mod batch;
mod bound;

use std::collections::HashMap;

use fastrand::Rng;
use rayon::prelude::*;

use self::batch::{Batch, Query};
use super::Copies;
use crate::base::{DataType, Result};
use crate::spec::Role;
use crate::spec::task::{Append, Attend, Batching};
use crate::verify::bound::Estimate;
use crate::verify::case::FULL_CHECK_LIMIT;
use crate::verify::report::{Method, Report};

/// What the reference does for one element of a key, as so many multiplications of a product's.
const WORK: f64 = 8.0;
/// Of a large run, at least this many rows are compared.
const LEAST_SAMPLE: usize = 64;

/// A mismatch's batch counts heads, sequence by sequence. One of a log-sum-exp lies in the column after the output's last.
pub(super) fn compare(task: &Attend, before: &Copies, after: &Copies) -> Result<Report> {
    let batch = Batch::new(before, task.batching, [Role::Queries, Role::Keys])?;
    let output = after.of(Role::Output);
    let (tokens, count) = (output.rows(), output.matrices() * task.heads * output.rows());
    let seat = |line: usize| [line / tokens / task.heads, line / tokens % task.heads, line % tokens];
    let keys_of = |line| batch.query_at(seat(line)[0], seat(line)[2]).map_or(0, |query| query.keys);
    let work = WORK * task.size as f64 * (0..count).map(|line| keys_of(line) as f64).sum::<f64>();
    let spacing = ((work / FULL_CHECK_LIMIT).ceil() as usize).min(count / LEAST_SAMPLE).max(1);

    let compare_line = |line: usize| {
        let (mut report, seat @ [matrix, head, row]) = (Report::empty(), seat(line));
        let mut found = output.head(head).line([matrix, row, 0], task.size);
        let is_sampled = line % spacing == Rng::with_seed((line / spacing) as u64).usize(..spacing);
        if !is_sampled && line + 1 < count && found.iter().all(|value| value.is_finite()) {
            return Ok(report);
        }
        let (means, logsumexp) = match batch.query_at(matrix, row) {
            Some(query) => expected(task, before, &batch, query, seat)?,
            None => bound::weighted_mean(task, &[], |_| None),
        };
        found.extend(task.has_logsumexp.then(|| after.of(Role::LogSumExp).element([matrix, head, row])));
        let typed = means.into_iter().map(|mean| (mean, task.output)).chain([(logsumexp, DataType::F32)]);
        for (column, (found, (estimate, data_type))) in found.into_iter().zip(typed).enumerate() {
            report.record([0, line / tokens, row, column], found, estimate.judge(found, data_type));
        }
        Ok(report)
    };
    let report = (0..count)
        .into_par_iter()
        .map(compare_line)
        .try_reduce(Report::empty, |one, other| Ok(one.merge(other)))?;
    Ok(report.by(if spacing == 1 { Method::Full } else { Method::Randomised }))
}

fn expected(
    task: &Attend,
    before: &Copies,
    batch: &Batch<'_>,
    query: Query,
    [matrix, head, row]: [usize; 3],
) -> Result<(Vec<Estimate>, Estimate)> {
    let [keys, values] =
        [Role::Keys, Role::Values].map(|role| before.of(role).head(head * task.key_heads / task.heads));
    let own = before.of(Role::Queries).head(head).line([matrix, row, 0], task.size);
    let mask = task.mask.map(|_| before.of(Role::Mask).head(head));
    let is_seen = |&key: &usize| {
        task.window
            .is_none_or(|window| usize::try_from(query.position - key as i64).is_ok_and(|age| age < window))
    };
    let (mut logits, mut places) = (Vec::new(), Vec::new());
    for key in (0..query.keys).filter(is_seen) {
        let [key_matrix, key_row] = batch.place_of(query, key)?;
        let logit = bound::logit(task, &own, &keys.line([key_matrix, key_row, 0], task.size));
        let term = mask.as_ref().map(|mask| mask.element([matrix, row, query.first_key + key]));
        logits.push(term.map_or(logit, |term| logit.scaled(1.0, term)));
        places.push([key_matrix, key_row, 0]);
    }
    logits.extend(task.sinks.map(|_| Estimate::exactly(before.of(Role::Sinks).element([0, 0, head]))));
    Ok(bound::weighted_mean(task, &logits, |index| Some(values.line(*places.get(index)?, task.size))))
}

/// Compares all of both caches. A mismatch's group is 0 for the keys and 1 for the values.
pub(super) fn compare_appended(task: &Append, before: &Copies, after: &Copies) -> Result<Report> {
    let (batch, new) =
        (Batch::new(before, task.batching, [Role::Keys, Role::CachedKeys])?, before.of(Role::Keys));
    let mut sources = HashMap::new();
    for token in (0..new.matrices()).flat_map(|matrix| (0..new.rows()).map(move |row| [matrix, row, 0])) {
        if let Some(query) = batch.query_at(token[0], token[1]) {
            let key = usize::try_from(query.position).map_err(|_| Batching::bad_length(query.sequence))?;
            sources.insert(batch.place_of(query, key)?, token);
        }
    }
    let mut report = Report::empty();
    for (group, [new, cache]) in
        [[Role::Keys, Role::CachedKeys], [Role::Values, Role::CachedValues]].into_iter().enumerate()
    {
        for line in 0..after.of(cache).matrices() * task.heads {
            let (matrix, head) = (line / task.heads, line % task.heads);
            let [new, old, found] =
                [before.of(new), before.of(cache), after.of(cache)].map(|tensor| tensor.head(head));
            for row in 0..found.rows() {
                let (tensor, place) =
                    sources.get(&[matrix, row]).map_or((&old, [matrix, row, 0]), |&token| (&new, token));
                let pairs = found.elements([matrix, row, 0], task.size).zip(tensor.line(place, task.size));
                for (column, (found, right)) in pairs.enumerate() {
                    report.record(
                        [group, line, row, column],
                        found,
                        Estimate::exactly(right).judge(found, task.data_type),
                    );
                }
            }
        }
    }
    Ok(report)
}
