//! What the command's own tests cannot reach: the parsers, and devices that misbehave or keep a log.

mod parsers;
mod runs;
mod spy;
