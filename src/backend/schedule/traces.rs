//! The schedules that each language's `locate_tile` and `derive_group` are traced on, and tests of
//! the Rust ones.

use std::collections::HashSet;

use super::{Cut, Placement, Raster, Schedule, Streams};
use crate::backend::{Kernel, Scratch};
use crate::base::DataType;
use crate::spec::{Extents, Operation, Problem, Signature, Sizes};

fn kernel(tile: [u32; 3], cluster: [u32; 2]) -> Kernel {
    let mut kernel = Kernel::new("test", "trace", Signature::all().next().unwrap(), tile);
    kernel.cluster = cluster;
    kernel
}

fn plain(groups: &[Extents], kernel: &Kernel, raster: Raster, swizzle: u32) -> Schedule {
    Schedule::new(groups, kernel, raster, swizzle, Cut::plain(kernel)).unwrap()
}

/// Seeded streams, each with its numbers of tiles, of blocks in a cluster and of all blocks.
pub(crate) fn streams() -> impl Iterator<Item = (Streams, [u32; 3])> {
    let mut random = fastrand::Rng::with_seed(9);
    (0..200).map(move |_| {
        let (cluster_size, count) = (1 << random.u32(..3), random.u32(1..20));
        let clusters = [random.u32(..4 * count), 1, count].map(|clusters| clusters * cluster_size);
        (Streams::over(random.u32(1..40)), clusters)
    })
}

#[test]
fn streams_take_each_step_once_and_share_no_slot() {
    for (streams, [tile_count, cluster_size, blocks]) in streams() {
        let (mut parts, mut slots, mut loads) =
            (vec![Vec::new(); tile_count as usize], HashSet::new(), Vec::new());
        for block in 0..blocks {
            let turns = (block..)
                .step_by(blocks as usize)
                .map(|at| streams.turn(tile_count, cluster_size, blocks, at));
            let mut load = 0;
            for mut turn in turns.take_while(|turn| turn.index != u32::MAX) {
                if turn.parts == 0 {
                    (turn.parts, turn.k_end) = (1, streams.steps);
                }
                let slot = if turn.part == 0 {
                    turn.first_slot
                } else {
                    turn.later_slots + turn.part * cluster_size
                };
                assert!(turn.parts == 1 || slot < 2 * blocks && slots.insert(slot));
                load += turn.k_end - turn.k_begin;
                parts[turn.index as usize].push(turn);
            }
            loads.push(load);
        }
        for parts in parts {
            assert!(
                parts
                    .iter()
                    .zip(0..)
                    .all(|(turn, part)| (turn.part, turn.parts) == (part, parts.len() as u32))
            );
            assert!(parts.iter().rev().flat_map(|turn| turn.k_begin..turn.k_end).eq(0..streams.steps));
        }
        let even = (tile_count * streams.steps).div_ceil(blocks);
        assert!(loads.iter().all(|&load| load <= even.max(streams.least_share)));
    }
}

#[test]
fn a_stream_over_too_many_steps_to_count_is_left_out() {
    let (kernel, groups) = (kernel([1, 1, 1], [1, 1]), |k| [Extents::from([1, 1, k])]);
    let cut = Cut { streams: 100, ..Cut::plain(&kernel) };
    let steps = |k| Schedule::new(&groups(k), &kernel, Raster::AlongN, 1, cut).unwrap().streams().steps;
    assert_eq!([1 << 20, 1 << 30].map(steps), [1 << 20, 0]);
}

/// Seeded schedules over every raster, with ragged bands, clusters, splits and empty groups.
pub(crate) fn schedules() -> Vec<Schedule> {
    let mut random = fastrand::Rng::with_seed(7);
    let mut all = Vec::new();
    for raster in [Raster::Heuristic, Raster::AlongM, Raster::AlongN] {
        for swizzle in [1, 2, 3, 4, 8] {
            for (cluster, splits) in [([1, 1], 1), ([2, 1], 3), ([1, 2], 1), ([2, 2], 2)] {
                let mut group = |_| {
                    let mut extent = |limit| if random.u8(..8) == 0 { 0 } else { random.usize(1..limit) };
                    Extents::from([extent(3), extent(300), extent(200), extent(100)])
                };
                let groups: Vec<_> = (0..9).map(&mut group).collect();
                let mut kernel = kernel([32, 16, 8], cluster);
                kernel.row_step = if swizzle % 2 == 0 { 8 } else { 32 };
                all.push(
                    Schedule::new(&groups, &kernel, raster, swizzle, Cut { splits, ..Cut::plain(&kernel) })
                        .unwrap(),
                );
            }
        }
    }
    let mut causal = all.clone();
    causal.iter_mut().for_each(|schedule| schedule.order.causal = 1);
    [all, causal].concat()
}

/// Seeded capacities of every form, each with the buffer of its sizes. Some hold a bad size.
pub(crate) fn derivations() -> Vec<(Schedule, Vec<i32>)> {
    let mut random = fastrand::Rng::with_seed(8);
    let mut all = Vec::new();
    for form in [Sizes::RaggedRows, Sizes::MaskedRows, Sizes::RaggedK, Sizes::LiveShapes] {
        for (count, cluster, splits) in [(1, [1, 1], 1), (9, [2, 1], 3), (256, [1, 2], 1), (1500, [2, 2], 2)]
        {
            let limits = [(); 3].map(|()| random.i32(1..300));
            let [m, n, k] = limits.map(|limit| limit as usize);
            let problem = Problem::new(Operation::Gemm, DataType::F32, [[count, m, n, k]]).sizes(form);
            let mut kernel = kernel([32, 16, 8], cluster);
            (kernel.row_step, kernel.scratch) =
                (8 * splits.min(2), Scratch::BothAlongK { span: 16, bytes: 8 });
            let mut schedule = Schedule::of(
                &problem.spec,
                &problem.groups,
                &kernel,
                Raster::Heuristic,
                2,
                Cut { splits, ..Cut::plain(&kernel) },
            )
            .unwrap();

            let capacity = &mut schedule.groups[0];
            (capacity.alpha, capacity.beta) = (0.5, -2.0);
            for place in [&mut capacity.a, &mut capacity.b, &mut capacity.c, &mut capacity.d] {
                let [row_stride, column_stride] = [(); 2].map(|()| random.u32(..999));
                *place = Placement {
                    offset: random.u64(..99),
                    batch_stride: random.u64(..9999),
                    row_stride,
                    column_stride,
                };
            }
            // The sizes follow one spare word, axis after axis.
            schedule.derivation.as_mut().unwrap().sizes =
                Placement { offset: 1, batch_stride: 0, row_stride: 1, column_stride: count as u32 };
            let limits = if form == Sizes::RaggedK { &limits[2..] } else { &limits[..form.per_group()] };
            let mut sizes = vec![-1];
            for &limit in limits {
                sizes.extend((0..count).map(|_| random.i32(0..=limit)));
            }
            if matches!(form, Sizes::RaggedRows | Sizes::RaggedK) {
                sizes.sort_unstable();
            }
            all.push((schedule.clone(), sizes.clone()));
            for bad in [300, -1] {
                let position = random.usize(1..sizes.len());
                sizes[position] = bad;
                all.push((schedule.clone(), sizes.clone()));
            }
        }
    }
    all
}

#[test]
fn derived_tables_stay_within_the_bound_on_their_tiles() {
    for (number, (schedule, sizes)) in derivations().into_iter().enumerate() {
        let derived = schedule.derive(|position| sizes[position]);
        assert_eq!(derived.is_ok(), number % 3 == 0);
        assert!(derived.into_iter().all(|live| live.order.tile_count <= schedule.order.tile_count));
    }
}

fn visits(groups: &[[usize; 3]], raster: Raster, swizzle: u32) -> Vec<[u32; 3]> {
    let groups: Vec<_> = groups.iter().map(|&extents| extents.into()).collect();
    let schedule = plain(&groups, &kernel([1, 1, 1], [1, 1]), raster, swizzle);
    schedule.tiles().map(|tile| [tile.group, tile.row, tile.column]).collect()
}

#[test]
fn every_step_of_every_tile_is_visited_once() {
    for schedule in schedules().into_iter().filter(|schedule| schedule.order.causal == 0) {
        let order = schedule.order;
        let mut steps = HashSet::new();
        for tile in schedule.tiles() {
            let group = &schedule.groups[tile.group as usize];
            if tile.row * group.tile_rows < group.m && tile.column * 16 < group.n {
                assert!(tile.batch < group.batch && tile.k_end <= group.k.div_ceil(order.tile_k));
                for step in tile.k_begin..tile.k_end {
                    assert!(steps.insert((tile.group, tile.batch, tile.row, tile.column, step)));
                }
            }
        }
        let expected = schedule.groups.iter().map(|group| {
            group.batch
                * group.m.div_ceil(group.tile_rows)
                * group.n.div_ceil(16)
                * group.k.div_ceil(order.tile_k)
        });
        assert_eq!(steps.len() as u32, expected.sum::<u32>());
    }
}

#[test]
fn a_causal_mask_skips_exactly_the_hidden_tiles() {
    let groups = [Extents::from([4, 6, 1])];
    let mut schedule = plain(&groups, &kernel([2, 2, 1], [1, 1]), Raster::AlongN, 1);
    schedule.order.causal = 1;
    let steps: Vec<_> = schedule.tiles().map(|tile| tile.k_end - tile.k_begin).collect();
    assert_eq!(steps, [1, 1, 0, 1, 1, 1]);
}

#[test]
fn a_swizzle_wider_than_the_groups_adds_no_tiles() {
    let tiles = visits(&[[2, 2, 1], [3, 3, 1]], Raster::Heuristic, 4);
    assert_eq!(tiles.len(), 13);
    assert_eq!(tiles.iter().collect::<HashSet<_>>().len(), 13);
}

#[test]
fn rasters_walk_the_axis_they_name() {
    let order = |raster, swizzle| -> Vec<_> {
        let tiles = visits(&[[2, 3, 1]], raster, swizzle);
        tiles.iter().map(|[_, row, column]| 10 * row + column).collect()
    };
    assert_eq!(order(Raster::AlongM, 1), [0, 10, 1, 11, 2, 12]);
    assert_eq!(order(Raster::AlongN, 1), [0, 1, 2, 10, 11, 12]);
    assert_eq!(order(Raster::AlongM, 2), [0, 1, 10, 11, 2, 12]);
    assert_eq!(order(Raster::Heuristic, 1), order(Raster::AlongM, 1));
}

#[test]
fn flexible_rows_share_a_group_evenly() {
    let mut kernel = kernel([256, 128, 64], [1, 1]);
    kernel.row_step = 16;
    assert_eq!(kernel.cover([309, 128, 64].into(), 256), (160, [2, 1]));
    assert_eq!(kernel.cover([512, 129, 64].into(), 256), (256, [2, 2]));
    assert_eq!(kernel.cover([1100, 1, 64].into(), 144), (144, [8, 1]));
    assert_eq!(kernel.cover([3, 1, 64].into(), 256), (16, [1, 1]));
}

#[test]
fn offsets_pass_two_to_the_31() {
    let groups = [Extents::from([300_000, 7168, 8])];
    let schedule = plain(&groups, &kernel([128, 256, 64], [1, 1]), Raster::AlongN, 8);
    let last = schedule.tiles().last().unwrap();
    assert_eq!([last.row, last.column], [2343, 27]);
    let d = super::Placement { offset: 0, batch_stride: 0, row_stride: 7168, column_stride: 1 };
    assert_eq!(d.index(0, 299_999, 7167), 2_150_399_999);
}
