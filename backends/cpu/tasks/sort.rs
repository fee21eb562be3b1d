//! Sorts slots by their experts. There are so few that one thread does it.

use warpweft::Result;
use warpweft::backend::task::Sort;
use warpweft::backend::{Launch, Program, Role};

use super::super::runtime::Plane;
use super::operand;

pub(super) struct Sorter(pub Sort);

impl Program for Sorter {
    unsafe fn launch(&mut self, launch: &Launch<'_>) -> Result<()> {
        let (Sort { top, experts, .. }, tokens) = (self.0, operand(launch, Role::Ids).shape.rows);
        let plane = |role| Plane::of(&operand(launch, role), 0);
        let (ids, slots) = (plane(Role::Ids)?, 0..tokens * top);
        // SAFETY: each slot lies inside the ids.
        let expert_of = |slot| experts.place_of(unsafe { ids.integer(slot / top, slot % top) });

        // Each expert's next row, which is its end once all its slots have one.
        let mut next_rows = vec![0; experts.count];
        slots.clone().filter_map(expert_of).for_each(|expert| next_rows[expert] += 1);
        next_rows.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
        let (mut places, mut rows) = (vec![-1; slots.len()], vec![-1; slots.len()]);
        for (slot, expert) in slots.filter_map(|slot| Some((slot, expert_of(slot)?))) {
            (places[slot], rows[next_rows[expert] as usize]) = (next_rows[expert], (slot / top) as i32);
            next_rows[expert] += 1;
        }
        // SAFETY: each list has the shape of its operand, which nothing else is using.
        unsafe {
            plane(Role::Output)?.store_integers(places.chunks(top.max(1)).enumerate(), 0);
            plane(Role::OutputRows)?.store_integers(rows.chunks(1).enumerate(), 0);
            plane(Role::OutputEnds)?.store_integers([next_rows.as_slice()].into_iter().enumerate(), 0);
        }
        Ok(())
    }
}
