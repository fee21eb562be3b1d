//! Text files as people save them.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// No list that a person wrote is longer, and an endless file must not fill the memory.
const MAX_BYTES: u64 = 64 << 20;

/// A file in UTF-8 or UTF-16, without its byte-order marks, and with `\n` for every line ending.
///
/// Bytes that are neither become U+FFFD, which does no harm in a comment.
pub(crate) fn read(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(io::Error::other(format!("it is over {} MiB", MAX_BYTES >> 20)));
    }
    Ok(decode(&bytes))
}

pub(crate) fn decode(bytes: &[u8]) -> String {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        let (pairs, rest) = bytes.as_chunks();
        let cut_short = rest.iter().map(|_| 0xFFFD);
        String::from_utf16_lossy(&Vec::from_iter(pairs.iter().copied().map(unit).chain(cut_short)))
    };
    // Without a mark, UTF-16 shows by the zero half of its first character.
    let text = match bytes {
        [0xFF, 0xFE, ..] | [1..=0x7F, 0, ..] => utf16(u16::from_le_bytes),
        [0xFE, 0xFF, ..] | [0, 1..=0x7F, ..] => utf16(u16::from_be_bytes),
        _ => String::from_utf8_lossy(bytes).into_owned(),
    };
    // Joined files hold marks in the middle, pasted text zero-width spaces, and DOS files a last Ctrl-Z.
    text.trim_end_matches('\x1A')
        .replace(['\u{FEFF}', '\u{200B}'], "")
        .replace("\r\n", "\n")
        .replace('\r', "\n")
}
