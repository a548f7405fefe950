//! One request about one object.

use std::{fmt::Write, time::Duration};

use bytes::Bytes;
use confed_model::{Action, ObjectKey, Operation, UNREADABLE, WARNINGS, marks::FIELD_MANAGER};
use http::{HeaderValue, Method, Request, header::CONTENT_TYPE};
use serde_json::{Value, json};

use crate::{
    Cause, Cluster, Error, Resource,
    refusal::{About, summarize},
    resource::check_name,
    transport::REQUEST_TIMEOUT,
};

const JSON: &str = "application/json";

impl Cluster {
    /// Sends `operation` as exactly one request, and returns the server's answer within 30 s.
    ///
    /// The first use of an uncommon kind also asks discovery. A delete's answer may be a `Status`.
    /// Dropping the future abandons the request, which may still take effect.
    pub async fn execute(&self, operation: &Operation) -> Result<Value, Error> {
        self.send(operation, None, "").await
    }

    /// [`execute`](Self::execute), on the object's `status` subresource.
    pub async fn execute_on_status(&self, operation: &Operation) -> Result<Value, Error> {
        self.send(operation, None, "/status").await
    }

    /// Reads an object. `None` means that the server said that it does not exist.
    pub async fn get(&self, key: &ObjectKey) -> Result<Option<Value>, Error> {
        let read = Operation::new(key.clone(), Action::Read);
        Error::unless(Cause::NotFound, self.execute(&read).await)
    }

    /// Sends `operation` to `resource`, or else to the one that discovery finds.
    pub(crate) async fn send(
        &self,
        operation: &Operation,
        resource: Option<Resource>,
        subresource: &str,
    ) -> Result<Value, Error> {
        // Boxed, or the state of a request would be part of each long-lived task that makes one.
        let sent = Box::pin(self.exchange(operation, resource, subresource));
        match self.timeout {
            Some(limit) => self.within(limit, sent).await,
            None => sent.await,
        }
    }

    async fn exchange(
        &self,
        operation: &Operation,
        resource: Option<Resource>,
        subresource: &str,
    ) -> Result<Value, Error> {
        let Operation { key, action, .. } = operation;
        let resource = match resource {
            Some(resource) => resource,
            None => {
                check_name(key.name())?;
                self.resource(key.kind(), operation.version.as_deref()).await?
            }
        };
        let (method, content_type, body) = encode(operation)?;
        let is_apply = matches!(action, Action::Apply(_) | Action::ApplyNew(_));
        let is_create = method == Method::POST && subresource.is_empty();
        let mut path = resource.path(Some(key.namespace()), (!is_create).then(|| key.name()))?;
        path.push_str(subresource);
        if !matches!(method, Method::GET | Method::DELETE) {
            let force = if is_apply { "&force=true" } else { "" };
            let dry_run = if operation.dry_run { "&dryRun=All" } else { "" };
            let strict = if operation.strict { "&fieldValidation=Strict" } else { "" };
            path.extend(["?fieldManager=", FIELD_MANAGER, force, dry_run, strict]);
        }
        let mut request = Request::new(body);
        *request.method_mut() = method;
        request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        if let Some(gate) = self.gate.as_ref().filter(|_| operation.writes()) {
            request.extensions_mut().insert(gate.clone());
        }
        let about = About { kind: Some(key.kind()), may_create: is_create || is_apply };
        let timeout = self.timeout.map_or(REQUEST_TIMEOUT, |_| Duration::MAX);
        let reply = self.transport().request(&path, request, timeout, about).await;
        let reply = reply.inspect_err(|error| self.discovery().note(key.kind(), error))?;
        let warnings = (operation.strict && !operation.dry_run)
            .then(|| summarize(reply.warnings(), key.kind()));
        let mut object = reply.object().await?;
        if let Some(warnings) = warnings.flatten() {
            object[WARNINGS] = warnings.into();
        }
        if matches!(action, Action::Read) && object.get(UNREADABLE).is_some() {
            let fault =
                "cannot be parsed: it nests more than 128 levels deep, or has a huge number";
            return Err(Error::new(Cause::Invalid, format!("{key} {fault}")));
        }
        Ok(object)
    }
}

fn encode(operation: &Operation) -> Result<(Method, &'static str, Bytes), Error> {
    Ok(match &operation.action {
        Action::Read => (Method::GET, JSON, Bytes::new()),
        Action::Create(body) => (Method::POST, JSON, body.clone()),
        Action::Replace(body) => (Method::PUT, JSON, body.clone()),
        Action::Patch(body) => (Method::PATCH, "application/merge-patch+json", body.clone()),
        Action::Apply(body) | Action::ApplyNew(body) => {
            (Method::PATCH, "application/apply-patch+yaml", escape_for_yaml(body))
        }
        action @ (Action::Delete(version) | Action::Orphan(version)) => {
            let policy = if matches!(action, Action::Orphan(_)) { "Orphan" } else { "Background" };
            // A delete with a body ignores its query, so the dry run has to be asked for here.
            let dry_run: &[&str] = if operation.dry_run { &["All"] } else { &[] };
            let options = json!({
                "preconditions": {"resourceVersion": version.to_string()},
                "propagationPolicy": policy,
                "dryRun": dry_run,
            });
            (Method::DELETE, JSON, options.to_string().into())
        }
        other => return Err(Error::new(Cause::Invalid, format!("cannot send a {other:?}"))),
    })
}

/// The server reads an apply as YAML, which refuses or folds these characters unless they are
/// escaped. Others stay as they are, because it also refuses an escaped surrogate pair.
fn escape_for_yaml(json: &Bytes) -> Bytes {
    let is_fragile = |c: char| {
        matches!(
            c,
            '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}'
        )
    };
    let Some(text) = str::from_utf8(json).ok().filter(|text| text.contains(is_fragile)) else {
        return json.clone();
    };
    let mut escaped = String::with_capacity(text.len() + 16);
    for c in text.chars() {
        if is_fragile(c) {
            // Writing to a String cannot fail.
            let _ = write!(escaped, "\\u{:04x}", u32::from(c));
        } else {
            escaped.push(c);
        }
    }
    escaped.into()
}
