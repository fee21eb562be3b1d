//! The JUnit report: one test case for each kernel on each problem.

use std::io;

use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};

use super::record::{Disposition, Record};
use super::shapes::spell;
use super::values::Tag;
use crate::cli::OperationName;

type Xml = Writer<Vec<u8>>;

/// The element that marks a case as other than passed.
fn mark(record: &Record) -> Option<&'static str> {
    match record.disposition {
        Disposition::Passed => None,
        Disposition::Incorrect => Some("failure"),
        Disposition::Failed => Some("error"),
        _ => Some("skipped"),
    }
}

/// XML has no way to write these, not even escaped.
fn legible(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n' || matches!(c, '\u{FFFE}' | '\u{FFFF}'), "\u{FFFD}")
}

pub(super) fn render(operation: OperationName, tags: &[Tag], records: &[&Record]) -> io::Result<Vec<u8>> {
    let count = |wanted| records.iter().filter(|record| mark(record) == Some(wanted)).count().to_string();
    let (tests, [failures, errors, skipped]) =
        (records.len().to_string(), ["failure", "error", "skipped"].map(count));
    let suite = [
        ("name", operation.snake_case()),
        ("tests", &tests),
        ("failures", &failures),
        ("errors", &errors),
        ("skipped", &skipped),
    ];
    let mut xml = Writer::new_with_indent(Vec::new(), ' ', 2);
    xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    xml.create_element("testsuite").with_attributes(suite).write_inner_content(|xml| {
        xml.create_element("properties")
            .write_inner_content(|xml| tags.iter().try_for_each(|tag| property(xml, tag)))?;
        records.iter().try_for_each(|record| case(xml, record))
    })?;
    Ok(xml.into_inner())
}

fn property(xml: &mut Xml, Tag { key, value }: &Tag) -> io::Result<()> {
    let attributes = [("name", &*legible(key)), ("value", &*legible(value))];
    xml.create_element("property").with_attributes(attributes).write_empty().map(drop)
}

fn case(xml: &mut Xml, record: &Record) -> io::Result<()> {
    let (point, disposition) = (&record.point, record.disposition.name());
    let name = format!("{} {} {}", point.number, spell(&point.groups), record.kernel_name());
    let seconds = record.seconds().unwrap_or(0.0).to_string();
    let attributes = [
        ("classname", point.name.snake_case()),
        ("name", name.trim_end()),
        ("status", disposition),
        ("time", &seconds),
    ];
    let element = xml.create_element("testcase").with_attributes(attributes);
    let Some(mark) = mark(record) else { return element.write_empty().map(drop) };
    let remarks = legible(&record.remarks.join("\n"));
    let explain = |xml: &mut Xml| {
        xml.create_element(mark)
            .with_attribute(("message", disposition))
            .write_text_content(BytesText::new(&remarks))
            .map(drop)
    };
    element.write_inner_content(explain).map(drop)
}
