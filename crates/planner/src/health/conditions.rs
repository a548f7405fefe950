//! Health by an object's conditions, after the kstatus conventions.

use confed_model::{Health, Reason};
use serde_json::Value;

pub(super) fn all(object: &Value) -> impl Iterator<Item = &Value> {
    object["status"]["conditions"].as_array().into_iter().flatten()
}

pub(crate) fn find<'a>(object: &'a Value, type_: &str) -> Option<&'a Value> {
    all(object).find(|condition| condition["type"] == type_)
}

pub(crate) fn find_true<'a>(object: &'a Value, type_: &str) -> Option<&'a Value> {
    find(object, type_).filter(|condition| condition["status"] == "True")
}

/// Such as `Ready is False: NoIssuer: the issuer does not exist`.
pub(crate) fn describe(condition: &Value) -> String {
    let text = |field: &str| condition[field].as_str().unwrap_or_default();
    let state = format!("{} is {}", text("type"), text("status"));
    let parts = [state.as_str(), text("reason"), text("message")];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": ")
}

/// Whether `part`, a status or a condition of `object`, says that it is about an earlier spec.
pub(super) fn is_outdated(object: &Value, part: &Value) -> bool {
    // Some controllers write the number as a string.
    let observed = &part["observedGeneration"];
    let observed = observed.as_i64().or_else(|| observed.as_str()?.parse().ok());
    observed.zip(object["metadata"]["generation"].as_i64()).is_some_and(|(seen, now)| seen < now)
}

pub(super) fn outdated() -> Health {
    Health::progressing("its controller has not seen the latest change yet")
}

pub(super) fn unreported(type_: &str) -> Health {
    Health::progressing(&format!("it has no condition {type_} yet"))
}

/// What `Stalled` and `Reconciling` say. Both are present only while something is amiss.
fn abnormal(object: &Value) -> Option<Health> {
    let current = |type_| find_true(object, type_).filter(|it| !is_outdated(object, it));
    let stalled = current("Stalled").map(|it| Health::unhealthy(Reason::Stalled, &describe(it)));
    stalled.or_else(|| current("Reconciling").map(|it| Health::progressing(&describe(it))))
}

/// The health of `object`, if its condition of that type is the one that counts.
pub(crate) fn by_condition(object: &Value, type_: &str) -> Health {
    let Some(condition) = find(object, type_) else { return unreported(type_) };
    match condition["status"].as_str() {
        _ if is_outdated(object, condition) => outdated(),
        Some("True") => Health::confirmed(),
        status => abnormal(object).unwrap_or_else(|| match status {
            Some("False") => Health::unhealthy(Reason::ConditionFalse, &describe(condition)),
            _ => Health::progressing(&describe(condition)),
        }),
    }
}

/// The health of a kind that has no rules of its own.
pub(super) fn by_convention(object: &Value) -> Health {
    abnormal(object).unwrap_or_else(|| match find(object, "Ready") {
        Some(_) => by_condition(object, "Ready"),
        None if all(object).any(|it| it["type"] == "Stalled" && it["status"] == "True") => {
            outdated()
        }
        None => Health::assumed(),
    })
}
