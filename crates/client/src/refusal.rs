//! Turns a server's refusal into an [`Error`].

use std::time::Duration;

use confed_model::{Kind, json};
use http::{HeaderValue, StatusCode};
use serde_json::Value;

use crate::{Cause, Error};

/// How many of the fields that a refusal names are kept.
const MOST_FIELDS: usize = 16;

/// What the refused request was about.
#[derive(Clone, Copy, Default)]
pub(crate) struct About<'a> {
    pub(crate) kind: Option<&'a Kind>,
    pub(crate) may_create: bool,
}

impl<'a> About<'a> {
    pub(crate) fn kind(kind: &'a Kind) -> Self {
        Self { kind: Some(kind), may_create: false }
    }
}

/// Classifies an answer with the HTTP `code`. `status` is its body, or null if that is not JSON.
pub(crate) fn classify(code: u16, status: &Value, about: About<'_>) -> Error {
    let cause = cause(code, status, about);
    let said = json::text(&status["message"]);
    let name = StatusCode::from_u16(code).ok().and_then(|code| code.canonical_reason());
    let heading = match (cause, code) {
        (Cause::Invalid, 500) => "it does not fit the schema".into(),
        _ => format!("{code} {}", name.unwrap_or("Error")),
    };
    let message = match (cause, about.kind) {
        (Cause::Unauthorized, _) => {
            format!("{heading}: the credentials are wrong, revoked or expired")
        }
        (Cause::KindMissing, Some(kind)) => format!("the cluster does not serve the kind {kind}"),
        (Cause::Server, _) if code == 404 => {
            format!("{heading}: no Kubernetes API answers there; check the server's URL")
        }
        (_, Some(kind)) if kind.is_secret() => {
            format!("{heading}: {}{}", paraphrase(cause, said), secret_fields(status))
        }
        _ if said.is_empty() => heading,
        _ => format!("{heading}: {said}"),
    };
    let fields = causes(status).filter_map(|cause| cause["field"].as_str());
    let fields =
        fields.filter(|field| !field.is_empty() && !about.kind.is_some_and(Kind::is_secret));
    let error =
        Error::new(cause, message).with_fields(fields.take(MOST_FIELDS).map(Into::into).collect());
    match status["details"]["retryAfterSeconds"].as_u64() {
        Some(seconds) => error.with_retry_after(Duration::from_secs(seconds)),
        None => error,
    }
}

/// The `Warning` headers of an answer about `kind`, as one bounded line. `None` if there are none.
pub(crate) fn summarize(headers: &[HeaderValue], kind: &Kind) -> Option<String> {
    let texts = headers.iter().filter_map(|header| {
        // The form is `299 - "TEXT"`.
        let (_, quoted) = str::from_utf8(header.as_bytes()).ok()?.split_once('"')?;
        Some(quoted.strip_suffix('"').unwrap_or(quoted).replace("\\\"", "\""))
    });
    let line = texts.collect::<Vec<_>>().join("; ");
    let line = match kind.is_secret() {
        _ if line.is_empty() => return None,
        true => "its text is withheld, because it may quote the Secret".into(),
        false => line,
    };
    Some(Error::new(Cause::Invalid, line).to_string())
}

fn cause(code: u16, status: &Value, about: About<'_>) -> Cause {
    match code {
        401 => Cause::Unauthorized,
        403 => Cause::Forbidden,
        404 => what_is_missing(&status["details"], about),
        409 if status["reason"] == "AlreadyExists" => Cause::AlreadyExists,
        409 => Cause::Conflict,
        410 => Cause::Expired,
        422 if causes(status).any(says_immutable) => Cause::Immutable,
        429 => Cause::Throttled,
        408 | 504 => Cause::Timeout,
        400..500 => Cause::Invalid,
        // This is how a server refuses an apply that does not fit the kind's schema.
        500 if json::text(&status["message"]).contains("failed to create typed patch object") => {
            Cause::Invalid
        }
        _ => Cause::Server,
    }
}

/// Only a 404 that names an object shows that the object is absent: a proxy's does not.
fn what_is_missing(details: &Value, about: About<'_>) -> Cause {
    let is_namespace = about.kind.is_some_and(|kind| *kind == Kind::namespace());
    if json::text(&details["name"]).is_empty() {
        let always_served = is_namespace || about.kind.is_some_and(Kind::is_config);
        if always_served { Cause::Server } else { Cause::KindMissing }
    } else if about.may_create && !is_namespace && details["kind"] == "namespaces" {
        Cause::NamespaceMissing
    } else {
        Cause::NotFound
    }
}

fn causes(status: &Value) -> impl Iterator<Item = &Value> {
    json::items(&status["details"]["causes"])
}

/// Callers replace an object because of this. So an admission policy, which names no field,
/// does not count, and nor does a quoted value that happens to hold the words.
fn says_immutable(cause: &Value) -> bool {
    const PHRASES: [&str; 6] = [
        "is immutable",
        "are immutable",
        "may not change",
        "may not be changed",
        "cannot change",
        "updates to statefulset spec",
    ];
    let first_line = cause["message"].as_str().and_then(|text| text.lines().next());
    let unquoted = first_line.and_then(|line| line.rsplit('"').next()).unwrap_or_default();
    cause["field"].as_str().is_some_and(|field| !field.is_empty())
        && PHRASES.iter().any(|phrase| unquoted.contains(phrase))
}

/// Admission may echo a Secret's value in any encoding, so only fixed text comes out of here.
fn paraphrase(cause: Cause, said: &str) -> &'static str {
    match cause {
        _ if said.contains("admission webhook") => "an admission webhook refused the Secret",
        _ if said.contains("AdmissionPolicy") => "an admission policy refused the Secret",
        _ if said.contains("failed calling webhook") => "an admission webhook did not answer",
        Cause::Forbidden if said.contains("quota") => "a resource quota allows no more Secrets",
        Cause::Forbidden if said.contains("being terminated") => "the namespace is being deleted",
        Cause::Forbidden if said.contains(" cannot ") => {
            const DENIALS: [&str; 7] = [
                "RBAC: cannot get resource \"secrets\"",
                "RBAC: cannot list resource \"secrets\"",
                "RBAC: cannot watch resource \"secrets\"",
                "RBAC: cannot create resource \"secrets\"",
                "RBAC: cannot update resource \"secrets\"",
                "RBAC: cannot patch resource \"secrets\"",
                "RBAC: cannot delete resource \"secrets\"",
            ];
            let denied = |denial: &&str| said.contains(denial.trim_start_matches("RBAC:"));
            DENIALS.into_iter().find(denied).unwrap_or("access to Secrets is forbidden")
        }
        Cause::Forbidden => "access to Secrets is forbidden",
        Cause::NotFound => "the Secret does not exist",
        Cause::NamespaceMissing => "the Secret's namespace does not exist",
        Cause::AlreadyExists => "the Secret already exists",
        Cause::Conflict => "the Secret changed in the meantime",
        Cause::Expired => "the resource version is too old",
        Cause::Immutable => "a field of the Secret is immutable",
        Cause::Invalid => "the Secret, or the request for it, is invalid",
        Cause::Throttled => "the server asks for fewer requests",
        _ => "the server failed; its message is withheld because it may quote a Secret",
    }
}

/// The faulty fields, as far as they are ones that every Secret may have: ` (data: too long)`.
fn secret_fields(status: &Value) -> String {
    const FIELDS: [&str; 16] = [
        "data[tls.crt]",
        "data[tls.key]",
        "data[.dockerconfigjson]",
        "data[.dockercfg]",
        "data[username]",
        "data[password]",
        "data[ssh-privatekey]",
        "data",
        "stringData",
        "type",
        "immutable",
        "metadata.namespace",
        "metadata.name",
        "metadata.labels",
        "metadata.annotations",
        "metadata",
    ];
    let describe = |cause: &Value| {
        let path = cause["field"].as_str()?;
        let field = FIELDS.iter().find(|field| path.starts_with(**field))?;
        let fault = match cause["reason"].as_str() {
            Some("FieldValueRequired") => "required",
            Some("FieldValueTooLong") => "too long",
            Some("FieldValueForbidden") => "forbidden",
            _ => "invalid",
        };
        Some(format!("{field}: {fault}"))
    };
    let mut fields: Vec<_> = causes(status).filter_map(describe).collect();
    fields.dedup();
    if fields.is_empty() { String::new() } else { format!(" ({})", fields.join(", ")) }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn no_text_of_the_server_survives_for_a_secret() {
        let status = json!({"message": "hunter2", "reason": "hunter2", "details": {
            "name": "hunter2", "kind": "hunter2",
            "causes": [{"field": "data[hunter2]", "reason": "hunter2", "message": "hunter2"},
                       {"field": "hunter2"}]}});
        for code in 300..600 {
            let error = classify(code, &status, About::kind(&Kind::secret()));
            assert!(!format!("{error} {error:?}").contains("hunter2"), "{error}");
        }
        let error = classify(422, &status, About::kind(&Kind::config_map()));
        assert!(error.to_string().contains("hunter2"));
    }

    #[test]
    fn only_a_unquoted_on_a_field_means_immutable() {
        let cause = |field: &str, message: &str| {
            let status = json!({"details": {"causes": [{"field": field, "message": message}]}});
            classify(422, &status, About::default()).cause()
        };
        assert_eq!(cause("type", r#"Invalid value: "a": field is immutable"#), Cause::Immutable);
        assert_eq!(cause("data", r#"Invalid value: "is immutable": bad key"#), Cause::Invalid);
        assert_eq!(cause("", "policy denied request: this is immutable"), Cause::Invalid);
    }

    #[test]
    fn a_404_that_names_no_object_does_not_mean_absent() {
        let cause = |kind: Kind| classify(404, &Value::Null, About::kind(&kind)).cause();
        assert_eq!(cause(Kind::config_map()), Cause::Server);
        assert_eq!(cause(Kind::new("example.com", "Widget")), Cause::KindMissing);
    }
}
