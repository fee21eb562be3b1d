//! Unrolling loops in WGSL, which has no way to ask for it.

/// Writes out each `for (var i = 0u; i < NAME; i++) {` whose bound is named in `counts`.
///
/// Such a loop ends at the first `}` with its indentation, and holds no `break` or `continue`.
pub(crate) fn unrolled(text: &str, counts: &[(&str, u32)]) -> String {
    let (mut lines, mut result) = (text.lines(), String::new());
    while let Some(line) = lines.next() {
        let Some((indentation, counter, count)) = counted_loop(line, counts) else {
            result.extend([line, "\n"]);
            continue;
        };
        let end = format!("{indentation}}}");
        let body: Vec<_> = lines.by_ref().take_while(|&line| line != end).collect();
        let body = unrolled(&body.join("\n"), counts);
        result.extend(
            (0..count).map(|turn| format!("{indentation}{{ const {counter} = {turn}u;\n{body}{end}\n")),
        );
    }
    result
}

fn counted_loop<'a>(line: &'a str, counts: &[(&str, u32)]) -> Option<(&'a str, &'a str, u32)> {
    let (indentation, header) = line.split_once("for (var ")?;
    let (counter, rest) = header.split_once(" = 0u; ")?;
    let (_, count) =
        counts.iter().find(|(name, _)| rest == format!("{counter} < {name}; {counter}++) {{"))?;
    Some((indentation, counter, *count))
}
