//! Checks that one group's operands and options agree.

use super::Gemm;
use crate::element::DataType;
use crate::error::{Result, ensure, error};
use crate::problem::{Extents, Operation};
use crate::region::{Layout, Shape};
use crate::sizes::Sizes;
use crate::view::View;

impl Gemm<'_> {
    /// Returns the product's extents, if everything agrees.
    pub(crate) fn extents(&self) -> Result<Extents> {
        self.check_options()?;
        let (a, b, d) = (self.a.shape(), self.b.shape(), self.d.shape());
        ensure!(
            a.columns == b.rows,
            Shape,
            "A is {a} and B is {b}, but A's columns must match B's rows{}",
            if a.columns == b.columns { "; pass b.t() for a B stored [N, K]" } else { "" }
        );
        let n = if self.operation == Operation::Quantize { 1 } else { b.columns };
        let extents = Extents::from([self.count()?, a.rows, n, a.columns]);
        let [full_a, full_b, mut full_d] = self.sizes.shapes(extents);
        full_d.columns = self.operation.output_columns(extents) + usize::from(self.picks.is_some());
        ensure!(
            [d.rows, d.columns] == [full_d.rows, full_d.columns],
            Shape,
            "D is {d}, but the {} of A {a} and B {b} has {} rows and {} columns",
            self.operation,
            full_d.rows,
            full_d.columns
        );
        let shares_b = self.sizes != Sizes::RaggedRows;
        for (name, given, full, may_repeat) in
            [("A", a, full_a, true), ("B", b, full_b, shares_b), ("D", d, full_d, false)]
        {
            if given.batch != full.batch && !(may_repeat && given.batch == 1) {
                return Err(match self.sizes {
                    Sizes::Host => {
                        error!(Shape, "{name} is {given} and D is {d}, but {name}'s batch must be D's or 1")
                    }
                    form => error!(
                        Shape,
                        "{name} is {given}, but {form} in {} groups needs {full}", extents.batch
                    ),
                });
            }
        }
        self.check_sides(extents)?;
        self.check_block_scales(extents)?;
        Ok(extents)
    }

    /// The number of matrices or device-side groups.
    fn count(&self) -> Result<usize> {
        let Some(list) = self.live_sizes else { return Ok(self.d.shape().batch) };
        let (form, shape, data_type) = (self.sizes, list.shape(), list.data_type());
        ensure!(data_type == DataType::I32, Type, "the sizes for {form} must be i32, not {data_type}");
        let expected = if form == Sizes::LiveShapes { "[G, 3]" } else { "[1, G] or [G, 1]" };
        ensure!(
            [shape.batch, shape.columns] == [1, form.per_group()],
            Shape,
            "the sizes for {form} must be {expected}, not {shape}"
        );
        Ok(shape.rows)
    }

    fn check_options(&self) -> Result<()> {
        if let Some(option) = self.given_twice {
            return Err(error!(InvalidArgument, "{option} was given twice, but a Gemm applies only one"));
        }
        let operation = self.operation;
        let is_exact = operation == Operation::Int4 && self.d.data_type() == DataType::I32;
        let has_scales = self.row_scales.is_some() || self.column_scales.is_some();
        ensure!(
            !is_exact || (self.alpha, self.beta, has_scales) == (1.0, 0.0, false),
            Unsupported,
            "the int4 GEMM into i32 is exact, so it takes no alpha, beta, C or scales; give it a float D"
        );
        if operation == Operation::Quantize {
            ensure!(
                (self.alpha, self.beta, self.column_scales.is_some()) == (1.0, 0.0, false),
                Unsupported,
                "quantising takes no alpha, beta, C or column scales"
            );
            ensure!(self.d.layout() == Layout::RowMajor, Shape, "the codes must be row-major");
        }
        let scales_rows = matches!(operation, Operation::Int4 | Operation::Quantize);
        ensure!(
            scales_rows || !has_scales,
            Unsupported,
            "row and column scales are for s4 inputs, not for {operation}"
        );
        ensure!(
            operation.is_softmax() || !self.causal,
            Unsupported,
            "a causal mask is for softmax, not for {operation}"
        );
        let is_reduced = operation == Operation::LogSumExp;
        ensure!(
            is_reduced || self.picks.is_none(),
            Unsupported,
            "only logsumexp picks logits, not {operation}"
        );
        ensure!(
            !is_reduced || self.beta == 0.0 || self.c.is_some(),
            Unsupported,
            "logsumexp's D holds no logits to accumulate; add a C with plus"
        );
        if let Some(weights) = self.weights {
            let (packed_for, given) = (weights.scales.data_type(), self.a.data_type());
            ensure!(
                packed_for == given,
                Type,
                "the weights were packed for {packed_for} activations, not {given}"
            );
        }
        Ok(())
    }

    /// C, the scales and the picked columns, each of which may repeat along any axis.
    fn check_sides(&self, Extents { batch, m, n, .. }: Extents) -> Result<()> {
        let check = |name: &str, view: Option<View<'_>>, data_type: Option<DataType>, full: [usize; 3]| {
            let Some(view) = view else { return Ok(()) };
            let (shape, given) = (view.shape(), view.data_type());
            let mut axes = [shape.batch, shape.rows, shape.columns].into_iter().zip(full);
            let fits = axes
                .all(|(extent, full)| extent == full || extent == 1 && self.operation != Operation::Quantize);
            ensure!(
                fits,
                Shape,
                "{name} is {shape}, but each extent must be that of {} or 1",
                Shape::from(full)
            );
            let needed = data_type.unwrap_or(given);
            ensure!(given == needed, Type, "{name} must be {needed}, not {given}");
            Ok(())
        };
        check("C", self.c, None, [batch, m, n])?;
        check("the matrix of row scales", self.row_scales, Some(DataType::F32), [batch, m, 1])?;
        check("the matrix of column scales", self.column_scales, Some(DataType::F32), [batch, 1, n])?;
        check("the matrix of picked columns", self.picks, Some(DataType::I32), [batch, m, 1])?;
        let (x, codes) = (self.a.shape(), self.d.shape());
        ensure!(
            self.operation != Operation::Quantize || x == codes,
            Shape,
            "the codes are {codes}, but x is {x}"
        );
        Ok(())
    }
}
