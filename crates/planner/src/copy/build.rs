//! Builds what all copies of a source have in common.

use std::sync::Arc;

use confed_api::{Problem, Reason, Source};
use confed_model::{Kind, UNREADABLE, marks::LAST_APPLIED};
use serde_json::Value;

use super::{
    Body,
    authorship::{from_manifest, mark_unset},
    body::normalize,
    is_ownership_mark, object_field, unset,
};
use crate::kinds::{config::select_keys, services::keep_chosen_ports, strip_server_fields};

/// The body for copies of `object`. `rule` is the source that chose it; a dependency has none.
pub(crate) fn build(
    kind: &Kind,
    object: &Arc<Value>,
    rule: Option<&Source>,
) -> Result<Body, Problem> {
    Body::of_source(kind, object, rule, || content_of(kind, object, rule))
}

fn content_of(kind: &Kind, object: &Value, rule: Option<&Source>) -> Result<Value, Problem> {
    if object.get(UNREADABLE).is_some() {
        return Err(Problem::new(
            Reason::InvalidSource,
            "the source is nested too deeply, or has too many parts, to read",
        ));
    }
    let mut content = object.clone();
    strip_server_fields(kind, &mut content);
    keep_chosen_ports(kind, &mut content, || from_manifest(object));
    let excluded = |key: &str| {
        rule.is_some_and(|rule| rule.exclude_metadata.iter().any(|glob| matches(glob, key)))
    };
    for section in ["labels", "annotations"] {
        let entries = object_field(&mut content, "metadata").get_mut(section);
        if let Some(Value::Object(entries)) = entries {
            entries.retain(|key, value| {
                !is_ownership_mark(kind, object, key, value) && !excluded(key)
            });
        }
    }
    if let Some(rule) = rule.filter(|_| kind.is_config()) {
        if let Some(keys) = &rule.keys {
            select_keys(&mut content, keys)?;
        }
        if let Some(secret_type) = rule.secret_type.as_deref().filter(|_| kind.is_secret()) {
            content["type"] = secret_type.into();
        }
    }
    // All of a ConfigMap's or Secret's data is content, whoever wrote it.
    if !kind.is_config() {
        mark_unset(object, &mut content);
    }
    Ok(content)
}

/// What the authors of `object` wrote into it, with the defaults that came along: all that another
/// manifest for it would have to say, or else to undo.
pub(crate) fn authored_content(kind: &Kind, object: &Value) -> Value {
    let mut content = object.clone();
    strip_server_fields(kind, &mut content);
    if !kind.is_config() {
        let mut records = object.clone();
        object_field(object_field(&mut records, "metadata"), "annotations")[LAST_APPLIED].take();
        mark_unset(&records, &mut content);
    }
    content["metadata"].take();
    normalize(kind, &mut content);
    unset::dropped(content)
}

/// Whether `text` matches `glob`, in which `*` stands for any text.
pub(crate) fn matches(glob: &str, text: &str) -> bool {
    let Some((head, rest)) = glob.split_once('*') else { return glob == text };
    let (middle, tail) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = text.strip_prefix(head).and_then(|text| text.strip_suffix(tail));
    between
        .and_then(|text| {
            middle.split('*').try_fold(text, |text, part| Some(text.split_once(part)?.1))
        })
        .is_some()
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn a_star_stands_for_any_text() {
        for (glob, text) in
            [("*", ""), ("a/*", "a/b"), ("*.io/*", "x.io/y"), ("a*b*c", "abbc"), ("a", "a")]
        {
            assert!(matches(glob, text), "{glob} {text}");
        }
        for (glob, text) in [("a/*", "ba/b"), ("a*a", "a"), ("a*b*c", "ac"), ("a", "ab")] {
            assert!(!matches(glob, text), "{glob} {text}");
        }
    }
}
