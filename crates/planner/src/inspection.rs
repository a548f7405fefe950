//! The live reads that a decision asks for, and their result.

use serde_json::Value;

use crate::{JobRecord, Write, kinds::workloads::autoscaling};

/// The reads that a decision needs.
#[derive(Clone, Debug)]
pub struct Inspection {
    /// The API version to read the object in.
    pub version: String,
    /// Also find out whether the member has started this Job before.
    pub job_record: Option<JobRecord>,
    /// Also find out what this create would give, by its [`fresh_create`](Write::fresh_create).
    pub fresh: Option<Write>,
}

impl Inspection {
    /// A read of the object alone.
    pub fn at(version: &str) -> Self {
        Self { version: version.into(), job_record: None, fresh: None }
    }
}

/// The result of an [`Inspection`].
#[derive(Clone, Default)]
pub struct Live {
    /// The object, whoever owns it. `None` if nothing has the name.
    pub object: Option<Value>,
    /// An autoscaler sets its replica count.
    pub autoscaled: bool,
    /// A HorizontalPodAutoscaler targets the object.
    pub has_horizontal_autoscaler: bool,
    /// Whether the member has started this Job with the wanted content, if that was asked.
    pub job_started: Option<bool>,
    /// That run failed, and the Job has been deleted since.
    pub job_failed: bool,
    /// What a create would give, if that was asked. Null if the member would not say.
    pub fresh: Option<Value>,
}

impl Live {
    /// The result of a read. `autoscalers` are the HorizontalPodAutoscalers of its namespace, if they are known.
    pub fn new(object: Option<Value>, autoscalers: Option<&[Value]>) -> Self {
        let scaled = object.as_ref().unwrap_or(&Value::Null);
        let (autoscaled, has_horizontal_autoscaler) = autoscaling(scaled, autoscalers);
        Self { object, autoscaled, has_horizontal_autoscaler, ..Self::default() }
    }
}
