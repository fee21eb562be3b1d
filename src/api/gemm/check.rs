//! Checks that one group's operands and options agree.

use super::Gemm;
use crate::base::{DataType, Layout, Result, Shape, ensure, error};
use crate::spec::{Extents, GemmSpec, Operation, Role, Sizes};

impl Gemm<'_> {
    /// Checks that it can run in a launch of this kind.
    pub(in crate::api) fn expect_in(&self, planned: &GemmSpec) -> Result<()> {
        self.expect_activations()?;
        planned.expect(&self.spec)?;
        if let Some((weights, planned)) = self.weights.zip(planned.b.weights) {
            let own = weights.format();
            ensure!(weights.can_be_read_as(planned), Type, "its weights are {own}, in a launch of {planned}");
        }
        Ok(())
    }

    pub(super) fn expect_activations(&self) -> Result<()> {
        let given = self.a.data_type();
        let packed_for = self.weights.map_or(given, |weights| weights.activations);
        ensure!(
            packed_for == given,
            Type,
            "the weights were packed for {packed_for} activations, not {given}"
        );
        Ok(())
    }

    /// Whether the two have operands in the same roles. Any group may have a C or not.
    pub(in crate::api) fn has_extras_of(&self, other: &Self) -> bool {
        let lacks = |one: &Self, other: &Self| {
            other.extras.iter().any(|&(role, _)| role != Role::C && one.extra(role).is_none())
        };
        !lacks(self, other) && !lacks(other, self)
    }

    /// Returns the product's extents, if everything agrees.
    pub(crate) fn extents(&self) -> Result<Extents> {
        self.expect_activations()?;
        self.check_options()?;
        let (mut a, mut b, d) = (self.a.shape(), self.b.shape(), self.d.shape());
        a.rows = self.extra(Role::Rows).map_or(a.rows, |list| list.shape().rows);
        // Packed lines are not as long as K.
        b.rows = self.weights.map_or(b.rows, |weights| weights.shape().columns);
        ensure!(
            a.columns == b.rows,
            Shape,
            "A is {a} and B is {b}, but A's columns must match B's rows{}",
            if a.columns == b.columns { "; pass b.t() for a B stored [N, K]" } else { "" }
        );
        let n = if self.spec.operation() == Operation::Quantize { 1 } else { b.columns };
        let extents = Extents::from([self.count()?, a.rows, n, a.columns]);
        let [mut full_a, mut full_b, mut full_d] = self.spec.sizes.shapes(extents);
        full_a.batch = self.spec.matrices_of(Role::A, full_a.batch);
        full_b.batch = self.spec.matrices_of(Role::B, full_b.batch);
        full_d.columns =
            self.spec.output_columns(extents) + usize::from(self.extra(Role::PickedColumns).is_some());
        ensure!(
            [d.rows, d.columns] == [full_d.rows, full_d.columns],
            Shape,
            "D is {d}, but the {}{} of A {a} and B {b} has {} rows and {} columns",
            if self.spec.epilogue.gate.is_some() { "gated " } else { "" },
            self.spec.operation(),
            full_d.rows,
            full_d.columns
        );
        let shares_b = self.spec.sizes != Sizes::RaggedRows;
        for (name, given, full, may_repeat) in
            [("A", a, full_a, true), ("B", b, full_b, shares_b), ("D", d, full_d, false)]
        {
            if given.batch != full.batch && !(may_repeat && given.batch == 1) {
                return Err(match self.spec.sizes {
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
        self.check_extras(extents)?;
        self.check_block_scales(extents)?;
        Ok(extents)
    }

    /// The number of matrices or device-side groups.
    fn count(&self) -> Result<usize> {
        let Some(list) = self.extra(Role::Sizes) else { return Ok(self.d.shape().batch) };
        let (form, shape, data_type) = (self.spec.sizes, list.shape(), list.data_type());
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
        let (operation, has) = (self.spec.operation(), |role| self.extra(role).is_some());
        let is_exact = operation == Operation::Int4 && self.d.data_type() == DataType::I32;
        let has_scales = has(Role::RowScales) || has(Role::ColumnScales);
        let is_plain = (self.alpha, self.beta, has_scales) == (1.0, 0.0, false);
        ensure!(
            !is_exact || is_plain,
            Unsupported,
            "the int4 GEMM into i32 is exact, so it takes no alpha, beta, C or scales; give it a float D"
        );
        if operation == Operation::Quantize {
            ensure!(is_plain, Unsupported, "quantising takes no alpha, beta, C or other scales");
            ensure!(self.d.layout() == Layout::RowMajor, Shape, "the codes must be row-major");
        }
        ensure!(
            operation == Operation::Int4 || !has_scales,
            Unsupported,
            "row and column scales are for s4 inputs, and cannot be combined with {operation}"
        );
        if self.spec.epilogue.gate.is_some() {
            ensure!(self.beta == 0.0, Unsupported, "a gate cannot be combined with a C; it takes a bias");
            ensure!(self.d.layout() == Layout::RowMajor, Shape, "a gated D must be row-major");
        }
        ensure!(
            operation != Operation::LogSumExp || self.beta == 0.0 || has(Role::C),
            Unsupported,
            "logsumexp's D holds no logits to accumulate; add a C with plus"
        );
        Ok(())
    }

    /// The operands that go with D's elements, rows or columns. Each may repeat along any axis, unless it is written.
    fn check_extras(&self, Extents { batch, m, n, .. }: Extents) -> Result<()> {
        for &(role, view) in &self.extras {
            let (data_type, full) = match role {
                Role::AScales | Role::BScales | Role::DScales | Role::Sizes => continue,
                Role::RowScales | Role::OutputScales => (Some(DataType::F32), [batch, m, 1]),
                Role::ColumnScales => (Some(DataType::F32), [batch, 1, n]),
                Role::PickedColumns => (Some(DataType::I32), [batch, m, 1]),
                Role::Rows => (Some(DataType::I32), [1, m, 1]),
                Role::Ids => {
                    let (top, held) = (self.spec.picks.map_or(0, |picks| picks.top), view.shape());
                    let are_slots = [held.batch, held.columns] == [1, top] && held.rows * top == batch;
                    ensure!(are_slots, Shape, "{role} is {held}, for {batch} slots");
                    (Some(DataType::I32), [1, held.rows, top])
                }
                _ => (None, [self.spec.matrices_of(role, batch), m, n]),
            };
            let (shape, given) = (view.shape(), view.data_type());
            let mut axes = [shape.batch, shape.rows, shape.columns].into_iter().zip(full);
            let fits = axes.all(|(extent, full)| extent == full || extent == 1 && !role.is_written());
            ensure!(
                fits,
                Shape,
                "{role} is {shape}, but each extent must be that of {} or 1",
                Shape::from(full)
            );
            let needed = data_type.unwrap_or(given);
            ensure!(given == needed, Type, "{role} must be {needed}, not {given}");
        }
        let (x, codes) = (self.a.shape(), self.d.shape());
        ensure!(
            self.spec.operation() != Operation::Quantize || x == codes,
            Shape,
            "the codes are {codes}, but x is {x}"
        );
        Ok(())
    }
}
