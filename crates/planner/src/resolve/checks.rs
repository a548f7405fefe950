//! What a spec may not ask for.

use confed_api::{Problem, Reason, Selector, Source};
use confed_model::{Kind, marks};

use super::Resolver;
use crate::{Policy, kinds::rbac};

const NEEDS_CLUSTER_PROPAGATION: &str = "other namespaces and RBAC kinds need a ClusterPropagation";

pub(super) fn invalid(message: &str) -> Result<(), Problem> {
    Err(Problem::new(Reason::InvalidSource, message))
}

impl Resolver<'_> {
    /// The schema refuses most of this too, but what is stored need not have passed today's schema.
    pub(super) fn check_source(&self, rule: &Source) -> Result<(), Problem> {
        self.check_kind(&rule.group_kind())?;
        let policy = self.policy;
        let reaches_out = rule.namespace.is_some()
            || rule.namespace_selector.is_some()
            || policy.spec.target.is_some();
        if policy.owner.namespace().is_some() && reaches_out {
            return invalid(NEEDS_CLUSTER_PROPAGATION);
        }
        if rule.name.is_some() == rule.selector.is_some()
            || (rule.rename.is_some() && rule.name.is_none())
        {
            return invalid("give either name, which as needs, or selector");
        }
        let mut selectors = rule.selector.iter().chain(&rule.namespace_selector);
        selectors.try_for_each(Selector::validate).or_else(|error| invalid(&error))
    }

    pub(super) fn check_kind(&self, kind: &Kind) -> Result<(), Problem> {
        let allowed = &self.installation.allowed_kinds;
        if kind.group() == marks::GROUP {
            return invalid("confed's own resources are never copied");
        }
        if !allowed.contains(kind) {
            let message = match allowed.iter().find(|it| it.name() == kind.name()) {
                Some(meant) => {
                    format!("{kind} is not an allowed kind, but {meant} is; give its apiVersion")
                }
                None => format!(
                    "{kind} is not an allowed kind; an administrator can add it to the chart's values, or with --allow-kind"
                ),
            };
            return Err(Problem::new(Reason::KindNotAllowed, message));
        }
        if self.policy.owner.namespace().is_some() && kind.group() == rbac::GROUP {
            return invalid(NEEDS_CLUSTER_PROPAGATION);
        }
        Ok(())
    }

    pub(super) fn check_unpack(&self, rule: &Source) -> Result<(), Problem> {
        let Some(unpack) = &rule.unpack else { return Ok(()) };
        let own = &self.installation.namespace;
        let shapes_one = rule.rename.is_some() || rule.keys.is_some() || rule.secret_type.is_some();
        if !rule.group_kind().is_config() || shapes_one || rule.with_dependencies {
            return invalid("unpack is for a ConfigMap or Secret, without as, keys or type");
        }
        if rule.is_per_member() {
            return invalid(
                "a bundle is the same for all members, so its name takes no placeholder",
            );
        }
        if unpack.digest.is_some() && rule.name.is_none() {
            return invalid("a digest pins one bundle, so it needs name instead of selector");
        }
        if self.policy.owner.namespace().is_some() {
            if unpack.kinds.is_none() {
                return invalid("a Propagation must say in unpack.kinds what its bundle may hold");
            }
        } else if rule.namespace.is_none() {
            return invalid("give the namespace of the bundle");
        } else if unpack.digest.is_none() && rule.namespace.as_ref() != Some(own) {
            let message = format!(
                "a ClusterPropagation unpacks only a bundle whose digest it pins, as `confed pack` writes it, or one in {own}"
            );
            return Err(Problem::new(Reason::SourceRefused, message));
        }
        let kinds = unpack.kinds().unwrap_or_default();
        kinds.iter().try_for_each(|kind| self.check_kind(kind))
    }
}

/// A malformed selector matches no member or namespace, which must not be taken as a reason to prune.
pub(super) fn invalid_selectors(policy: &Policy) -> impl Iterator<Item = Problem> {
    let spec = &policy.spec;
    let overrides = spec.overrides.iter().filter_map(|rule| rule.placement.as_ref());
    let stages =
        spec.rollout.iter().flat_map(|rollout| &rollout.stages).map(|stage| &stage.placement);
    let placements = [&spec.placement].into_iter().chain(overrides).chain(stages);
    let selectors = placements
        .flat_map(|placement| &placement.selector)
        .chain(spec.target.iter().flat_map(|target| &target.namespace_selector));
    selectors.filter_map(|selector| {
        Some(Problem::new(Reason::InvalidSelector, selector.validate().err()?))
    })
}
