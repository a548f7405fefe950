//! Renders a copy for one member: substitution, then overrides, then the checks that no override may get past.

use std::fmt::Display;

use confed_api::{FilePatch, ImageRewrite, Override, PatchOperation, PatchVerb, Problem, Reason};
use confed_manifest::EditableFile;
use confed_model::{Kind, ObjectKey, marks};
use serde_json::{Value, json};

use super::{
    Body, LARGEST,
    body::too_large,
    images::{Rewrite, rewrite_images},
    object_field, set_identity,
    substitute::Substitution,
    unset,
};
use crate::{
    Item,
    kinds::{config, platform::never_copied},
};

/// How deep a patch may nest a value. JSON readers give up at 128.
const DEEPEST: usize = 100;
/// One operation can move megabytes, and all Propagations share the time that it takes.
const MOST_OPERATIONS: usize = 512;

/// The body of `item` at `key`, under the overrides that apply there, with their positions.
pub(crate) fn render<'a>(
    item: &Item,
    overrides: impl Iterator<Item = (usize, &'a Override)>,
    substitution: &mut Substitution,
    key: &ObjectKey,
) -> Result<Body, Problem> {
    let body = item.body.as_ref().map_err(Problem::clone)?;
    let mut overrides = overrides.peekable();
    if !item.substitute && overrides.peek().is_none() {
        return Ok(body.clone());
    }
    let kind = key.kind();
    let mut object = body.to_stored();
    if item.substitute {
        substitution.at(format_args!("")).in_value(&mut object, !kind.is_config())?;
        if kind.is_secret() {
            config::rewrite_secret_texts(&mut object, |name, text| {
                substitution.at(format_args!("/data/{name}")).in_text(text)
            })?;
        }
    }
    let identity = open_for_patches(key, &item.version, &mut object);
    let mut patcher = Patcher { substitution, bytes_left: LARGEST, operations: 0 };
    for (position, rule) in overrides {
        patcher.apply_override(&format!("overrides[{position}]"), rule, kind, &mut object)?;
    }
    let checked = match kind.is_config() {
        true => check(key, &identity, &mut object),
        false => check(key, &identity, &mut unset::dropped(object.clone())),
    };
    checked.map_err(|detail| Problem::new(Reason::OverrideRefused, detail))?;
    Body::new(kind, object)
}

/// Applies the overrides of one copy, within its limits.
struct Patcher<'a, 'b> {
    substitution: &'a mut Substitution<'b>,
    /// How much may still be added, or parsed as a file.
    bytes_left: usize,
    operations: usize,
}

fn failed(place: &str, detail: impl Display) -> Problem {
    Problem::new(Reason::OverrideFailed, format!("{place}: {detail}"))
}

impl Patcher<'_, '_> {
    /// `place` names the override in messages.
    fn apply_override(
        &mut self,
        place: &str,
        rule: &Override,
        kind: &Kind,
        object: &mut Value,
    ) -> Result<(), Problem> {
        for (name, text) in rule.data.iter().filter(|_| config::takes_data_overrides(kind)) {
            let text = self.substitution.at(format_args!("{place}: {name}")).in_text(text)?;
            config::set_data(object, name, text);
        }
        for file in rule.files.iter().filter(|_| config::takes_file_patches(kind, rule)) {
            self.patch_file(&format!("{place}: {}", file.key), file, kind, object)?;
        }
        self.apply_patch(place, &rule.patch, object, !kind.is_config())?;
        if !rule.images.is_empty() && !kind.is_config() {
            let rewrites = rule.images.iter().enumerate().map(|(at, ImageRewrite { from, to })| {
                let place = format!("{place}: images[{at}]");
                let to = self.substitution.at(format_args!("{place}")).in_text(to)?;
                Rewrite::new(from.as_deref(), &to).map_err(|detail| failed(&place, detail))
            });
            let rewrites: Vec<_> = rewrites.collect::<Result<_, _>>()?;
            rewrite_images(object, &rewrites);
        }
        Ok(())
    }

    fn patch_file(
        &mut self,
        place: &str,
        FilePatch { key, patch }: &FilePatch,
        kind: &Kind,
        object: &mut Value,
    ) -> Result<(), Problem> {
        let text = config::text_at(kind, object, key).map_err(|detail| failed(place, detail))?;
        self.bytes_left = self.bytes_left.checked_sub(text.len()).ok_or_else(|| {
            failed(place, "the overrides of one copy patch more than 3 MiB of files")
        })?;
        let file = EditableFile::parse(&text).map_err(|detail| failed(place, detail))?;
        let mut value = file.value().clone();
        let is_free_form = true;
        self.apply_patch(place, patch, &mut value, is_free_form)?;
        let text = file.with_value(&value).map_err(|detail| failed(place, detail))?;
        config::set_text(kind, object, key, text);
        Ok(())
    }

    /// A ConfigMap or Secret is not free-form: all of its values are strings, and all of its maps are there.
    fn apply_patch(
        &mut self,
        place: &str,
        operations: &[PatchOperation],
        object: &mut Value,
        is_free_form: bool,
    ) -> Result<(), Problem> {
        self.operations += operations.len();
        if self.operations > MOST_OPERATIONS {
            let detail = format!("more than {MOST_OPERATIONS} patch operations apply to one copy");
            return Err(failed(place, detail));
        }
        for operation in operations {
            let mut value = operation.value.clone();
            self.substitution.at(format_args!("{place}: {}", operation.path));
            value.iter_mut().try_for_each(|it| self.substitution.in_value(it, is_free_form))?;
            prepare(object, operation, is_free_form);
            let source = operation.from.as_ref().and_then(|from| object.pointer(from));
            let (size, depth) = source.or(value.as_ref()).map_or((0, 0), measure);
            self.bytes_left = self.bytes_left.checked_sub(size).ok_or_else(too_large)?;
            if operation.path.matches('/').count() + depth > DEEPEST {
                let detail = format!("the value would be nested deeper than {DEEPEST} levels");
                return Err(failed(place, detail));
            }
            patch(object, operation, value).map_err(|detail| failed(place, detail))?;
        }
        Ok(())
    }
}

/// Adds the identity fields and every map that a patch might add to. Returns the identity.
fn open_for_patches(key: &ObjectKey, version: &str, object: &mut Value) -> Value {
    let metadata = object_field(object, "metadata");
    object_field(metadata, "labels");
    object_field(metadata, "annotations");
    metadata["namespace"] = key.namespace().into();
    set_identity(key, version, object);
    config::data_sections(key.kind()).iter().for_each(|section| _ = object_field(object, section));
    identity_of(object)
}

fn identity_of(object: &Value) -> Value {
    let metadata = &object["metadata"];
    json!([object["apiVersion"], object["kind"], metadata["name"], metadata["namespace"]])
}

/// Roughly how many bytes a value takes, and how deep it is.
fn measure(value: &Value) -> (usize, usize) {
    let add = |(size, depth): (usize, usize), (key, inner): (usize, &Value)| {
        let (inner_size, inner_depth) = measure(inner);
        (size + key + inner_size, depth.max(inner_depth + 1))
    };
    match value {
        Value::Array(items) => items.iter().map(|item| (0, item)).fold((8, 1), add),
        Value::Object(fields) => {
            fields.iter().map(|(key, field)| (key.len(), field)).fold((64, 1), add)
        }
        scalar => (8 + scalar.as_str().map_or(0, str::len), 0),
    }
}

/// Makes the places that `operation` names as a patch expects them: nothing on the way is wrapped as
/// unset, and what it reads counts as set. With `make_room`, an `add` gets the maps that it lacks.
fn prepare(object: &mut Value, operation: &PatchOperation, make_room: bool) {
    let writes = matches!(operation.op, PatchVerb::Add | PatchVerb::Copy | PatchVerb::Move);
    let tested = Some(&operation.path).filter(|_| operation.op == PatchVerb::Test);
    open_parents(object, &operation.path, writes && make_room);
    for path in operation.from.iter().chain(tested) {
        open_parents(object, path, false);
        object.pointer_mut(path).into_iter().for_each(|read| *read = unset::restored(read.take()));
    }
}

fn open_parents(object: &mut Value, path: &str, make_room: bool) -> Option<()> {
    let steps = path.split('/').skip(1).take(DEEPEST + 1);
    let steps: Vec<_> = steps.map(|step| step.replace("~1", "/").replace("~0", "~")).collect();
    let is_position = |step: &str| step == "-" || step.parse::<usize>().is_ok();
    let mut parent = object;
    for (depth, pair) in steps.windows(2).enumerate() {
        let in_list = parent.is_array();
        parent = match parent {
            Value::Array(items) => items.get_mut(pair[0].parse::<usize>().ok()?)?,
            Value::Object(fields) => {
                // A missing list can be created, but a missing list item cannot.
                let rest = &steps[depth + 1..steps.len() - 1];
                if make_room && !rest.iter().any(|it| is_position(it)) {
                    let empty = if is_position(&pair[1]) { json!([]) } else { json!({}) };
                    fields.entry(&pair[0]).or_insert(empty);
                }
                fields.get_mut(&pair[0])?
            }
            _ => return None,
        };
        unset::open(parent, in_list);
    }
    Some(())
}

/// The error names the operation and the path, never a value.
fn patch(
    object: &mut Value,
    operation: &PatchOperation,
    value: Option<Value>,
) -> Result<(), String> {
    let mut step = json!({"op": operation.op, "path": operation.path, "from": operation.from});
    let what = format!("{} {}", step["op"].as_str().unwrap_or_default(), operation.path);
    match value {
        Some(value) => step["value"] = value,
        None if matches!(operation.op, PatchVerb::Add | PatchVerb::Replace | PatchVerb::Test) => {
            return Err(format!("{what} needs a value"));
        }
        None => {}
    }
    let step = serde_json::from_value(step)
        .map_err(|_| format!("{what} is not a valid JSON patch operation"))?;
    json_patch::patch_unsafe(object, &[step]).map_err(|error| match error.kind {
        json_patch::PatchErrorKind::InvalidPointer => {
            format!("{what}: the object has no such path")
        }
        other => format!("{what}: {other}"),
    })
}

fn check(key: &ObjectKey, identity: &Value, object: &mut Value) -> Result<(), String> {
    if identity_of(object) != *identity {
        return Err("an override cannot change a copy's kind, name or namespace".into());
    }
    let fields = object["metadata"].as_object().into_iter().flatten();
    for (field, value) in fields.filter(|(field, _)| *field != "name" && *field != "namespace") {
        if field != "labels" && field != "annotations" {
            return Err(format!(
                "an override cannot set metadata.{field}; only labels and annotations"
            ));
        }
        require_strings(&format!("metadata.{field}"), value)?;
        if let Some(mark) = marks::RESERVED.into_iter().find(|mark| value.get(mark).is_some()) {
            return Err(format!("an override cannot set confed's mark {mark}"));
        }
    }
    if let Some(why) = never_copied(key.kind(), key.name(), object) {
        return Err(format!("the result of the overrides is never copied: {why}"));
    }
    if key.kind().is_config() { config::check(key.kind(), object) } else { Ok(()) }
}

pub(crate) fn require_strings(path: &str, map: &Value) -> Result<(), String> {
    match map {
        Value::Null => Ok(()),
        Value::Object(entries) => match entries.iter().find(|(_, value)| !value.is_string()) {
            Some((name, _)) => {
                Err(format!("{path}.{name} must be a string; put its value in quotes"))
            }
            None => Ok(()),
        },
        _ => Err(format!("{path} must be a map of strings")),
    }
}
