//! Writes YAML that kubectl, and any other reader of YAML 1.1 or 1.2, reads back exactly.

use serde_json::{Map, Value};

use super::scalar::{self, Meaning};

/// A longer key needs the `? ` form. Readers allow 1024 characters.
const LONGEST_SIMPLE_KEY: usize = 1000;

/// The keys that a reader looks for first.
const LEADING: [&str; 7] =
    ["apiVersion", "kind", "name", "namespace", "metadata", "sources", "placement"];

/// `value` as one YAML document that ends in a line feed.
///
/// Every string reads back exactly. The text has no character that a terminal would obey.
pub fn to_yaml(value: &Value) -> String {
    let mut text = String::new();
    match value {
        Value::String(string) => text = quoted(string) + "\n",
        _ => write_node(&mut text, value, 0),
    }
    text
}

/// Writes `value` where the text ends. Its further lines are indented by `indent`.
fn write_node(out: &mut String, value: &Value, indent: usize) {
    match value {
        Value::Object(fields) if !fields.is_empty() => write_mapping(out, fields, indent),
        Value::Array(items) if !items.is_empty() => {
            for item in items {
                pad(out, indent);
                out.push_str("- ");
                write_node(out, item, indent + 2);
            }
        }
        Value::String(text) if suits_a_block(text) => write_block(out, text, indent),
        Value::String(text) => *out += &(inline(text) + "\n"),
        _ => *out += &format!("{value}\n"),
    }
}

fn write_mapping(out: &mut String, fields: &Map<String, Value>, indent: usize) {
    let mut fields: Vec<_> = fields.iter().collect();
    fields.sort_by_key(|(key, _)| {
        (LEADING.iter().position(|it| it == key).unwrap_or(usize::MAX), *key)
    });
    for (key, value) in fields {
        pad(out, indent);
        let key = inline(key);
        if key.len() > LONGEST_SIMPLE_KEY {
            *out += &format!("? {key}\n");
            pad(out, indent);
        } else {
            *out += &key;
        }
        let (separator, inner) = match value {
            Value::Object(fields) if !fields.is_empty() => (":\n", indent + 2),
            Value::Array(items) if !items.is_empty() => (":\n", indent),
            _ => (": ", indent + 2),
        };
        out.push_str(separator);
        write_node(out, value, inner);
    }
}

/// Indents, unless the line has begun with a dash.
fn pad(out: &mut String, indent: usize) {
    if out.ends_with('\n') {
        out.extend(std::iter::repeat_n(' ', indent));
    }
}

/// Lines that an editor cannot harm by trimming them, and whose indentation needs no indicator.
fn suits_a_block(text: &str) -> bool {
    text.contains('\n')
        && !text.starts_with([' ', '\t', '\n'])
        && !text.ends_with("\n\n")
        && text.split('\n').all(|line| !line.ends_with([' ', '\t']))
        && text.chars().all(|c| matches!(c, '\n' | '\t') || is_printable(c))
}

fn write_block(out: &mut String, text: &str, indent: usize) {
    out.push_str(if text.ends_with('\n') { "|\n" } else { "|-\n" });
    for line in text.lines() {
        pad(out, if line.is_empty() { 0 } else { indent });
        *out += &format!("{line}\n");
    }
}

fn inline(text: &str) -> String {
    // What begins with a digit may be a date or a number in base 60 to some reader.
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
        && !text.ends_with([' ', ':'])
        && !text.contains(": ")
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:=+~@ ".contains(c))
        && scalar::plain(&text.to_ascii_lowercase()) == Meaning::Text;
    if is_plain { text.to_owned() } else { quoted(text) }
}

fn quoted(text: &str) -> String {
    let mut out = String::from('"');
    for c in text.chars() {
        match c {
            '"' | '\\' | '\n' | '\r' | '\t' => out.extend(c.escape_default()),
            _ if is_printable(c) => out.push(c),
            _ => out += &format!("\\u{:04X}", u32::from(c)),
        }
    }
    out + "\""
}

/// All that is not printable is in the basic plane, so four hexadecimal digits spell it.
fn is_printable(c: char) -> bool {
    !c.is_control()
        && !matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}' | '\u{fffd}'..='\u{ffff}')
}
