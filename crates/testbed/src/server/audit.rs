//! What confed asked of a server, from the server's own audit log.

use std::collections::HashMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Deref;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::ApiServer;

pub(super) const LOG: &str = "audit.log";
pub(super) const POLICY: &str = "
apiVersion: audit.k8s.io/v1
kind: Policy
rules:
  - {level: None, users: ['system:apiserver']}
  - {level: Metadata}
";

/// A moment in one server's audit log. The default is its beginning.
#[derive(Clone, Copy, Debug, Default)]
pub struct Mark(u64);

/// One request that a server received.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Audited {
    /// `get`, `list`, `watch`, `create`, `update`, `patch`, `delete` or `deletecollection`.
    pub verb: String,
    /// The plural, with any subresource: `configmaps`, `propagations/status`.
    pub resource: String,
    /// The object's namespace; for a Namespace, its name.
    pub namespace: String,
    /// The object's name.
    pub name: String,
    /// The path and query.
    pub uri: String,
    /// Who sent it.
    pub user: String,
    /// The status of the reply, or 0 if there was none yet.
    pub code: u16,
}

impl Audited {
    fn is_write(&self) -> bool {
        ["create", "update", "patch", "delete", "deletecollection"].contains(&self.verb.as_str())
            && !self.uri.contains("dryRun=")
            && !self.resource.ends_with("reviews")
    }
}

/// Requests in the order of their arrival, with filters.
#[derive(Clone, Debug, Default)]
pub struct Requests(Vec<Audited>);

impl Requests {
    /// Those that `wanted` accepts.
    pub fn matching(mut self, wanted: impl Fn(&Audited) -> bool) -> Self {
        self.0.retain(wanted);
        self
    }

    /// Those to a resource, such as `configmaps`.
    pub fn of(self, resource: &str) -> Self {
        self.matching(|request| request.resource == resource)
    }

    /// Those to any other resource.
    pub fn except(self, resource: &str) -> Self {
        self.matching(|request| request.resource != resource)
    }

    /// Those in a namespace.
    pub fn in_namespace(self, namespace: &str) -> Self {
        self.matching(|request| request.namespace == namespace)
    }

    /// Those to objects of a name.
    pub fn named(self, name: &str) -> Self {
        self.matching(|request| request.name == name)
    }

    /// Those with a verb.
    pub fn verb(self, verb: &str) -> Self {
        self.matching(|request| request.verb == verb)
    }

    /// Those that the server accepted.
    pub fn succeeded(self) -> Self {
        self.matching(|request| (200..300).contains(&request.code))
    }

    /// Each as `verb resource name`, for comparing.
    pub fn summary(&self) -> Vec<String> {
        self.iter().map(|r| format!("{} {} {}", r.verb, r.resource, r.name)).collect()
    }

    /// Panics, listing them, if there are any.
    #[track_caller]
    pub fn assert_none(&self) {
        assert!(self.is_empty(), "expected no request, but saw {:#?}", self.0);
    }
}

impl Deref for Requests {
    type Target = [Audited];
    fn deref(&self) -> &[Audited] {
        &self.0
    }
}

impl ApiServer {
    /// Now. A request whose effect has been seen is always before the mark.
    pub fn mark(&self) -> Mark {
        Mark(self.audit_log().metadata().expect("read the audit log").len())
    }

    /// The writes that confed (by its user agent) sent since the mark, refused ones included,
    /// but not dry runs or access reviews. On a shared server, filter by namespace.
    pub async fn writes_since(&self, mark: Mark) -> Requests {
        self.requests_since(mark).await.matching(Audited::is_write)
    }

    /// All that confed sent since the mark, reads and dry runs included.
    pub async fn requests_since(&self, mark: Mark) -> Requests {
        // A request is logged before it is handled, but its status, and the name that it creates,
        // only afterwards. One that a crash cut short never gets them.
        let mut requests = self.read_audit(mark);
        let (count, deadline) = (requests.len(), Instant::now() + Duration::from_secs(5));
        while requests.iter().any(|r| r.code == 0 && r.is_write()) && Instant::now() < deadline {
            tokio::time::sleep(Duration::from_millis(20)).await;
            requests = self.read_audit(mark);
            requests.truncate(count);
        }
        Requests(requests)
    }

    fn audit_log(&self) -> File {
        File::open(self.inner.folder.join(LOG)).expect("this server keeps an audit log")
    }

    fn read_audit(&self, Mark(offset): Mark) -> Vec<Audited> {
        let (mut log, mut bytes) = (self.audit_log(), Vec::new());
        log.seek(SeekFrom::Start(offset)).and_then(|_| log.read_to_end(&mut bytes)).expect("read");
        let mut requests = Vec::new();
        let mut positions = HashMap::new();
        let text = String::from_utf8_lossy(&bytes);
        for line in text.lines().filter(|line| line.contains(r#""userAgent":"confed"#)) {
            // The first or last line may have been caught half written.
            let Ok(event) = serde_json::from_str::<Value>(line) else { continue };
            let id = event["auditID"].to_string();
            if event["stage"] == "RequestReceived" {
                positions.insert(id, requests.len());
                requests.push(audited(&event));
            } else if let Some(&position) = positions.get(&id) {
                requests[position] = audited(&event);
            }
        }
        requests
    }
}

fn audited(event: &Value) -> Audited {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let object = &event["objectRef"];
    let resource = format!("{}/{}", text(&object["resource"]), text(&object["subresource"]));
    let scope = if object["resource"] == "namespaces" { "name" } else { "namespace" };
    Audited {
        verb: text(&event["verb"]),
        resource: resource.trim_end_matches('/').to_owned(),
        namespace: text(&object[scope]),
        name: text(&object["name"]),
        uri: text(&event["requestURI"]),
        user: text(&event["user"]["username"]),
        code: event["responseStatus"]["code"].as_u64().map_or(0, |code| code as u16),
    }
}
