//! What to compute, with no data: products, tasks, and the roles that their operands play.

mod product;
mod role;
pub mod task;
mod weights;

pub use product::*;
pub use role::Role;
pub(crate) use role::{EXTRAS, Place};
pub use task::Task;
pub use task::rope::Pairing;
pub use task::route::Routing;
pub(crate) use weights::Meaning;
pub use weights::{Codes, Section, WeightFormat, WeightLayout, Zeros};
