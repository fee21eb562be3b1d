//! Cutting a launch into sections whose operands fit the device's bindings.
//!
//! Consecutive groups share a section for as long as one window of one buffer serves each operand.
//! A group that is too large is cut along whichever axes spread its operands the most. The tiles
//! keep their places and numbers, so a cut changes no arithmetic unless it is along K.

use std::array::from_fn;
use std::ops::Range;

use super::footprint::{COLUMNS, DEPTH, Footprint, MATRICES, Point, ROWS, sizes_of};
use super::halve;
use crate::backend::schedule::Group;
use crate::backend::{Kernel, Launch};
use crate::backends::wgpu::runtime::bounds::Bounds;
use crate::backends::wgpu::runtime::shader::Binding;
use crate::backends::wgpu::runtime::window::Window;
use crate::base::{DataType, Error, Result, error};
use crate::spec::{Role, Sizes, each_group};

/// The tiles and steps along K that start inside a box, with the memory that they touch.
#[derive(Clone)]
pub struct Part<'a> {
    pub starts: Range<Point>,
    pub shown: Vec<Shown<'a>>,
}

/// What a part binds of the operands in one role.
#[derive(Clone)]
pub struct Shown<'a> {
    pub role: Role,
    pub data_type: DataType,
    pub window: Window<'a>,
}

impl<'a> Part<'a> {
    const EVERYTHING: Range<Point> = [0; 4]..[u32::MAX; 4];

    fn fits(&self, bounds: &Bounds) -> bool {
        self.shown.iter().all(|shown| shown.window.len() <= bounds.reach)
    }

    pub fn window(&self, role: Role) -> Option<&Window<'a>> {
        self.shown.iter().find(|shown| shown.role == role).map(|shown| &shown.window)
    }

    /// One buffer cannot be bound both read-only and writable, so a C that is D is read through D.
    pub fn c_is_d(&self) -> bool {
        self.window(Role::C).zip(self.window(Role::D)).is_some_and(|(c, d)| c.buffer == d.buffer)
    }

    /// What to bind, unless the part does not read that binding.
    pub fn bound_at(&self, binding: Binding) -> Option<&Window<'a>> {
        let shown = self.shown.iter().find(|shown| Binding::from(shown.role) == binding)?;
        (shown.role != Role::C || !self.c_is_d()).then_some(&shown.window)
    }

    fn join(&self, other: &Self) -> Option<Self> {
        let mut shown = self.shown.clone();
        for other in &other.shown {
            match shown.iter_mut().find(|own| own.role == other.role) {
                Some(own) => {
                    own.window =
                        own.window.join(&other.window).filter(|_| own.data_type == other.data_type)?
                }
                None => shown.push(other.clone()),
            }
        }
        Some(Self { starts: Self::EVERYTHING, shown })
    }
}

/// Consecutive rows of the table, or a box of tiles out of one row.
#[derive(Clone)]
pub struct Section<'a> {
    pub rows: Range<usize>,
    /// What takes the place of its one row, if that had to be [narrowed](halve).
    pub narrowed: Option<Group>,
    /// The indices among which its tiles lie.
    pub tiles: Range<u32>,
    /// More than one if K is cut.
    pub parts: Vec<Part<'a>>,
}

impl Section<'_> {
    fn is_uncut(&self) -> bool {
        self.parts[0].starts == Part::EVERYTHING && self.narrowed.is_none()
    }

    /// Takes in the next section, if one dispatch can serve both.
    fn absorb(&mut self, next: &Self, bounds: &Bounds) -> Option<()> {
        let may_share =
            self.is_uncut() && next.is_uncut() && next.rows.end - self.rows.start <= bounds.table_rows();
        self.parts[0] = self.parts[0].join(&next.parts[0]).filter(|both| may_share && both.fits(bounds))?;
        (self.rows.end, self.tiles.end) = (next.rows.end, next.tiles.end);
        Some(())
    }
}

/// Cuts one launch.
pub struct Cutter<'l, 'a> {
    pub launch: &'l Launch<'a>,
    pub kernel: &'l Kernel,
    pub bounds: &'l Bounds,
    /// See [`Bounds::depth`]. It is `None` too if the plan has no carry.
    pub depth: Option<u32>,
}

impl<'a> Cutter<'_, 'a> {
    /// Sections that between them hold each tile once.
    pub fn sections(&self) -> Result<Vec<Section<'a>>> {
        let (schedule, mut sections) = (self.launch.schedule, Vec::<Section<'a>>::new());
        each_group(&schedule.groups, |row, group| {
            let end = schedule.groups.get(row + 1).map_or(schedule.order.tile_count, |next| next.first_tile);
            let whole =
                Section { rows: row..row + 1, narrowed: None, tiles: group.first_tile..end, parts: vec![] };
            for next in self.cut(whole)? {
                if sections.last_mut().and_then(|last| last.absorb(&next, self.bounds)).is_none() {
                    sections.push(next);
                }
            }
            Ok(())
        })?;
        Ok(sections)
    }

    /// Cuts a section of one group, which has no parts yet.
    fn cut(&self, whole: Section<'a>) -> Result<Vec<Section<'a>>> {
        if whole.tiles.is_empty() {
            return Ok(Vec::new());
        }
        let group = whole.narrowed.as_ref().unwrap_or(&self.launch.schedule.groups[whole.rows.start]);
        let operands = Footprint::all(self.launch, self.kernel, whole.rows.start, group)?;
        let part = self.part(&operands, group, Part::EVERYTHING);
        if part.fits(self.bounds) && self.depth.is_none_or(|depth| group.k <= depth) {
            return Ok(vec![Section { parts: vec![part], ..whole }]);
        }
        let (culprit, refusal) = match self.part_sizes(&operands, group) {
            Ok(sizes) => return Ok(self.boxes(&whole, group, &operands, sizes)),
            Err(misfit) => misfit,
        };
        let mut sections = Vec::new();
        for half in halve::halves(self, group, &operands, culprit).ok_or(refusal)? {
            let tiles = 0..half.batch * half.clusters_m * half.clusters_n * self.launch.schedule.order.splits;
            sections.extend(self.cut(Section { narrowed: Some(half), tiles, ..whole.clone() })?);
        }
        Ok(sections)
    }

    fn boxes(
        &self,
        whole: &Section<'a>,
        group: &Group,
        operands: &[Footprint<'a>],
        sizes: Point,
    ) -> Vec<Section<'a>> {
        let (extents, tiles) = (self.extents_of(group), &whole.tiles);
        let cuts = |axis: usize| (0..extents[axis].max(1)).step_by(sizes[axis].max(1) as usize);
        let mut sections = Vec::new();
        for matrix in cuts(MATRICES) {
            let first_tile =
                |matrix: u32| tiles.start + tiles.len() as u32 / group.batch * matrix.min(group.batch);
            let tiles = match self.knows_its_tiles() {
                true => first_tile(matrix)..first_tile(matrix + sizes[MATRICES]),
                false => tiles.clone(),
            };
            for (top, left) in cuts(ROWS).flat_map(|top| cuts(COLUMNS).map(move |left| (top, left))) {
                let part = |depth| {
                    let corner = [matrix, top, left, depth];
                    self.part(operands, group, corner..from_fn(|axis| corner[axis] + sizes[axis]))
                };
                let parts = cuts(DEPTH).map(part).collect();
                sections.push(Section { tiles: tiles.clone(), parts, ..whole.clone() });
            }
        }
        sections
    }

    fn part(&self, operands: &[Footprint<'a>], group: &Group, starts: Range<Point>) -> Part<'a> {
        let (corner, extents) = (starts.start, self.extents_of(group));
        let room = from_fn(|axis| extents[axis] - corner[axis]);
        let sizes = self.touched(from_fn(|axis| starts.end[axis] - corner[axis]), room);
        let show = |operand @ &Footprint { role, data_type, .. }: &Footprint<'a>| Shown {
            role,
            data_type,
            window: operand.window(corner, sizes, self.bounds.alignment),
        };
        Part { starts, shown: operands.iter().map(show).collect() }
    }

    /// How far the work that starts in a box extends. Tiles of a derived table may start anywhere.
    fn touched(&self, sizes: Point, room: Point) -> Point {
        let (form, [tile_m, _, tile_k]) = (sizes_of(self.launch), self.kernel.tile);
        let overhang =
            [0, tile_m * u32::from(form != Sizes::Host), 0, tile_k * u32::from(form == Sizes::RaggedK)];
        from_fn(|axis| sizes[axis].saturating_add(overhang[axis]).min(room[axis]))
    }

    /// Halves a box until every operand of it fits a binding, wherever the box lies, or says which cannot.
    fn part_sizes<'o>(
        &self,
        operands: &'o [Footprint<'a>],
        group: &Group,
    ) -> Result<Point, (&'o Footprint<'a>, Error)> {
        let (extents, [_, tile_n, tile_k]) = (self.extents_of(group), self.kernel.tile);
        let units = [1, group.tile_rows, tile_n, self.depth.map_or(u32::MAX, |_| tile_k)];
        let mut sizes = extents;
        sizes[DEPTH] = group.k.min(self.depth.unwrap_or(u32::MAX));

        let (reach, slack) = (self.bounds.reach, self.bounds.slack());
        for operand @ Footprint { role, .. } in operands {
            let bytes = |sizes| operand.bytes(operand.span(self.touched(sizes, extents))) + slack;
            while bytes(sizes) > reach {
                let divisible = operand.strides().filter(|&(axis, _)| sizes[axis] > units[axis]);
                let widest = divisible.max_by_key(|&(axis, stride)| u64::from(sizes[axis]) * stride);
                let Some((axis, _)) = widest else {
                    let limit = format!("this wgpu device's binding limit of {reach}");
                    let bytes = bytes(sizes);
                    return Err((
                        operand,
                        error!(Unsupported, "one tile of {role} spans {bytes} bytes, past {limit}"),
                    ));
                };
                sizes[axis] = sizes[axis].div_ceil(2).next_multiple_of(units[axis]);
            }
            // Loaders stop at a matrix's last element, so its position must not wrap around.
            let span = operand.span([sizes[MATRICES], group.m, group.n, group.k]);
            if matches!(role, Role::A | Role::B) && span + 2 * slack > u32::MAX.into() {
                let limit = "WGSL's 32-bit indices";
                return Err((
                    operand,
                    error!(Unsupported, "a matrix of {role} spans {span} elements, past {limit}"),
                ));
            }
        }
        Ok(sizes)
    }

    /// The matrices of B. Ragged rows zero D even when there is none.
    pub fn matrices_of(&self, group: &Group) -> u32 {
        self.launch.picks.map_or(group.batch.max(1), |picks| picks.experts.count as u32)
    }

    fn extents_of(&self, group: &Group) -> Point {
        [self.matrices_of(group), group.m, group.n, group.k]
    }

    /// Whether the host's table says which tiles have which matrix of B, and which rows.
    pub fn knows_its_tiles(&self) -> bool {
        self.launch.schedule.derivation.is_none() && self.launch.picks.is_none()
    }
}
