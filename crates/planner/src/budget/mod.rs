//! What the Propagations of one namespace may cost together.
//!
//! A [`Meter`] stops a plan while it is being made, and the [`Ledger`] adds up the plans of each
//! namespace, oldest first. A plan that does not fit becomes a gap: it wants nothing, and holds every
//! copy that it may have.

mod ledger;
mod meter;

use std::sync::Arc;

use confed_api::{Override, Problem, Reason};
use confed_model::budget::{SOURCE_BYTES, weight};

pub(crate) use self::{ledger::Ledger, meter::Meter};
use crate::{Item, Plan, copy::Body, plan::UnreadSource};

/// The most that may be rendered to decide about one key in one member, which is done in one go.
pub(crate) const RENDERED_PER_KEY: usize = 16 << 20;

/// Why a Propagation that was cut down to a [stub](confed_model::budget::stub) cannot be decoded.
pub(crate) const TOO_MANY_SPECS: &str = "the namespace has more than 8,192 Propagations, or they take more than 64 MiB, so this one is \
     not read and its copies stay as they are; delete or shorten some";

/// What some plans cost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// Distinct reads of the host: a name or a selector each.
    pub(crate) lookups: usize,
    /// The objects that those gave, each time that they were asked.
    pub(crate) matches: usize,
    pub(crate) items: usize,
    /// Items times placed members.
    pub(crate) copies: usize,
    /// The memory that bodies take besides their sources.
    pub(crate) built: usize,
    /// The bytes that are rendered for one member.
    pub(crate) rendered: usize,
    /// The size of one plan's distinct bodies. It bounds the time of a build, and so is not added up.
    pub(crate) content: usize,
}

impl Usage {
    /// What a namespace has too much of with this usage, if anything.
    pub(crate) fn excess(&self) -> Option<&'static str> {
        let limits = [
            (self.lookups, 20_000, "more than 20,000 names and selectors to read"),
            (self.matches, 500_000, "more than 500,000 matches of names and selectors"),
            (self.items, 50_000, "more than 50,000 objects to copy"),
            (self.copies, 5_000_000, "more than 5,000,000 copies in all members"),
            (self.built, 128 << 20, "more than 128 MiB of content that is built from sources"),
            (self.rendered, 256 << 20, "more than 256 MiB to render for each member"),
            (self.content, 512 << 20, "more than 512 MiB of distinct content in one Propagation"),
        ];
        limits.into_iter().find(|(used, most, _)| used > most).map(|(.., what)| what)
    }

    fn plus(self, other: Self) -> Self {
        Self { content: other.content, ..self.combined(other, usize::saturating_add) }
    }

    fn minus(self, other: Self) -> Self {
        self.combined(other, usize::saturating_sub)
    }

    fn combined(self, other: Self, with: fn(usize, usize) -> usize) -> Self {
        Self {
            lookups: with(self.lookups, other.lookups),
            matches: with(self.matches, other.matches),
            items: with(self.items, other.items),
            copies: with(self.copies, other.copies),
            built: with(self.built, other.built),
            rendered: with(self.rendered, other.rendered),
            content: 0,
        }
    }

    /// This usage once `new` has replaced `old`. It never falls, so it may be too high until the next build.
    pub(crate) fn grown(mut self, old: &Item, new: &Item, overrides: &[Override]) -> Self {
        let growth = |size: fn(&Body) -> usize| {
            let [old, new] = [old, new].map(|item| item.body.as_ref().map_or(0, size));
            new.saturating_sub(old)
        };
        self.built += growth(Body::own_size);
        self.content += growth(Body::size);
        if new.substitute || overrides.iter().any(|rule| new.is_changed_by(rule)) {
            self.rendered += growth(Body::size);
        }
        self
    }
}

/// About how many bytes `rule` adds to the work of a render.
pub(crate) fn override_cost(rule: &Override) -> usize {
    const OPERATION: usize = 64;
    let data = rule.data.iter().map(|(key, text)| OPERATION + key.len() + text.len());
    let patch = rule.patch.iter().chain(rule.files.iter().flat_map(|file| &file.patch));
    let patch = patch.map(|it| OPERATION + it.path.len() + it.value.as_ref().map_or(0, weight));
    data.chain(patch).sum::<usize>() + rule.images.len() * OPERATION
}

/// The problem of a source that the host's reader has no room for.
pub(crate) fn too_many_source_bytes(namespace: Option<&str>) -> Problem {
    let excess = format!("more than {} MiB of sources", SOURCE_BYTES >> 20);
    over_budget(namespace.unwrap_or_default(), &excess)
}

pub(crate) fn too_many_renders() -> Problem {
    let message = format!(
        "other Propagations render more than {} MiB for this one name; keep one of them",
        RENDERED_PER_KEY >> 20
    );
    Problem::new(Reason::OverBudget, message)
}

fn over_budget(namespace: &str, excess: &str) -> Problem {
    let scope = match namespace {
        "" => "the cluster scope".to_owned(),
        namespace => format!("the namespace {namespace}"),
    };
    let message = format!(
        "{scope} would have {excess}, so these copies stay as they are; copy less, or use several namespaces"
    );
    Problem::new(Reason::OverBudget, message)
}

impl Plan {
    /// Turns all that comes from `namespace` into a gap.
    pub(crate) fn refuse(&mut self, namespace: &str, excess: &str) {
        let policy = Arc::clone(&self.policy);
        let is_tenant = policy.owner.namespace().is_some();
        let mut kinds = policy.listed_kinds();
        for content in [&mut self.immediate, &mut self.staged] {
            let items = &mut Arc::make_mut(content).items;
            let refused = items.extract_if(|_, it| is_tenant || it.source.namespace() == namespace);
            kinds.extend(refused.map(|(key, _)| key.kind().clone()));
            items.shrink_to_fit();
        }
        if is_tenant {
            self.problems.retain(|problem| problem.reason == Reason::InvalidSelector);
            self.problems.shrink_to_fit();
            self.unpacked = None;
            (self.unread, self.loading, self.over_budget) = (Vec::new(), false, true);
        }
        let scope = (is_tenant || policy.spec.target.is_none()).then(|| namespace.to_owned());
        let parts = [false].into_iter().chain(policy.spec.rollout.is_some().then_some(true));
        for staged in parts {
            let gap = |kind| UnreadSource { kind, namespace: scope.clone(), name: None, staged };
            self.unread.extend(kinds.iter().cloned().map(gap));
        }
        self.overlaps = true;
        self.problems.insert(0, over_budget(namespace, excess));
    }
}
