//! GGUF's values. Nothing is allocated for a count until the file is known to hold that much.

use crate::base::{Result, ensure, error};

/// No real file nests lists at all, and each level takes stack.
const MAX_DEPTH: usize = 8;
const TEXT: u32 = 8;
const LIST: u32 = 9;

/// A value of a [model's metadata](crate::quant::Model::metadata).
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Metadata {
    /// An integer of any stored width and sign.
    Integer(i128),
    /// An f32 or an f64.
    Float(f64),
    /// True or false.
    Bool(bool),
    /// A string. Bytes that are not UTF-8 become U+FFFD.
    Text(String),
    /// An array, such as a tokenizer's tokens.
    List(Vec<Metadata>),
}

/// What is left of a file.
pub(super) struct Reader<'a>(pub &'a [u8]);

/// The size of a number or a bool.
fn size_of_kind(kind: u32) -> Result<u64> {
    match kind {
        0 | 1 | 7 => Ok(1),
        2 | 3 => Ok(2),
        4..=6 => Ok(4),
        10..=12 => Ok(8),
        _ => Err(error!(InvalidArgument, "its GGUF header is damaged: no value has type {kind}")),
    }
}

impl<'a> Reader<'a> {
    pub fn take(&mut self, length: u64) -> Result<&'a [u8]> {
        let (taken, rest) = self.0.split_at(self.bounded(length, 1)?);
        self.0 = rest;
        Ok(taken)
    }

    /// Checks that the rest could hold `count` items of at least `least_bytes`.
    pub fn bounded(&self, count: u64, least_bytes: u64) -> Result<usize> {
        let (needed, left) = (count.saturating_mul(least_bytes), self.0.len() as u64);
        ensure!(
            needed <= left,
            InvalidArgument,
            "it is truncated or damaged inside its GGUF header, which needs {needed} more bytes where {left} are left"
        );
        Ok(count as usize)
    }

    fn unsigned(&mut self, bytes: u64) -> Result<u64> {
        Ok(self.take(bytes)?.iter().rfold(0, |high, &byte| high << 8 | u64::from(byte)))
    }

    pub fn u32(&mut self) -> Result<u32> {
        self.unsigned(4).map(|value| value as u32)
    }

    pub fn u64(&mut self) -> Result<u64> {
        self.unsigned(8)
    }

    pub fn text(&mut self) -> Result<String> {
        let length = self.u64()?;
        Ok(String::from_utf8_lossy(self.take(length)?).into())
    }

    /// Checks a value and passes it, since a vocabulary is long and seldom wanted.
    pub fn skip(&mut self, kind: u32, depth: usize) -> Result<()> {
        ensure!(depth < MAX_DEPTH, InvalidArgument, "its GGUF header is damaged: lists nest {depth} deep");
        let length = match kind {
            TEXT => self.u64()?,
            LIST => match (self.u32()?, self.u64()?) {
                (inner @ (TEXT | LIST), count) => {
                    return (0..self.bounded(count, 8)?).try_for_each(|_| self.skip(inner, depth + 1));
                }
                (inner, count) => count.saturating_mul(size_of_kind(inner)?),
            },
            _ => size_of_kind(kind)?,
        };
        self.take(length).map(drop)
    }

    /// Reads a value that [`Self::skip`] has accepted.
    pub fn value(&mut self, kind: u32) -> Result<Metadata> {
        if kind == TEXT {
            return self.text().map(Metadata::Text);
        }
        if kind == LIST {
            let (inner, count, mut items) = (self.u32()?, self.u64()?, Vec::new());
            let room = items.try_reserve_exact(self.bounded(count, 1)?);
            room.map_err(|_| error!(OutOfMemory, "the host cannot allocate a list of {count} values"))?;
            (0..count).try_for_each(|_| self.value(inner).map(|item| items.push(item)))?;
            return Ok(Metadata::List(items));
        }
        let size = size_of_kind(kind)?;
        let (bits, unused) = (self.unsigned(size)?, 64 - 8 * size);
        Ok(match kind {
            6 => Metadata::Float(f32::from_bits(bits as u32).into()),
            12 => Metadata::Float(f64::from_bits(bits)),
            7 => Metadata::Bool(bits != 0),
            1 | 3 | 5 | 11 => Metadata::Integer(((bits << unused) as i64 >> unused).into()),
            _ => Metadata::Integer(bits.into()),
        })
    }
}
