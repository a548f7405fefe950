//! Reads Kubernetes objects from files as people save them, and writes YAML that reads back exactly.

mod budget;
mod emit;
mod encoding;
mod files;
#[cfg(test)]
pub(crate) mod fuzz;
mod json;
mod objects;
mod scalar;
#[cfg(test)]
mod tests;
mod yaml;

use std::{fmt, path::PathBuf, sync::Arc};

use serde_json::Value;

use self::budget::Budget;
pub use self::emit::to_yaml;

/// An object, and where it was read.
#[derive(Clone)]
#[non_exhaustive]
pub struct Manifest {
    /// The object. Its `apiVersion` and `kind` are strings that are not empty. It may have no name.
    pub object: Value,
    /// Where it begins.
    pub origin: Origin,
}

/// Leaves out the object, which may be a Secret.
impl fmt::Debug for Manifest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {}", self.object["kind"], self.origin)
    }
}

/// A place in the input, written `FILE:LINE`, or `FILE` for a file as a whole.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    file: Arc<str>,
    line: Option<usize>,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.file)?;
        self.line.map_or(Ok(()), |line| write!(f, ":{line}"))
    }
}

/// Why input could not be read. It names the file, the line and the cause, and quotes no value.
#[derive(Debug, thiserror::Error)]
#[error("{origin}: {cause}")]
pub struct ManifestError {
    origin: Origin,
    cause: String,
}

/// Reads every object in `paths`, in order, with each `List` replaced by its items.
///
/// A path is a file, a folder, or `-` for standard input. Of a folder, the files that end in
/// `.yaml`, `.yml` or `.json` are read, in order of name; with `recursive`, its folders too. Hidden
/// entries are passed over. A path that holds no object, as after a failed export, is an error.
///
/// Files are YAML or JSON, in UTF-8 or in UTF-16 with a byte order mark. Scalars mean what they mean
/// to kubectl, so a bare `no` is false and `0644` is 420. Time and memory are bounded whatever the input.
pub fn read_manifests(paths: &[PathBuf], recursive: bool) -> Result<Vec<Manifest>, ManifestError> {
    let mut budget = Budget::default();
    let mut manifests = Vec::new();
    for path in paths {
        let before = manifests.len();
        for file in files::expand(path, recursive)? {
            let bytes = files::read(&file, &mut budget)?;
            manifests.extend(parse(&files::name(&file), &bytes, &mut budget)?);
        }
        if manifests.len() == before {
            return Err(ManifestError::whole(&files::name(path), "there is no object in it"));
        }
    }
    Ok(manifests)
}

#[cfg(test)]
pub(crate) fn read_text(text: &str) -> Vec<Manifest> {
    parse("sample", text.as_bytes(), &mut Budget::default()).unwrap()
}

impl ManifestError {
    fn whole(file: &str, cause: impl fmt::Display) -> Self {
        Self { origin: Origin { file: file.into(), line: None }, cause: cause.to_string() }
    }
}

/// A fault in a text whose file is not known here.
#[derive(Debug)]
struct Flaw {
    line: usize,
    cause: String,
}

impl Flaw {
    fn new(line: usize, cause: impl Into<String>) -> Self {
        Self { line, cause: cause.into() }
    }

    /// A flaw right after the text `before`.
    fn after(before: &[u8], cause: impl Into<String>) -> Self {
        Self::new(1 + count_lines(before), cause)
    }
}

fn count_lines(text: &[u8]) -> usize {
    text.iter().filter(|byte| **byte == b'\n').count()
}

/// One YAML document, or one JSON value.
struct Document {
    value: Value,
    line: usize,
    /// Where each of its `items` begins, if that is known.
    item_lines: Vec<usize>,
}

fn parse(file: &str, bytes: &[u8], budget: &mut Budget) -> Result<Vec<Manifest>, ManifestError> {
    let file: Arc<str> = file.into();
    let at = |line| Origin { file: Arc::clone(&file), line: Some(line) };
    let objects = encoding::decode(bytes)
        .and_then(|text| documents(&text, budget))
        .and_then(objects::collect)
        .map_err(|flaw| ManifestError { origin: at(flaw.line), cause: flaw.cause })?;
    Ok(objects.into_iter().map(|(object, line)| Manifest { object, origin: at(line) }).collect())
}

/// What begins with a brace is JSON if it can be, and else YAML in flow style.
fn documents(text: &str, budget: &mut Budget) -> Result<Vec<Document>, Flaw> {
    let Some(inside) = text.trim_start().strip_prefix('{') else {
        return yaml::documents(text, budget);
    };
    let untouched = budget.clone();
    json::documents(text, budget).or_else(|json_flaw| {
        *budget = untouched;
        let meant_as_json = inside.trim_start().starts_with('"') && !text.contains("\n---");
        yaml::documents(text, budget).map_err(|flaw| if meant_as_json { json_flaw } else { flaw })
    })
}
