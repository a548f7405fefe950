//! Replaces the four placeholders. It is not a language: what it puts in is never read again.

use confed_api::{Problem, Reason};
use serde_json::{Number, Value};

use super::{LARGEST, body::too_large};
use crate::Member;

/// Longer than any placeholder with its default, so that a text full of `${` is read in linear time.
const LONGEST: usize = 1024;

/// `${name:-default|conversion}`, in its parts.
struct Placeholder<'t> {
    field: Field<'t>,
    default: Option<&'t str>,
    conversion: Option<&'t str>,
}

#[derive(Clone, Copy, derive_more::Display)]
enum Field<'t> {
    #[display("name")]
    MemberName,
    #[display("target namespace")]
    TargetNamespace,
    #[display("label {_0}")]
    Label(&'t str),
    #[display("annotation {_0}")]
    Annotation(&'t str),
}

impl<'t> Placeholder<'t> {
    /// The placeholder that `text`, which follows a `${`, begins with, and the text after it.
    /// `None` if that is not one of ours.
    fn parse(text: &'t str) -> Option<(Self, &'t str)> {
        if !text.starts_with("member.") && !text.starts_with("target.") {
            return None;
        }
        let end = text.bytes().take(LONGEST).position(|byte| byte == b'}')?;
        let inside = &text[..end];
        // A default may have a bar in it.
        let split = inside.rsplit_once('|').map(|(rest, word)| (rest.trim_end(), word.trim()));
        let split =
            split.filter(|(rest, word)| !rest.contains(":-") || ["number", "bool"].contains(word));
        let (rest, conversion) = split.map_or((inside, None), |(rest, word)| (rest, Some(word)));
        let (name, default) =
            rest.split_once(":-").map_or((rest, None), |(name, it)| (name, Some(it)));
        let field = match name.split_once('.')? {
            ("member", "name") => Field::MemberName,
            ("target", "namespace") => Field::TargetNamespace,
            ("member", field) => match field.split_once('.').filter(|(_, key)| is_key(key))? {
                ("labels", key) => Field::Label(key),
                ("annotations", key) => Field::Annotation(key),
                _ => return None,
            },
            _ => return None,
        };
        Some((Self { field, default, conversion }, &text[end + 1..]))
    }
}

/// Whether a placeholder can name the label or annotation `key`.
pub(crate) fn is_key(key: &str) -> bool {
    !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c))
}

/// Escapes the placeholders in every string of `value`, so that substitution gives it back unchanged.
pub fn escape_placeholders(value: &mut Value) {
    match value {
        Value::String(text) => {
            let (mut escaped, mut rest) = (String::new(), text.as_str());
            while let Some((before, after)) = rest.split_once("${") {
                escaped += before;
                escaped += if Placeholder::parse(after).is_some() { "$${" } else { "${" };
                rest = after;
            }
            *text = escaped + rest;
        }
        Value::Array(items) => items.iter_mut().for_each(escape_placeholders),
        Value::Object(fields) => fields.values_mut().for_each(escape_placeholders),
        _ => {}
    }
}

fn failure(message: String) -> Problem {
    Problem::new(Reason::SubstitutionFailed, message)
}

pub(crate) struct Substitution<'a> {
    member: &'a Member,
    namespace: &'a str,
    /// The bytes that placeholders may still add to this copy.
    budget: usize,
    trace: Option<Trace>,
}

/// Where each value came from, for `confed explain`.
#[derive(Default)]
struct Trace {
    place: String,
    origins: Vec<String>,
}

impl<'a> Substitution<'a> {
    pub(crate) fn new(member: &'a Member, namespace: &'a str) -> Self {
        Self { member, namespace, budget: LARGEST, trace: None }
    }

    /// The same, which also records [`origins`](Self::origins).
    pub(crate) fn traced(self) -> Self {
        Self { trace: Some(Trace::default()), ..self }
    }

    /// For each placeholder so far, its place and what gave its value. It quotes only labels.
    pub(crate) fn origins(self) -> Vec<String> {
        self.trace.map(|trace| trace.origins).unwrap_or_default()
    }

    /// Names the place of the placeholders that come next.
    pub(crate) fn at(&mut self, place: std::fmt::Arguments) -> &mut Self {
        if let Some(trace) = &mut self.trace {
            trace.place = place.to_string();
        }
        self
    }

    /// Substitutes in every string of `value`. Keys stay as they are. If `typed`, a string that is
    /// one placeholder with a conversion becomes a number or a boolean.
    pub(super) fn in_value(&mut self, value: &mut Value, typed: bool) -> Result<(), Problem> {
        match value {
            Value::String(text) if text.contains("${") => {
                let whole = text.strip_prefix("${").and_then(Placeholder::parse);
                *value = match whole.filter(|(_, rest)| typed && rest.is_empty()) {
                    Some((placeholder, _)) => self.resolve(&placeholder)?,
                    None => self.in_text(text)?.into(),
                };
            }
            Value::Array(items) => (items.iter_mut().enumerate())
                .try_for_each(|(at, it)| self.inside(&at, it, typed))?,
            Value::Object(fields) => {
                fields.iter_mut().try_for_each(|(name, it)| self.inside(name, it, typed))?
            }
            _ => {}
        }
        Ok(())
    }

    fn inside(
        &mut self,
        step: &impl ToString,
        value: &mut Value,
        typed: bool,
    ) -> Result<(), Problem> {
        let outer = self.trace.as_mut().map(|trace| {
            let inner = format!("{}/{}", trace.place, step.to_string());
            std::mem::replace(&mut trace.place, inner)
        });
        self.in_value(value, typed)?;
        if let Some((trace, outer)) = self.trace.as_mut().zip(outer) {
            trace.place = outer;
        }
        Ok(())
    }

    pub(crate) fn in_text(&mut self, text: &str) -> Result<String, Problem> {
        let mut result = String::with_capacity(text.len());
        let mut rest = text;
        while let Some((before, after)) = rest.split_once("${") {
            result.push_str(before);
            rest = match Placeholder::parse(after) {
                None => {
                    result.push_str("${");
                    after
                }
                // The escape: `$${` gives `${`, and its first `$` is already written.
                Some(_) if before.ends_with('$') => {
                    result.push('{');
                    after
                }
                Some((placeholder, rest)) => {
                    match self.resolve(&placeholder)? {
                        Value::String(text) => result.push_str(&text),
                        converted => result.push_str(&converted.to_string()),
                    }
                    rest
                }
            };
        }
        result.push_str(rest);
        Ok(result)
    }

    fn resolve(&mut self, placeholder: &Placeholder) -> Result<Value, Problem> {
        let (Placeholder { field, default, conversion }, member) = (placeholder, self.member);
        if default.is_some_and(|default| default.contains("${")) {
            let message = format!("the default for the {field} cannot have a placeholder in it");
            return Err(failure(message));
        }
        let own = match *field {
            Field::MemberName => Some(member.name.as_str()),
            Field::TargetNamespace => Some(self.namespace),
            Field::Label(key) => member.labels.get(key).map(String::as_str),
            Field::Annotation(key) => member.annotations.get(key).map(String::as_str),
        };
        // As in a shell, the default also stands for an empty value.
        let own = own.filter(|value| !value.is_empty() || default.is_none());
        let text =
            own.or(*default).ok_or_else(|| failure(format!("the MemberCluster has no {field}")))?;
        self.budget = self.budget.checked_sub(text.len()).ok_or_else(too_large)?;
        let origin = || match (own, field) {
            (None, _) => format!("the default for the {field}"),
            (_, Field::TargetNamespace) => format!("the {field}"),
            _ => format!("the member's {field}"),
        };
        if let Some(Trace { place, origins }) = &mut self.trace {
            let shown = own.filter(|_| matches!(field, Field::Label(_))).map(|it| format!("={it}"));
            let line = format!("{place} from {}{}", origin(), shown.unwrap_or_default());
            if origins.last() != Some(&line) {
                origins.push(line);
            }
        }
        let refused = |what| failure(format!("{} is not {what}", origin()));
        match *conversion {
            None => Ok(text.into()),
            Some("number") => {
                let whole = text.trim().parse::<i64>().map(Number::from);
                let number = whole.or_else(|_| text.trim().parse());
                number.map(Value::Number).map_err(|_| refused("a number"))
            }
            Some("bool") => {
                text.trim().parse().map(Value::Bool).map_err(|_| refused("true or false"))
            }
            Some(_) => {
                Err(failure(format!("the conversion after the {field} is not |number or |bool")))
            }
        }
    }
}
