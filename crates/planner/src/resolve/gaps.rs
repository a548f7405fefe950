//! What a source that cannot be read might have brought.

use confed_api::Source;
use confed_model::Kind;

use super::{Resolver, items::stages};
use crate::plan::Gap;

impl Resolver<'_> {
    pub(super) fn add_gap(&mut self, rule: &Source, namespace: Option<&str>) {
        let name = rule.rename.clone().or_else(|| rule.name.clone());
        self.push_gap(
            rule.group_kind(),
            namespace,
            name,
            stages(self.policy, &rule.group_kind(), rule.rollout),
        );
        self.add_dependency_gaps(rule, namespace);
    }

    /// While a workload or one of its dependencies cannot be read, there is no telling what it brings.
    pub(super) fn add_dependency_gaps(&mut self, rule: &Source, namespace: Option<&str>) {
        for kind in
            [Kind::config_map(), Kind::secret()].into_iter().filter(|_| rule.with_dependencies)
        {
            let staged = stages(self.policy, &kind, None);
            self.push_gap(kind, namespace, None, staged);
        }
    }

    fn push_gap(
        &mut self,
        kind: Kind,
        namespace: Option<&str>,
        name: Option<String>,
        staged: bool,
    ) {
        let own = self.policy.owner.namespace();
        let namespace =
            own.or(namespace.filter(|_| self.policy.spec.target.is_none())).map(Into::into);
        self.gaps.push(Gap { kind, namespace, name, staged });
    }
}
