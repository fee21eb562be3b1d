//! How a GPU cuts attention into tiles. `shaders/attention/tile.wgsl` and `kernels/attention/tile.cuh` follow it.
//!
//! A tile belongs to one sequence and one head of keys. Its rows are the heads of queries that share that head, for one
//! query after another. With few tiles, each one's keys are cut into parts, which are merged in a fixed order.
//! Appending has the same tiles, as if each new token were a query that sees only its own key.

use bytemuck::{Pod, Zeroable};

use crate::backend::{Operand, Operands};
use crate::base::MAX_EXTENT;
use crate::spec::task::{Append, Attend, Batching, Listed};
use crate::spec::{Role, Task};

/// Every operand that either task may have, in the order that kernels know them by.
pub const ROLES: [Role; 12] = {
    use Role::*;
    [
        Queries,
        Keys,
        Values,
        Output,
        Mask,
        Sinks,
        LogSumExp,
        QueryLengths,
        KeyLengths,
        Pages,
        CachedKeys,
        CachedValues,
    ]
};

/// The rows of a tile that is appended.
pub const APPENDED_ROWS: u32 = 64;

/// The distances between an operand's matrices, its rows, and its heads or else its columns.
pub fn strides(role: Role, operand: &Operand<'_>) -> [usize; 3] {
    let [matrix, row, column] = operand.strides;
    let has_heads = role == Role::Mask || moves_in_pieces(role);
    [matrix, row, if has_heads { operand.head_stride } else { column }]
}

/// Whether a kernel takes an operand's elements eight at a time, and so minds its alignment.
pub fn moves_in_pieces(role: Role) -> bool {
    matches!(
        role,
        Role::Queries | Role::Keys | Role::Values | Role::Output | Role::CachedKeys | Role::CachedValues
    )
}

/// What kernels are told of a run.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Tiling {
    pub sequences: u32,
    /// The rows of a matrix of queries, and the most keys of a sequence.
    pub tokens: u32,
    pub capacity: u32,
    /// Each is 0 without a list, 1 for lengths and 2 for ends.
    pub query_list: u32,
    pub key_list: u32,
    /// Both are 0 without pages.
    pub page_size: u32,
    pub pages: u32,
    pub key_heads: u32,
    pub group: u32,
    pub size: u32,
    /// It is 0 unless the task is causal.
    pub window: u32,
    pub scale: f32,
    pub softcap: f32,
    pub tile_rows: u32,
    /// The tiles of each head of keys: in one sequence or, with ends, in all.
    pub blocks: u32,
    pub parts: u32,
}

const ENDS: u32 = 2;

impl Tiling {
    /// Of a task that attends or appends. It has no tiles until it is [cut](Self::cut).
    pub fn of(task: &Task, given: &Operands<'_>) -> Self {
        let mut tiling = Self::zeroed();
        let (Batching { queries, keys, is_paged }, roles, [key_heads, group, size], window) = match *task {
            Task::Attend(task @ Attend { batching, key_heads, size, window, .. }) => {
                (tiling.scale, tiling.softcap) = (task.scale, task.softcap.unwrap_or(0.0));
                (batching, [Role::Queries, Role::Keys], [key_heads, task.group(), size], window)
            }
            Task::Append(Append { batching, heads, size, .. }) => {
                (batching, [Role::Keys, Role::CachedKeys], [heads, 1, size], Some(1))
            }
            _ => unreachable!("other tasks work on rows"),
        };
        let shape = |role| given.get(role).map(|operand| operand.shape);
        let [of_queries, of_keys] =
            roles.map(|role| shape(role).expect("the core has checked the task's operands"));
        let number = |listed| match listed {
            None => 0,
            Some(Listed::Lengths) => 1,
            Some(Listed::Ends) => ENDS,
        };
        let if_paged = |count: usize| if is_paged { count as u32 } else { 0 };
        Self {
            sequences: shape(Role::QueryLengths).map_or(of_queries.batch, |list| list.rows) as u32,
            tokens: of_queries.rows as u32,
            capacity: (of_keys.rows * shape(Role::Pages).map_or(1, |table| table.columns)) as u32,
            query_list: number(queries),
            key_list: number(keys),
            page_size: if_paged(of_keys.rows),
            pages: if_paged(of_keys.batch),
            key_heads: key_heads as u32,
            group: group as u32,
            size: size as u32,
            window: window.map_or(0, |window| window.min(MAX_EXTENT) as u32),
            ..tiling
        }
    }

    /// The rows that a sequence has for each head of keys, or with ends their mean.
    pub fn usual_rows(&self) -> u32 {
        let sharers = if self.query_list == ENDS { self.sequences.max(1) } else { 1 };
        self.tokens.saturating_mul(self.group).div_ceil(sharers)
    }

    /// The most keys that a tile may see.
    pub fn most_keys(&self) -> u32 {
        if self.window == 0 { self.capacity } else { self.capacity.min(self.window + self.tile_rows) }
    }

    /// Into tiles of so many rows, each in one part.
    pub fn cut(mut self, tile_rows: u32) -> Self {
        let rows = self.tokens.saturating_mul(self.group);
        (self.tile_rows, self.parts) = (tile_rows, 1);
        // With ends each sequence may start a tile, and so may the rows after the last.
        self.blocks = if self.query_list == ENDS {
            rows / tile_rows + self.sequences + 1
        } else {
            rows.div_ceil(tile_rows)
        };
        self
    }

    /// Into parts of about `least_keys` or more. If a tile has several, all tiles have no more than `most_parts`.
    pub fn split(self, most_parts: u32, least_keys: u32) -> Self {
        let parts = (most_parts / self.tiles().max(1)).min(self.most_keys().div_ceil(least_keys));
        Self { parts: parts.max(1), ..self }
    }

    pub fn tiles(&self) -> u32 {
        if self.query_list == ENDS {
            self.key_heads * self.blocks
        } else {
            self.sequences * self.blocks * self.key_heads
        }
    }
}
