//! From a bundle to its objects, in bounded time and memory.

use std::{borrow::Cow, io::Read};

use confed_manifest::{Manifest, decode_base64, parse_manifests_within};
use confed_model::json;
use flate2::read::MultiGzDecoder;
use ring::digest::{Context, SHA256};
use serde_json::Value;

/// A key with this ending holds gzip.
pub(crate) const GZIP: &str = ".gz";

/// Parsed values take about ten times the memory of their text, and dense ones more.
const MEMORY_PER_BYTE: usize = 16;
/// Values are parsed one at a time, and none may take more memory than this.
const LARGEST_VALUE: usize = 256 << 20;

/// What the bundles of one Propagation may still unpack to.
#[derive(Clone, Debug)]
pub struct Budget {
    limit: usize,
    text: usize,
    memory: usize,
}

impl Budget {
    /// A budget for `limit` bytes of manifests, once they are decompressed.
    pub fn new(limit: usize) -> Self {
        Self { limit, text: limit, memory: limit.saturating_mul(MEMORY_PER_BYTE) }
    }
}

/// Why a bundle cannot be read. The text starts with the key, and quotes no value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ReadError {
    /// A value is not manifests.
    Invalid(String),
    /// It passes the [`Budget`].
    TooLarge(String),
}

/// The values of a ConfigMap or Secret, in order of key. `None` is one that is not base64.
fn values(bundle: &Value) -> impl Iterator<Item = (&str, Option<Cow<'_, [u8]>>)> {
    let encoded = if bundle["kind"] == "Secret" { "data" } else { "binaryData" };
    let mut entries: Vec<_> = json::data(bundle).collect();
    entries.sort_unstable_by_key(|(_, key, _)| *key);
    entries.into_iter().map(move |(section, key, text)| match section == encoded {
        true => (key, decode_base64(text).map(Cow::Owned)),
        false => (key, Some(Cow::Borrowed(text.as_bytes()))),
    })
}

/// What `unpack.digest` pins: the SHA-256 of the bundle's keys and values. It is a stored format.
pub fn digest(bundle: &Value) -> String {
    let mut context = Context::new(&SHA256);
    for (key, value) in values(bundle) {
        for field in [key.as_bytes(), &value.unwrap_or_default()[..]] {
            context.update(&(field.len() as u64).to_be_bytes());
            context.update(field);
        }
    }
    format!("sha256:{}", hex::encode(context.finish()))
}

/// Gives each object in `bundle` to `each`, which may refuse it. Its origin is `KEY:LINE`.
pub fn read(
    bundle: &Value,
    budget: &mut Budget,
    mut each: impl FnMut(Manifest) -> Result<(), ReadError>,
) -> Result<(), ReadError> {
    for (key, value) in values(bundle) {
        let invalid = |cause: &str| ReadError::Invalid(format!("{key}: {cause}"));
        let mut text = value.ok_or_else(|| invalid("it is not base64"))?;
        if key.ends_with(GZIP) {
            let mut inflated = Vec::new();
            let mut decoder = MultiGzDecoder::new(&text[..]).take(budget.text as u64 + 1);
            decoder.read_to_end(&mut inflated).map_err(|_| {
                invalid("its name ends in .gz, but it is not gzip, or is cut short")
            })?;
            text = inflated.into();
        } else if text.starts_with(&[0x1f, 0x8b]) {
            return Err(invalid("it is gzip, so its name must end in .gz"));
        }
        budget.text = budget.text.checked_sub(text.len()).ok_or_else(|| {
            let limit = budget.limit >> 20;
            ReadError::TooLarge(format!("{key}: the bundles unpack to more than {limit} MiB"))
        })?;
        let allowed = budget.memory.min(LARGEST_VALUE);
        let mut left = allowed;
        let manifests = parse_manifests_within(key, &text, &mut left)
            .map_err(|error| ReadError::Invalid(error.to_string()))?;
        budget.memory -= allowed - left;
        manifests.into_iter().try_for_each(&mut each)?;
    }
    Ok(())
}
