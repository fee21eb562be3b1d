//! What a check found.

use std::fmt;

use super::bound::{Estimate, Verdict};
use super::host::HostMatrix;

/// The mismatches that a report lists.
const LISTED: usize = 8;

/// How a result is checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Method {
    /// Every element is compared with the reference.
    Full,
    /// Every element is screened, by Freivalds' test or by softmax's row sums, though a logsumexp or a
    /// layer only for being finite. Sampled rows, and whatever the screen suspects, are compared with the reference.
    Randomised,
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Full => "full",
            Self::Randomised => "randomised",
        })
    }
}

/// One wrong element of D.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Mismatch {
    /// The group's place in the list, or among the sizes on the device. The rows after the last of
    /// the ragged ends count as one more group.
    pub group: usize,
    /// The matrix within the group's batch.
    pub batch: usize,
    /// The row of the group's D.
    pub row: usize,
    /// The column of D. A row's generated scales count as the columns after its elements.
    pub column: usize,
    /// What D holds.
    pub found: f64,
    /// The reference's value.
    pub expected: f64,
    /// How far apart the two may be. It is 0 where the result must be exact.
    pub bound: f64,
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { group, batch, row, column, found, expected, bound } = self;
        let error = (found - expected).abs();
        write!(f, "group {group}, batch {batch}, row {row}, column {column}: ")?;
        write!(
            f,
            "found {found:.8e}, expected {expected:.8e}, off by {error:.2e} where {bound:.2e} is allowed"
        )
    }
}

/// Bytes beside a group's D that a run changed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Stray {
    pub group: usize,
    pub bytes: usize,
    /// The first one's distance from D's first element.
    pub first: isize,
}

/// The outcome of a check. It displays where and by how much the result is wrong.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Report {
    method: Method,
    compared: usize,
    max_error: f64,
    worst_ratio: f64,
    mismatch_count: usize,
    mismatches: Vec<Mismatch>,
    pub(super) strays: Vec<Stray>,
}

impl Report {
    /// Whether every element was within its bound, and nothing beside D was written.
    pub fn passed(&self) -> bool {
        self.mismatch_count == 0 && self.strays.is_empty()
    }

    /// The largest absolute error among the elements compared.
    ///
    /// An exact result is measured from the reference rounded to D's type. A stray NaN counts as infinity.
    pub fn max_error(&self) -> f64 {
        self.max_error
    }

    /// The largest ratio of an error to its bound. Above 1 is wrong.
    pub fn worst_ratio(&self) -> f64 {
        self.worst_ratio
    }

    /// The number of wrong elements found. [`Method::Randomised`] stops early, so there may be more.
    pub fn mismatch_count(&self) -> usize {
        self.mismatch_count
    }

    /// The first few wrong elements, in the order of group, batch, row and column.
    pub fn mismatches(&self) -> &[Mismatch] {
        &self.mismatches
    }

    /// The number of changed bytes in the guard bands and gaps around a [`Trial`](super::Trial)'s outputs.
    pub fn stray_bytes(&self) -> usize {
        self.strays.iter().map(|stray| stray.bytes).sum()
    }

    /// The method that was used.
    pub fn method(&self) -> Method {
        self.method
    }

    pub(super) fn empty() -> Self {
        Self {
            method: Method::Full,
            compared: 0,
            max_error: 0.0,
            worst_ratio: 0.0,
            mismatch_count: 0,
            mismatches: Vec::new(),
            strays: Vec::new(),
        }
    }

    pub(super) fn by(self, method: Method) -> Self {
        Self { method, ..self }
    }

    pub(super) fn record(&mut self, [group, batch, row, column]: [usize; 4], found: f64, verdict: Verdict) {
        let Verdict { expected, bound, error } = verdict;
        self.compared += 1;
        self.max_error = self.max_error.max(error);
        // `max` passes over the NaN of an exact match, 0 / 0.
        self.worst_ratio = self.worst_ratio.max(error / bound);
        if error > bound {
            self.mismatch_count += 1;
            if self.mismatches.len() < LISTED {
                self.mismatches.push(Mismatch { group, batch, row, column, found, expected, bound });
            }
        }
    }

    /// Judges each element of one row of a task's or a layer's results.
    pub(super) fn record_row(
        &mut self,
        results: &HostMatrix,
        [batch, row]: [usize; 2],
        expected: impl IntoIterator<Item = Estimate>,
    ) {
        for (column, (found, estimate)) in
            results.elements([batch, row, 0], results.columns()).zip(expected).enumerate()
        {
            self.record([0, batch, row, column], found, estimate.judge(found, results.data_type()));
        }
    }

    pub(super) fn merge(mut self, other: Self) -> Self {
        self.compared += other.compared;
        self.max_error = self.max_error.max(other.max_error);
        self.worst_ratio = self.worst_ratio.max(other.worst_ratio);
        self.mismatch_count += other.mismatch_count;
        self.mismatches.extend(other.mismatches);
        self.mismatches.sort_by_key(|wrong| (wrong.group, wrong.batch, wrong.row, wrong.column));
        self.mismatches.truncate(LISTED);
        self
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { method, compared, max_error, worst_ratio, mismatch_count, .. } = self;
        match self.passed() {
            true => write!(f, "passed the {method} check, with {compared} elements compared")?,
            false => write!(
                f,
                "incorrect: the {method} check found {mismatch_count} of {compared} elements wrong"
            )?,
        }
        write!(f, "; largest error {max_error:.2e}, at worst {worst_ratio:.3} of the bound")?;
        for mismatch in &self.mismatches {
            write!(f, "\n  {mismatch}")?;
        }
        for Stray { group, bytes, first } in self.strays.iter().take(LISTED) {
            write!(
                f,
                "\n  group {group}: {bytes} bytes beside D were written, the first at byte {first} from its start"
            )?;
        }
        Ok(())
    }
}
