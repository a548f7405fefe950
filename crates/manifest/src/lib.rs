//! Reads Kubernetes objects from files as people save them, and writes YAML that reads back exactly.

mod budget;
mod data;
mod editing;
mod emit;
mod files;
#[cfg(test)]
mod fuzz;
mod json;
mod objects;
mod scalar;
mod syntax;
#[cfg(test)]
mod tests;
mod well_formed;
mod yaml;

use std::{fmt, path::PathBuf, sync::Arc};

use serde_json::Value;

use self::budget::Budget;
pub use self::{
    data::{decode_base64, normalize_data, string_map},
    editing::EditableFile,
    emit::{reorders_text, to_yaml},
    objects::{kind_of, version_of},
    well_formed::FileFormat,
};

/// An object, and where it was read. `Debug` leaves out the object, which may be a Secret.
#[derive(Clone, derive_more::Debug)]
#[debug("{} at {origin}", object["kind"])]
pub struct Manifest {
    /// The object. Its `apiVersion` and `kind` are strings that are not empty. It may have no name.
    pub object: Value,
    /// Where it begins.
    pub origin: Origin,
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

/// Reads every object in `bytes`, as [`read_manifests`] does. Messages call the input `name`.
/// The parsed values may take `memory` bytes, and what they took is taken off it.
pub fn parse_manifests_within(
    name: &str,
    bytes: &[u8],
    memory: &mut usize,
) -> Result<Vec<Manifest>, ManifestError> {
    let mut budget = Budget { memory: *memory, ..Budget::default() };
    let manifests = parse(name, bytes, &mut budget)?;
    *memory = budget.memory;
    Ok(manifests)
}

impl ManifestError {
    fn whole(file: &str, cause: impl fmt::Display) -> Self {
        Self { origin: Origin { file: file.into(), line: None }, cause: cause.to_string() }
    }
}

/// An error on one line of a file.
#[derive(Clone, Debug)]
struct LineError {
    line: usize,
    cause: String,
}

impl LineError {
    fn new(line: usize, cause: impl Into<String>) -> Self {
        Self { line, cause: cause.into() }
    }

    /// An error right after the text `before`.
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
    let located = |error: LineError| ManifestError { origin: at(error.line), cause: error.cause };
    let documents = decode(bytes).and_then(|text| documents(&text, budget)).map_err(located)?;
    let mut objects = Vec::new();
    for document in documents.into_iter().filter(|document| !document.value.is_null()) {
        objects::add(document, &mut objects).map_err(located)?;
    }
    Ok(objects.into_iter().map(|(object, line)| Manifest { object, origin: at(line) }).collect())
}

/// Invalid bytes are refused, because replacing them would silently change a value.
fn decode(bytes: &[u8]) -> Result<String, LineError> {
    let (text, encoding, is_invalid) = encoding_rs::UTF_8.decode(bytes);
    if is_invalid {
        let before = text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default();
        let cause = format!("this is not {}; save the file as UTF-8", encoding.name());
        return Err(LineError::after(before.as_bytes(), cause));
    }
    // Files that were joined with `cat` each keep their byte order mark.
    Ok(text.replace("\n\u{feff}", "\n"))
}

/// What begins with a brace is JSON if it can be, and else YAML in flow style.
fn documents(text: &str, budget: &mut Budget) -> Result<Vec<Document>, LineError> {
    let Some(inside) = text.trim_start().strip_prefix('{') else {
        return yaml::documents(text, budget);
    };
    let untouched = budget.clone();
    json::documents(text, budget).or_else(|json_error| {
        *budget = untouched;
        let meant_as_json = inside.trim_start().starts_with('"') && !text.contains("\n---");
        yaml::documents(text, budget)
            .map_err(|error| if meant_as_json { json_error } else { error })
    })
}
