//! Splits a JSON list into its items as it arrives, so that a page is never held whole.

use bytes::{Buf, Bytes};
use serde_json::Value;

use crate::{
    Error,
    json::{append, parse_object},
};

/// Finds where items start and end. Whether they are valid JSON is left to the parser.
#[derive(Default)]
pub(crate) struct Splitter {
    /// The list with a `0` in the place of each item.
    envelope: Vec<u8>,
    /// The start of an item that is not complete.
    item: Vec<u8>,
    depth: usize,
    in_items: bool,
    in_item: bool,
    in_string: bool,
    escaped: bool,
}

impl Splitter {
    /// Consumes `input` up to the end of the next item. `None` means that it needs more.
    pub(crate) fn next(&mut self, input: &mut Bytes) -> Result<Option<Value>, Error> {
        while !input.is_empty() {
            if self.in_item {
                let Some(end) = self.find_item_end(input) else {
                    append(&mut self.item, &std::mem::take(input))?;
                    break;
                };
                let tail = input.split_to(end);
                self.in_item = false;
                if self.item.is_empty() {
                    return parse_object(&tail).map(Some);
                }
                append(&mut self.item, &tail)?;
                return parse_object(&std::mem::take(&mut self.item)).map(Some);
            }
            let byte = input[0];
            if !self.in_string && self.depth == 2 && self.in_items && byte == b'{' {
                self.in_item = true;
                append(&mut self.envelope, b"0")?;
                continue;
            }
            if !self.in_string && self.depth == 1 && matches!(byte, b'[' | b'{') {
                let key = self.envelope.trim_ascii_end().strip_suffix(b":").unwrap_or_default();
                self.in_items = byte == b'[' && key.trim_ascii_end().ends_with(b"\"items\"");
            }
            self.track(byte);
            append(&mut self.envelope, &[byte])?;
            input.advance(1);
        }
        Ok(None)
    }

    /// The list without its items. It fails if the list was cut short.
    pub(crate) fn finish(&self) -> Result<Value, Error> {
        parse_object(&self.envelope)
    }

    fn find_item_end(&mut self, input: &[u8]) -> Option<usize> {
        let mut at = 0;
        while at < input.len() {
            if self.in_string && !self.escaped {
                at += memchr::memchr2(b'"', b'\\', &input[at..])?;
            }
            self.track(input[at]);
            at += 1;
            if self.depth == 2 {
                return Some(at);
            }
        }
        None
    }

    fn track(&mut self, byte: u8) {
        match byte {
            _ if self.escaped => self.escaped = false,
            b'"' => self.in_string = !self.in_string,
            _ if self.in_string => self.escaped = byte == b'\\',
            b'{' | b'[' => self.depth += 1,
            b'}' | b']' => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn split(text: &[u8], size: usize) -> Result<(Vec<Value>, Value), Error> {
        let (mut splitter, mut items) = (Splitter::default(), Vec::new());
        for chunk in text.chunks(size) {
            let mut chunk = Bytes::copy_from_slice(chunk);
            while let Some(item) = splitter.next(&mut chunk)? {
                items.push(item);
            }
        }
        Ok((items, splitter.finish()?))
    }

    fn list() -> Value {
        json!({
            "a": [{"not": "an item"}],
            "items": [{"s": "}]\"\\", "items": [{"x": [[], {}]}]}, {}, {"é": "\\\"{"}],
            "metadata": {"continue": "\"items\":[{", "items": [{}]},
        })
    }

    #[test]
    fn items_come_out_whole_wherever_the_chunks_end() {
        for text in [list().to_string(), format!("{:#}", list())] {
            for size in 1..=text.len() {
                let (items, envelope) = split(text.as_bytes(), size).unwrap();
                assert_eq!(Value::from(items), list()["items"]);
                assert_eq!(envelope["metadata"], list()["metadata"]);
            }
        }
    }

    #[test]
    fn a_list_that_is_cut_short_is_an_error() {
        let text = list().to_string();
        for end in 0..text.len() {
            assert!(split(&text.as_bytes()[..end], 7).is_err(), "{end}");
        }
    }
}
