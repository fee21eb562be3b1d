//! Text files as people save them.

use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::error::{Result, ensure, error};

/// No list that a person wrote is longer, and an endless file must not fill the memory.
const MAX_BYTES: u64 = 64 << 20;

/// A file in UTF-8 or UTF-16, without its byte-order marks, and with `\n` for every line ending.
///
/// Bytes that are neither become U+FFFD, which does no harm in a comment.
pub fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|cause| error!(InvalidArgument, "cannot read {}: {cause}", path.display()))?;
    let mebibytes = MAX_BYTES >> 20;
    ensure!(bytes.len() as u64 <= MAX_BYTES, InvalidArgument, "{} is over {mebibytes} MiB", path.display());
    Ok(decode(&bytes))
}

/// Parses each line that holds more than spaces and a `#` comment. An error names the file and line.
pub fn read_lines<T, E: Display>(path: &Path, parse: impl FnMut(&str) -> Result<T, E>) -> Result<Vec<T>> {
    parse_lines(&read_text(path)?, parse).map_err(|error| error.within(path.display()))
}

fn parse_lines<T, E: Display>(text: &str, mut parse: impl FnMut(&str) -> Result<T, E>) -> Result<Vec<T>> {
    let contents = text.lines().map(|line| line.split('#').next().unwrap_or_default().trim());
    let numbered = contents.zip(1..).filter(|(content, _)| !content.is_empty());
    let parsed = numbered.map(|(content, number): (_, usize)| {
        let is_text = !content.chars().any(|c| c == '\u{FFFD}' || c.is_control() && c != '\t');
        ensure!(is_text, InvalidArgument, "line {number}: this is not text in UTF-8 or UTF-16");
        parse(content).map_err(|cause| error!(InvalidArgument, "line {number}: {cause}"))
    });
    parsed.collect()
}

fn decode(bytes: &[u8]) -> String {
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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn numbers(bytes: &[u8]) -> Result<Vec<u32>> {
        parse_lines(&decode(bytes), str::parse)
    }

    #[test]
    fn errors_count_every_line() {
        let message = |bytes| numbers(bytes).unwrap_err().to_string();
        assert!(message(b"# sizes\r\n\r\n1\r\nx\r\n").starts_with("line 4: "));
        assert_eq!(message(b"1 # caf\xE9\n\xE9"), "line 2: this is not text in UTF-8 or UTF-16");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn every_way_of_saving_reads_alike(
            values: Vec<u32>,
            mark in "\u{FEFF}?",
            after in "[ \t\u{A0}]{0,2}(#[a-zé ]{0,4})?(\n|\r\n|\r){1,2}",
        ) {
            let text = values.iter().fold(mark, |text, value| format!("{text}{value}{after}"));
            let little = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
            let big = text.encode_utf16().flat_map(u16::to_be_bytes).collect();
            for bytes in [little, big, text.into_bytes()] {
                prop_assert_eq!(&numbers(&bytes).unwrap(), &values);
            }
        }

        #[test]
        fn any_bytes_are_read_or_refused_by_line(bytes: Vec<u8>) {
            prop_assert!(numbers(&bytes).err().is_none_or(|error| error.to_string().starts_with("line ")));
        }
    }
}
