//! Jobs. One with `ttlSecondsAfterFinished` is deleted once it has run, so a ConfigMap in its
//! namespace records which content each such Job was started with. That is a stored format.

use confed_model::{Action, Digest, Kind, ObjectKey, Operation, marks};
use serde_json::{Map, Value, json};

use super::remove;
use crate::{
    copy::{Body, bytes, object_field},
    health::conditions,
};

const JOB_LABELS: [&str; 4] = [
    "controller-uid",
    "job-name",
    "batch.kubernetes.io/controller-uid",
    "batch.kubernetes.io/job-name",
];

/// The Jobs that one record remembers. Those that were started longest ago make room.
const MOST_JOBS: usize = 2000;
/// The contents that it remembers of each, so that a rollback does not run an earlier one again.
const MOST_CONTENTS: usize = 5;
/// In an entry, it comes before the digest of content whose run failed.
const FAILED: &str = "failed:";

fn is_job(kind: &Kind) -> bool {
    kind.as_str() == "Job.batch"
}

pub(super) fn strip(job: &mut Value) {
    if job["spec"]["manualSelector"] != true {
        remove(job, "/spec", &["selector"]);
        remove(job, "/metadata/labels", &JOB_LABELS);
        remove(job, "/spec/template/metadata/labels", &JOB_LABELS);
    }
}

/// Removes the labels by which the API server ties the pods to one Job.
pub(crate) fn strip_pod_labels(kind: &Kind, object: &mut Value) {
    if is_job(kind) && object["spec"]["manualSelector"] != true {
        remove(object, "/spec/template/metadata/labels", &JOB_LABELS);
    }
}

/// Whether `object` is a Job that its cluster deletes once it has finished.
pub(crate) fn expires(kind: &Kind, object: &Value) -> bool {
    is_job(kind) && object["spec"]["ttlSecondsAfterFinished"].is_number()
}

/// How far a Job had come when it was deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobEnd {
    /// It had not finished.
    Interrupted,
    /// It had failed.
    Failed,
    /// It had succeeded.
    Complete,
}

/// How far the deleted `object` had come. `None` if it is not a Job that expires.
pub fn job_end(kind: &Kind, object: &Value) -> Option<JobEnd> {
    let holds = |type_| conditions::find_true(object, type_).is_some();
    expires(kind, object).then(|| match (holds("Failed"), holds("Complete")) {
        (true, _) => JobEnd::Failed,
        (_, true) => JobEnd::Complete,
        _ => JobEnd::Interrupted,
    })
}

/// Keeps the pod template's label map in an apply. Without it, the server would drop the labels that tie pods to the Job.
pub(crate) fn keep_job_labels(kind: &Kind, object: &mut Value) {
    if let Some(template) = object.pointer_mut("/spec/template").filter(|_| is_job(kind)) {
        object_field(object_field(template, "metadata"), "labels");
    }
}

/// One Job's entry in the record of its namespace.
#[derive(Clone, Debug)]
pub struct JobRecord {
    config_map: ObjectKey,
    job: String,
    /// The digest of its spec, and of that with the host's defaults, as another manifest may spell them out.
    content: [Digest; 2],
}

impl JobRecord {
    /// The entry for the copy at `key` with `body`, if that is a Job.
    pub(crate) fn of(federation: &str, key: &ObjectKey, body: &Body) -> Option<Self> {
        is_job(key.kind()).then(|| {
            let content = [body, &body.with_host_values()].map(|body| {
                // A change to these, or to the Job's labels, would not have run it again either.
                let mut spec = body.to_value()["spec"].take();
                remove(&mut spec, "", &["suspend", "ttlSecondsAfterFinished"]);
                Digest::of(&spec)
            });
            let name = format!("confed-jobs-{federation}");
            let config_map = ObjectKey::new(Kind::config_map(), key.namespace(), &name);
            Self { config_map, job: key.name().into(), content }
        })
    }

    /// Reads the record.
    pub fn read(&self) -> Operation {
        Operation::new(self.config_map.clone(), Action::Read)
    }

    /// Whether `record` says that the Job was started with this content.
    pub fn is_in(&self, record: &Value) -> bool {
        let entry = record["data"][&self.job].as_str().unwrap_or_default();
        entry.split(' ').filter_map(Digest::parse).any(|it| self.content.contains(&it))
    }

    /// Whether `record` says that the run with this content failed.
    pub fn has_failed_in(&self, record: &Value) -> bool {
        failures(record["data"][&self.job].as_str().unwrap_or_default())
            .any(|it| self.content.contains(&it))
    }

    /// The write that adds to `record` that the run with this content failed.
    pub fn write_failure(&self, record: &Value) -> Operation {
        let entry = record["data"][&self.job].as_str().unwrap_or_default();
        let data = json!({&self.job: format!("{entry} {FAILED}{}", self.content[0])});
        let metadata = json!({"resourceVersion": record["metadata"]["resourceVersion"]});
        let patch = json!({"metadata": metadata, "data": data});
        Operation::new(self.config_map.clone(), Action::Patch(bytes(&patch)))
    }

    /// The write that puts the entry in `record`, for the Job as the member has it.
    pub fn write(&self, record: Option<&Value>, job: &Value) -> Operation {
        let started = job["metadata"]["creationTimestamp"].as_str().unwrap_or_default();
        let before =
            record.and_then(|record| record["data"][&self.job].as_str()).unwrap_or_default();
        let earlier =
            before.split(' ').filter_map(Digest::parse).filter(|it| !self.content.contains(it));
        let contents = self.content.into_iter().chain(earlier).take(2 * MOST_CONTENTS);
        let entry =
            contents.fold(started.to_owned(), |entry, content| format!("{entry} {content}"));
        let failed = failures(before).filter(|it| !self.content.contains(it));
        let failed: Vec<_> = failed.filter(|it| entry.contains(&it.to_string())).collect();
        let entry = failed.iter().fold(entry, |entry, it| format!("{entry} {FAILED}{it}"));
        let mut data = Map::from_iter([(self.job.clone(), entry.into())]);
        let action = match record {
            Some(record) => {
                let others = record["data"].as_object().into_iter().flatten();
                let mut others: Vec<_> = others.filter(|(job, _)| **job != self.job).collect();
                others.sort_unstable_by_key(|(_, entry)| std::cmp::Reverse(entry.as_str()));
                let evicted = others.into_iter().skip(MOST_JOBS - 1);
                data.extend(evicted.map(|(job, _)| (job.clone(), Value::Null)));
                let patch = json!({"metadata": {"uid": record["metadata"]["uid"]}, "data": data});
                Action::Patch(bytes(&patch))
            }
            None => {
                let metadata = json!({"name": self.config_map.name(), "labels": {marks::INTERNAL: "job-record"}});
                Action::Create(bytes(
                    &json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}),
                ))
            }
        };
        Operation::new(self.config_map.clone(), action)
    }
}

/// The contents whose runs failed, by one entry of a record.
fn failures(entry: &str) -> impl Iterator<Item = Digest> {
    entry.split(' ').filter_map(|word| Digest::parse(word.strip_prefix(FAILED)?))
}
