//! Quantised weights: what their codes stand for, how they are scaled, and how they lie on a device.

mod codes;
mod format;
mod layout;

pub use codes::Codes;
pub(crate) use codes::Meaning;
pub use format::{WeightFormat, Zeros};
pub use layout::{Section, WeightLayout};
