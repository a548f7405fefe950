//! `withDependencies`: the ConfigMaps and Secrets that a workload brings.

use confed_api::{Problem, Reason, Source};
use confed_model::{Kind, ObjectKey};
use serde_json::Value;

use super::{Resolver, items::Selected};
use crate::{
    Item, Lookup,
    copy::{dependencies, never_copied},
    kinds::platform::published_by_platform,
};

impl Resolver<'_> {
    /// While a workload or one of its dependencies cannot be read, it may bring any ConfigMap or Secret.
    pub(super) fn add_unread_dependencies(&mut self, rule: &Source, namespace: Option<&str>) {
        if rule.with_dependencies {
            let unread =
                [Kind::config_map(), Kind::secret()].map(|it| self.unread(it, namespace, None));
            self.plan.unread.extend(unread);
        }
    }

    pub(super) fn add_dependencies(&mut self, workload: &mut Item, rule: &Source, object: &Value) {
        let Some(dependencies) = dependencies(object) else {
            let message = "withDependencies needs a pod template, and this object has none";
            let problem = Problem::new(Reason::InvalidSource, message);
            return self.plan.problems.push(problem.about(&workload.source));
        };
        let namespace = workload.source.namespace().to_owned();
        workload.needs.clear();
        for dependency in dependencies {
            let source = ObjectKey::new(dependency.kind, &namespace, &dependency.name);
            let is_cluster_local = |object: &Value| {
                never_copied(source.kind(), source.name(), object).is_some()
                    || published_by_platform(&source, object).is_some()
            };
            if is_cluster_local(&Value::Null) {
                continue;
            }
            match self.objects(&Lookup::core(&source)).as_deref() {
                None => self.add_unread_dependencies(rule, Some(&namespace)),
                // Members often have their own. It is still needed, so an earlier copy stays.
                Some([]) if dependency.optional && dependency.pulls_images => {}
                Some([]) if dependency.optional => continue,
                Some([]) => {
                    let message =
                        format!("{} needs it, and it does not exist on the host", workload.source);
                    self.add_missing(&source, None, &message);
                }
                Some([it, ..])
                    if is_cluster_local(it) || self.why_never_copied(&source, it).is_some() =>
                {
                    continue;
                }
                Some([object, ..]) => self.insert(self.item(&source, object, None)),
            }
            let selected = Selected { policy: self.policy, source: &source, position: None };
            workload.needs.push(selected.key());
        }
    }
}
