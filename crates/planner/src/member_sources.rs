//! An item whose source differs by member, such as the Secret `db-${member.name}`.
//!
//! It has a part for each member. Its own body has no content, and only stands for the parts in
//! comparisons and in the names of revisions. So no path can give one member's part to another.

use std::{collections::BTreeMap, sync::Arc};

use confed_model::{Digest, MemberName, ObjectKey};
use serde_json::json;

use crate::{Item, Member, copy::Body};

/// For each member, the item that is made of its own source.
pub type MemberParts = BTreeMap<MemberName, Arc<Item>>;

impl Item {
    /// The same item, with `parts` in the place of its body.
    pub fn with_parts(mut self, parts: MemberParts) -> Self {
        let entries = parts.iter().map(|(member, part)| {
            let body = part.body.as_ref().ok().map(|body| body.digest().to_string());
            json!([member, part.source, body])
        });
        let digest = Digest::of(&entries.collect()).to_string();
        let stand_in = json!({"metadata": {"annotations": {"confed.dev/parts": digest}}});
        self.body = Body::new(self.key.kind(), stand_in);
        self.parts = Some(Arc::new(parts));
        self
    }

    /// Its parts, if its source differs by member.
    pub fn parts(&self) -> Option<&MemberParts> {
        self.parts.as_deref()
    }

    /// Its parts if it has any, and else itself.
    pub fn each_source(&self) -> impl Iterator<Item = &Self> {
        let parts = self.parts().into_iter().flat_map(BTreeMap::values).map(Arc::as_ref);
        parts.chain(self.parts.is_none().then_some(self))
    }

    /// What `member` is given: its part, or the item itself if that is the same for all.
    pub fn for_member(&self, member: &Member) -> Option<&Self> {
        self.parts().map_or(Some(self), |parts| parts.get(&member.name).map(Arc::as_ref))
    }

    /// Where the source of its copies in `member` is.
    pub fn source_in(&self, member: &Member) -> &ObjectKey {
        &self.for_member(member).unwrap_or(self).source
    }

    /// Whether `key` is its source in any member.
    pub fn has_source(&self, key: &ObjectKey) -> bool {
        self.each_source().any(|it| it.source == *key)
    }

    /// Whether its copies have one name in all members. A member without a part, as in a revision
    /// from before it joined, then keeps what it has under that name.
    pub(crate) fn is_renamed(&self) -> bool {
        self.key.name() != self.source.name()
    }
}
