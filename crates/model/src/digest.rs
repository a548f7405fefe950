//! Content digests.

use derive_more::{Debug, Display};
use ring::digest::{self, Context, SHA256};
use serde_json::Value;

/// The first 128 bits of the SHA-256 of some content, written as 32 hex digits.
///
/// Copies store it, so how it is computed is a stored format. The digest of a Secret must not be
/// shown to anyone who cannot read that Secret, so `{:?}` hides it from logs.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[debug("Digest(..)")]
#[display("{:032x}", u128::from_be_bytes(self.0))]
pub struct Digest([u8; 16]);

impl Digest {
    /// The digest of raw bytes.
    pub fn of_bytes(bytes: &[u8]) -> Self {
        Self::truncate(digest::digest(&SHA256, bytes))
    }

    /// The digest of a JSON value. The order of an object's keys does not count.
    pub fn of(value: &Value) -> Self {
        let mut context = Context::new(&SHA256);
        feed(&mut context, value);
        Self::truncate(context.finish())
    }

    /// Reads what [`Display`](std::fmt::Display) wrote.
    pub fn parse(text: &str) -> Option<Self> {
        let number = u128::from_str_radix(text, 16).ok().filter(|_| text.len() == 32)?;
        Some(Self(number.to_be_bytes()))
    }

    fn truncate(full: digest::Digest) -> Self {
        Self(std::array::from_fn(|at| full.as_ref()[at]))
    }
}

/// Every value is tagged with its type and length, so two values never feed the same bytes.
fn feed(context: &mut Context, value: &Value) {
    match value {
        Value::String(text) => feed_text(context, b's', text),
        Value::Array(items) => {
            feed_header(context, b'a', items.len());
            items.iter().for_each(|item| feed(context, item));
        }
        Value::Object(fields) => {
            feed_header(context, b'o', fields.len());
            // Sorted here, because a cargo feature of serde_json changes the order of its maps.
            let mut fields: Vec<_> = fields.iter().collect();
            fields.sort_unstable_by_key(|(name, _)| *name);
            for (name, value) in fields {
                feed_text(context, b's', name);
                feed(context, value);
            }
        }
        scalar => feed_text(context, b'v', &scalar.to_string()),
    }
}

fn feed_text(context: &mut Context, tag: u8, text: &str) {
    feed_header(context, tag, text.len());
    context.update(text.as_bytes());
}

fn feed_header(context: &mut Context, tag: u8, length: usize) {
    context.update(&[tag]);
    context.update(&(length as u64).to_be_bytes());
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn is_the_start_of_sha256() {
        let digest = Digest::of_bytes(b"abc");
        assert_eq!(digest.to_string(), "ba7816bf8f01cfea414140de5dae2223");
        assert_eq!(Digest::parse(&digest.to_string()), Some(digest));
        assert_eq!(Digest::parse("ba78"), None);
    }

    #[test]
    fn tells_apart_values_that_print_alike() {
        assert_ne!(Digest::of(&json!({"a": "bc"})), Digest::of(&json!({"ab": "c"})));
        assert_ne!(Digest::of(&json!("1")), Digest::of(&json!(1)));
        assert_ne!(Digest::of(&json!([[], []])), Digest::of(&json!([[[]]])));
    }
}
