//! An object as it was just read in a member.

use serde_json::Value;

/// What a read of the object, made just now, gave.
#[derive(Clone)]
#[non_exhaustive]
pub struct Live {
    /// The object, whoever's it is. `None` if nothing has the name.
    pub object: Option<Value>,
    /// An autoscaler sets its replica count.
    pub autoscaled: bool,
}

impl Live {
    /// The result of a read. `autoscalers` are the HorizontalPodAutoscalers of its namespace, if they were asked for.
    pub fn new(object: Option<Value>, autoscalers: &[Value]) -> Self {
        let autoscaled = object.as_ref().is_some_and(|object| {
            let targets = |autoscaler: &Value| {
                let target = &autoscaler["spec"]["scaleTargetRef"];
                target["kind"] == object["kind"] && target["name"] == object["metadata"]["name"]
            };
            // Other autoscalers show in who last used the scale subresource; a person's kubectl is not one.
            let scaled = |entry: &Value| {
                entry["subresource"] == "scale"
                    && !entry["manager"].as_str().is_some_and(|name| name.starts_with("kubectl"))
            };
            autoscalers.iter().any(targets)
                || object["metadata"]["managedFields"].as_array().into_iter().flatten().any(scaled)
        });
        Self { object, autoscaled }
    }
}
