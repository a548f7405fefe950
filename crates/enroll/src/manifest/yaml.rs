//! Builds values from the YAML parser's events, paying for each as it comes.

use std::{collections::HashMap, mem};

use granit_parser::{ErrorKind, Event, Parser, ScalarStyle, ScanError, Tag};
use serde_json::{Map, Value};

use super::{
    Budget, Document, Flaw,
    budget::{DEEPEST, MAPPING, NODE, too_deep},
    scalar::{self, Meaning},
};

pub(super) fn documents(text: &str, budget: &mut Budget) -> Result<Vec<Document>, Flaw> {
    check_characters(text)?;
    // In YAML 1.1 this is a line break.
    let text = text.replace('\u{85}', "\n");
    let mut builder = Builder {
        budget,
        open: Vec::new(),
        anchors: HashMap::new(),
        item_lines: Vec::new(),
        documents: Vec::new(),
    };
    let options = granit_parser::options! { emit_comments: false };
    for next in Parser::new_from_str_with_options(&text, options) {
        let (event, span) = next.map_err(|error| syntax_flaw(&text, &error))?;
        let line = span.start.line();
        builder
            .take(event, line)
            .map_err(|cause| Flaw::new(line, mistake(&text, line).map_or(cause, Into::into)))?;
    }
    Ok(builder.documents)
}

/// The cause of an error on `line`, if it is a common one that the parser would describe badly.
fn mistake(text: &str, line: usize) -> Option<&'static str> {
    let mut before = text.lines().take(line);
    let own = before.clone().last()?;
    Some(if own.contains("{{") {
        "this looks like a template; render it first, as with helm template"
    } else if own.starts_with("```") {
        "this is a Markdown code fence; remove it"
    } else if before
        .clone()
        .any(|line| line.contains(":\u{a0}") || line.trim_start_matches(' ').starts_with('\u{a0}'))
    {
        "here or above, a no-break space stands where YAML needs a plain one; replace it"
    } else if before.any(|line| line.starts_with("//") || line.starts_with("/*")) {
        "here or above is a comment that neither JSON nor YAML has; remove it"
    } else {
        return None;
    })
}

fn check_characters(text: &str) -> Result<(), Flaw> {
    for (at, c) in text.char_indices() {
        let cause = match c {
            ' '..='~' | '\t' | '\n' | '\r' | '\u{85}' => continue,
            '\0'..='\u{9f}' | '\u{fffe}' | '\u{ffff}' => {
                "YAML allows no control character; write it as \\uXXXX in double quotes"
            }
            // YAML 1.1 drops the spaces around these, and YAML 1.2 keeps them.
            '\u{2028}' | '\u{2029}'
                if text[..at].ends_with(char::is_whitespace)
                    || text[at + c.len_utf8()..].starts_with(char::is_whitespace) =>
            {
                "a Unicode line separator next to a space is ambiguous in YAML; write it as \\uXXXX \
                 in double quotes, or use JSON"
            }
            _ => continue,
        };
        return Err(Flaw::after(&text.as_bytes()[..at], cause));
    }
    Ok(())
}

fn syntax_flaw(text: &str, error: &ScanError) -> Flaw {
    let line = error.marker().line();
    if let Some(cause) = mistake(text, line) {
        return Flaw::new(line, cause);
    }
    let cause = match error.kind() {
        // The parser's own message quotes the character, which may begin a password.
        ErrorKind::UnexpectedCharacter { .. } => {
            "invalid YAML: a value cannot begin with this character; put it in quotes".into()
        }
        _ => format!("invalid YAML: {}", error.info()),
    };
    Flaw::new(line, cause)
}

#[derive(Clone)]
enum Content {
    Scalar(Meaning, String),
    /// A plain `<<`, which as a key merges other mappings into its own.
    Merge,
    Collection(Value),
}

impl Content {
    fn into_value(self) -> Result<Value, &'static str> {
        match self {
            Self::Scalar(meaning, text) => scalar::as_value(meaning, text),
            Self::Merge => Ok("<<".into()),
            Self::Collection(value) => Ok(value),
        }
    }
}

/// What is known of a node besides its content.
#[derive(Clone, Copy)]
struct Extent {
    line: usize,
    cost: usize,
    depth: usize,
}

enum Key {
    Named(String),
    Merge,
}

/// A collection whose end has not come yet.
struct Open {
    value: Value,
    anchor: usize,
    extent: Extent,
    /// In a mapping, the key whose value comes next.
    key: Option<Key>,
    has_kind: bool,
}

struct Builder<'a> {
    budget: &'a mut Budget,
    open: Vec<Open>,
    anchors: HashMap<usize, (Content, Extent)>,
    item_lines: Vec<usize>,
    documents: Vec<Document>,
}

impl Builder<'_> {
    fn take(&mut self, event: Event<'_>, line: usize) -> Result<(), String> {
        match event {
            Event::Scalar(text, style, anchor, tag) => {
                let cost = NODE + text.len();
                self.budget.spend(cost)?;
                let content = read_scalar(text.into_owned(), style, tag.as_deref())?;
                self.finish(content, Extent { line, cost, depth: 0 }, anchor)
            }
            Event::SequenceStart(_, anchor, _) => {
                self.start(Value::Array(Vec::new()), anchor, line)
            }
            Event::MappingStart(_, anchor, _) => self.start(Map::new().into(), anchor, line),
            Event::SequenceEnd | Event::MappingEnd => {
                let Some(Open { value, extent, anchor, .. }) = self.open.pop() else {
                    return Ok(());
                };
                self.finish(Content::Collection(value), extent, anchor)
            }
            Event::Alias(anchor) => {
                let (content, extent) =
                    self.anchors.get(&anchor).ok_or("an alias is inside its own anchor")?;
                self.budget.spend_on_alias(extent.cost)?;
                self.finish(content.clone(), Extent { line, ..*extent }, 0)
            }
            _ => Ok(()),
        }
    }

    fn start(&mut self, value: Value, anchor: usize, line: usize) -> Result<(), String> {
        if self.open.len() >= DEEPEST {
            return Err(too_deep());
        }
        let cost = if value.is_object() { MAPPING } else { 2 * NODE };
        self.budget.spend(cost)?;
        let extent = Extent { line, cost, depth: 1 };
        self.open.push(Open { value, anchor, extent, key: None, has_kind: false });
        Ok(())
    }

    /// Gives a complete node to what holds it. The anchor 0 is none.
    fn finish(&mut self, content: Content, extent: Extent, anchor: usize) -> Result<(), String> {
        if self.open.len() + extent.depth > DEEPEST {
            return Err(too_deep());
        }
        if anchor != 0 {
            self.budget.spend_on_alias(NODE + extent.cost)?;
            self.anchors.insert(anchor, (content.clone(), extent));
        }
        if let [Open { key: Some(Key::Named(key)), .. }, _] = self.open.as_slice()
            && key == "items"
        {
            self.item_lines.push(extent.line);
        }
        let is_top = self.open.len() == 1;
        let Some(parent) = self.open.last_mut() else {
            let (value, item_lines) = (content.into_value()?, mem::take(&mut self.item_lines));
            self.documents.push(Document { value, line: extent.line, item_lines });
            self.anchors = HashMap::new();
            return Ok(());
        };
        parent.extent.cost += extent.cost;
        parent.extent.depth = parent.extent.depth.max(extent.depth + 1);
        parent.add(content, is_top)
    }
}

impl Open {
    fn add(&mut self, content: Content, is_top: bool) -> Result<(), String> {
        match (&mut self.value, self.key.take(), content) {
            (Value::Array(items), _, content) => items.push(content.into_value()?),
            (Value::Object(fields), Some(Key::Named(key)), content) => {
                fields.insert(key, content.into_value()?);
            }
            (Value::Object(fields), Some(Key::Merge), content) => {
                merge(fields, content.into_value()?)?
            }
            (_, _, Content::Merge) => self.key = Some(Key::Merge),
            (_, _, Content::Collection(_)) => return Err("a key must be text".into()),
            (_, _, Content::Scalar(meaning, text)) => {
                let key = scalar::as_key(meaning, text)?;
                // The last of a repeated key wins, as with kubectl. Here that would lose a whole object.
                if is_top && key == "kind" && mem::replace(&mut self.has_kind, true) {
                    return Err("a second kind in one document; put --- between objects".into());
                }
                self.key = Some(Key::Named(key));
            }
        }
        Ok(())
    }
}

/// As with kubectl, a merge replaces the keys that stand before it, and the first of several wins.
fn merge(fields: &mut Map<String, Value>, merged: Value) -> Result<(), &'static str> {
    let mappings = match merged {
        Value::Array(items) => items,
        other => vec![other],
    };
    for mapping in mappings.into_iter().rev() {
        let Value::Object(mapping) = mapping else {
            return Err("the merge key << needs a mapping, or a list of mappings");
        };
        fields.extend(mapping);
    }
    Ok(())
}

fn read_scalar(text: String, style: ScalarStyle, tag: Option<&Tag>) -> Result<Content, String> {
    let is_plain = style == ScalarStyle::Plain;
    match tag.map(|tag| tag.suffix_in_namespace("tag:yaml.org,2002:")) {
        None if is_plain && text == "<<" => Ok(Content::Merge),
        None if is_plain => Ok(Content::Scalar(scalar::plain(&text), text)),
        Some(Some(tag)) if tag == "merge" && text == "<<" => Ok(Content::Merge),
        Some(Some(tag)) => {
            scalar::tagged(&tag, text).map(|(meaning, text)| Content::Scalar(meaning, text))
        }
        None | Some(None) => Ok(Content::Scalar(Meaning::Text, text)),
    }
}
