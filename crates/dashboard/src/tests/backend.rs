//! A stand-in for the command line.

use std::cell::RefCell;

use anyhow::{Result, anyhow};
use confed_inspect::{
    Change, Diff, PropagationRow, Verb,
    doctor::{Check, Grade},
    explain::{CopyExplanation, Explanation, MemberExplanation, PropagationExplanation},
};
use confed_model::{ObjectKey, Owner};
use serde_json::json;

use super::fixtures::{edges, fail, propagation};
use crate::{Backend, Lookup, RolloutRequest, route::parse_key};

/// Answers with `text` wherever a command would quote a cluster, and records what is sent.
#[derive(Default)]
pub(super) struct Commands {
    pub(super) text: String,
    pub(super) sent: RefCell<Vec<String>>,
}

impl Backend for Commands {
    /// It has 1,000 members, which all fail.
    async fn status(&self, owner: &Owner) -> Result<PropagationRow> {
        let mut object = propagation(&owner.to_string(), &[]);
        let entry = |name| json!({"name": name, "state": "Failed"});
        let problem = |name| json!({"member": name, "object": "ConfigMap a/b", "reason": "Invalid", "message": self.text});
        object["status"]["members"] = edges(1000).into_iter().map(entry).collect();
        object["status"]["problems"] = edges(1000).into_iter().map(problem).collect();
        Ok(PropagationRow { live: true, ..PropagationRow::of(&object) })
    }

    /// In eu-1 the copy of `found` is in conflict. In eu-3 only a source is found.
    async fn look_up(&self, _: &Owner, member: &str) -> Result<Lookup> {
        let object = fail(propagation("billing/found", &["eu-1"]), 0, "Conflict", &self.text);
        let source = parse_key("ConfigMap billing/selected");
        match member {
            "eu-1" => Ok(Lookup { status: Some(PropagationRow::of(&object)), object: source }),
            "eu-3" => Ok(Lookup { status: None, object: source }),
            _ => Err(anyhow!(self.text.clone())),
        }
    }

    async fn explain(&self, object: &ObjectKey, member: Option<&str>) -> Result<Explanation> {
        let copy = CopyExplanation {
            object: object.to_string(),
            state: "Conflict".into(),
            notes: vec![self.text.clone()],
            differs_in: vec!["data.vat".into()],
            changed_by: Some("helm".into()),
            ..Default::default()
        };
        let (name, why) = (member.unwrap_or("eu-1").into(), "the selector matches it".into());
        let members =
            vec![MemberExplanation { name, chosen: true, why, unknown: None, copies: vec![copy] }];
        let (propagation, via) = ("Propagation billing/rates".into(), "sources[0] names it".into());
        let propagations =
            vec![PropagationExplanation { propagation, via, members, ..Default::default() }];
        Ok(Explanation {
            live: true,
            on_host: "it exists".into(),
            propagations,
            ..Default::default()
        })
    }

    async fn doctor(&self, _: &str) -> Result<Vec<Check>> {
        let (message, remedy) = (self.text.clone(), Some("join again: `confed join`".into()));
        Ok(vec![Check { member: None, check: "connection", grade: Grade::Failed, message, remedy }])
    }

    async fn diff(&self, _: &Owner, _: Option<&str>, _: &str) -> Result<Diff> {
        let [before, after] = ["30s", &self.text].map(|it| json!({"data": {"timeout": it}}));
        let object = "ConfigMap shop/app".into();
        let change = Change { object, verb: Verb::Update, notes: Vec::new(), before, after };
        Ok(Diff { changes: vec![change], ..Diff::default() })
    }

    async fn preview(&self, request: &RolloutRequest) -> Result<String> {
        Ok(format!("approved {} for stage {}", request.revision, self.text))
    }

    async fn act(&self, request: &RolloutRequest, effect: &str) -> Result<String> {
        self.sent.borrow_mut().push(request.owner.to_string());
        Ok(effect.into())
    }
}
