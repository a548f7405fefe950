//! One seat for each real cluster, so that a cluster registered twice is served once.

use std::collections::HashMap;

use confed_model::{MemberName, ResourceVersion};
use serde_json::Value;

/// Which member speaks for each cluster ID.
///
/// Only a member that has the seat gets a `status.clusterID`. So the seats outlive the process,
/// and after a restart a member keeps its own however slow it is to answer.
#[derive(Default)]
pub(crate) struct Seats {
    members: HashMap<MemberName, Candidate>,
    taken: HashMap<String, MemberName>,
}

struct Candidate {
    cluster_id: Option<String>,
    seniority: Seniority,
}

/// What decides which of several MemberClusters for one cluster is served.
#[derive(Clone, Debug)]
pub struct Seniority {
    seat: Option<String>,
    created: String,
    version: ResourceVersion,
}

impl Seniority {
    /// That of the MemberCluster `object`.
    pub fn of(object: &Value) -> Self {
        let seat = object["status"]["clusterID"].as_str().filter(|id| !id.is_empty());
        let created = object["metadata"]["creationTimestamp"].as_str().unwrap_or_default();
        let version = ResourceVersion::of(object);
        Self { seat: seat.map(str::to_owned), created: created.to_owned(), version }
    }

    /// The rank of `member` for `cluster_id`. The least goes first: who has its seat, then the older.
    pub fn rank<'a>(&'a self, member: &'a MemberName, cluster_id: &str) -> impl Ord + use<'a> {
        (self.seat.as_deref() != Some(cluster_id), &self.created, self.version, member)
    }
}

impl Seats {
    /// Notes a MemberCluster that is new to this process.
    pub(crate) fn enter(&mut self, member: &MemberName, object: &Value) {
        let seniority = Seniority::of(object);
        let cluster_id = seniority.seat.clone();
        self.members.insert(member.clone(), Candidate { cluster_id, seniority });
    }

    /// Notes the cluster that `member` really is. Returns whether that frees another's seat.
    pub(crate) fn identify(&mut self, member: &MemberName, cluster_id: &str) -> bool {
        let Some(candidate) = self.members.get_mut(member) else { return false };
        match candidate.cluster_id.replace(cluster_id.to_owned()) {
            Some(former) if former != cluster_id => {
                candidate.seniority.seat = None;
                self.taken.retain(|_, holder| holder != member);
                true
            }
            _ => false,
        }
    }

    /// Forgets a member, and frees its seat.
    pub(crate) fn leave(&mut self, member: &MemberName) {
        self.members.remove(member);
        self.taken.retain(|_, holder| holder != member);
    }

    /// The member that has the seat of `cluster_id`. A free seat goes to the best candidate.
    pub(crate) fn holder(&mut self, cluster_id: &str) -> Option<MemberName> {
        if !self.taken.contains_key(cluster_id) {
            let (first, _) = (self.members.iter())
                .filter(|(_, candidate)| candidate.cluster_id.as_deref() == Some(cluster_id))
                .min_by_key(|&(name, candidate)| candidate.seniority.rank(name, cluster_id))?;
            self.taken.insert(cluster_id.to_owned(), first.clone());
        }
        self.taken.get(cluster_id).cloned()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Members from oldest to newest, each with the cluster ID in its status.
    fn seats(members: &[(&str, &str)]) -> Seats {
        let mut seats = Seats::default();
        for (version, (name, id)) in members.iter().enumerate() {
            let metadata = json!({"resourceVersion": version.to_string()});
            seats.enter(
                &(*name).into(),
                &json!({"metadata": metadata, "status": {"clusterID": id}}),
            );
        }
        seats
    }

    #[test]
    fn a_member_keeps_its_seat_over_a_restart_without_answering() {
        let mut seats = seats(&[("older", ""), ("silent", "x")]);
        seats.identify(&"older".into(), "x");
        assert_eq!(seats.holder("x"), Some("silent".into()));
    }

    #[test]
    fn of_two_new_members_the_older_is_first() {
        let mut seats = seats(&[("z", ""), ("a", "")]);
        seats.identify(&"a".into(), "x");
        seats.identify(&"z".into(), "x");
        assert_eq!(seats.holder("x"), Some("z".into()));
    }

    #[test]
    fn a_member_pointed_at_a_served_cluster_does_not_unseat_its_holder() {
        let mut seats = seats(&[("older", "y"), ("holder", "x")]);
        assert!(seats.identify(&"older".into(), "x"));
        assert_eq!(seats.holder("x"), Some("holder".into()));
        assert_eq!(seats.holder("y"), None);
    }

    #[test]
    fn the_seat_passes_on_when_its_holder_leaves() {
        let mut seats = seats(&[("first", "x"), ("second", "")]);
        seats.identify(&"second".into(), "x");
        assert_eq!(seats.holder("x"), Some("first".into()));
        seats.leave(&"first".into());
        assert_eq!(seats.holder("x"), Some("second".into()));
    }
}
