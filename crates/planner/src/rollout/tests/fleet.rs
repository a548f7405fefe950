//! Members that hold one ConfigMap and two Secrets, and run workloads that read them all.

use std::{sync::Arc, task::Poll};

use confed_api::Problem;
use confed_model::{Kind, MemberName, ObjectKey};
use jiff::Timestamp;

use crate::Member;
use crate::rollout::{
    Delivery, DueRevisions, KeyChange, PodFailure, ReleaseDiff, Revision, RolloutMember, Stores,
    WorkloadHealth,
};

/// How many seconds new pods take to start, or to show that they crash.
const START: i64 = 2;

/// A revision, and the values of the Secrets.
pub(super) type Data = (Option<Revision>, [Revision; 2]);

#[derive(Clone, Debug, PartialEq)]
pub(super) struct App {
    pub(super) stamp: Option<String>,
    /// What its newest pods read.
    pub(super) runs: Data,
    pub(super) started: i64,
    /// They were started after the copy at [`spare_key`] had been pruned.
    pub(super) lacks_spare: bool,
    pub(super) restarts: usize,
    /// The member refuses to stamp it, and a request for that is open.
    pub(super) refuses: bool,
    pub(super) refusing: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Site {
    pub(super) name: MemberName,
    pub(super) cluster: Arc<Member>,
    pub(super) stage: usize,
    pub(super) up: bool,
    /// It is down, and that has not been noticed yet.
    pub(super) silent: bool,
    /// The watch of its pods fails.
    pub(super) blind: bool,
    /// The watch of its copies fails.
    pub(super) unwatched: bool,
    /// The copy at [`spare_key`] has not been pruned.
    pub(super) has_spare: bool,
    pub(super) holds: Data,
    pub(super) apps: Vec<App>,
    /// The names of its workloads are padded with zeros to this length.
    pub(super) name_length: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Fleet {
    pub(super) sites: Vec<Site>,
    /// The Secrets on the host. They are named like revisions, and fail like them.
    pub(super) secrets: [Revision; 2],
    pub(super) second: i64,
    /// The members' copies of the Secrets can be read.
    pub(super) shows_copies: bool,
}

/// How a revision named `crash-STAGE-N`, `hang-STAGE-N` or `sick-STAGE-N` fails, and from which stage on.
pub(super) fn flaw(revision: &Revision) -> Option<(&str, usize)> {
    let mut words = revision.as_str().split('-');
    Some((words.next().filter(|how| *how != "good")?, words.next()?.parse().ok()?))
}

pub(super) fn app_key(number: usize) -> ObjectKey {
    ObjectKey::new(Kind::new("apps", "Deployment"), "shop", &number.to_string())
}

pub(super) fn secret_key(number: usize) -> ObjectKey {
    ObjectKey::new(Kind::secret(), "shop", &number.to_string())
}

/// A ConfigMap that every workload requires, and that only the revision [`REMOVAL`] lacks.
pub(super) fn spare_key() -> ObjectKey {
    ObjectKey::new(Kind::config_map(), "shop", "spare")
}

pub(super) const REMOVAL: &str = "good-without-spare";

pub(super) fn is_removal(revision: Option<&Revision>) -> bool {
    revision.is_some_and(|it| it.as_str() == REMOVAL)
}

pub(super) fn first_secrets() -> [Revision; 2] {
    ["good-a".into(), "good-b".into()]
}

impl Site {
    pub(super) fn new(number: usize, stage: usize, apps: usize) -> Self {
        let app = App {
            stamp: None,
            runs: (None, first_secrets()),
            started: -START,
            lacks_spare: false,
            restarts: 0,
            refuses: false,
            refusing: false,
        };
        let spec = serde_json::json!({"credentials": {"secretName": "member"}});
        let resource =
            serde_json::json!({"metadata": {"name": format!("m{number}")}, "spec": spec});
        let cluster = Arc::new(Member::new(&serde_json::from_value(resource).unwrap()));
        Self {
            name: cluster.name.clone(),
            cluster,
            stage,
            up: true,
            silent: false,
            blind: false,
            unwatched: false,
            has_spare: true,
            holds: (None, first_secrets()),
            apps: vec![app; apps],
            name_length: 0,
        }
    }

    fn failure<'a>(&self, app: &'a App) -> Option<&'a str> {
        if app.lacks_spare {
            return Some("crash");
        }
        let flaws = app.runs.0.iter().chain(&app.runs.1).filter_map(flaw);
        flaws.filter(|(how, from)| *how != "sick" && self.stage >= *from).map(|(how, _)| how).min()
    }

    /// The value of its metric.
    pub(super) fn errors(&self) -> f64 {
        let flaw = self.holds.0.as_ref().and_then(flaw);
        f64::from(flaw.is_some_and(|(how, from)| how == "sick" && self.stage >= from))
    }

    pub(super) fn is_rolled(&self, app: &App, second: i64) -> bool {
        second >= app.started + START && self.failure(app).is_none()
    }
}

impl Fleet {
    pub(super) fn now(&self) -> Timestamp {
        Timestamp::from_second(self.second).unwrap()
    }

    /// Whether some workload's pods have come up or crashed just now.
    pub(super) fn has_news(&self) -> bool {
        self.sites.iter().flat_map(|site| &site.apps).any(|app| app.started + START == self.second)
    }

    /// The values of the Secrets in `due`.
    pub(super) fn values(&self, due: &DueRevisions) -> [Revision; 2] {
        [0, 1].map(|at| match due.values.iter().find(|it| it.key == secret_key(at)) {
            Some(value) => value.due.clone().unwrap_or_else(|| first_secrets()[at].clone()),
            None => self.secrets[at].clone(),
        })
    }

    fn site(&self, member: &RolloutMember) -> &Site {
        self.sites.iter().find(|site| site.name == member.name).unwrap()
    }
}

impl Stores for Fleet {
    fn has(&self, _: &Revision) -> bool {
        true
    }

    /// Its revisions have no files.
    fn broken_files(&self, _: &Revision, _: &Revision) -> Vec<confed_api::Problem> {
        Vec::new()
    }

    fn have_same_source(&self, values: [&Revision; 2]) -> bool {
        values[1].as_str().strip_suffix("-retargeted") == Some(values[0].as_str())
    }

    fn held_value(&self, member: &RolloutMember, item: &ObjectKey) -> Poll<Option<Revision>> {
        let value = &self.site(member).holds.1[item.name().parse::<usize>().unwrap()];
        Poll::Ready(self.shows_copies.then(|| value.clone()))
    }

    fn is_unused_dependency(&self, _: &ObjectKey, _: &Revision) -> bool {
        false
    }

    fn is_used_by_outgoing_revision(&self, _: &ObjectKey) -> bool {
        false
    }

    fn diff(
        &self,
        member: &RolloutMember,
        last: Option<&Delivery>,
        due: &DueRevisions,
    ) -> Result<ReleaseDiff, Vec<ObjectKey>> {
        let (revision, values) = (due.revision.as_ref(), self.values(due));
        let fingerprint = format!("{} {} {revision:?}", values[0], values[1]);
        let mut change = ReleaseDiff { fingerprint, ..ReleaseDiff::default() };
        let app = ObjectKey::new(Kind::config_map(), "shop", "app");
        change.covered = [app.clone(), spare_key(), secret_key(0), secret_key(1)].into();
        change.configuration.push(app.clone());
        let Some(last) = last else { return Ok(change) };
        match (is_removal(last.revision.as_ref()), is_removal(revision)) {
            _ if last.revision.is_none() || last.revision.as_ref() == revision => {}
            (_, true) => {
                change.staged.push(spare_key());
                change.keys.insert(spare_key(), KeyChange::deletion());
            }
            (true, _) if self.site(member).has_spare => change.retained.push(spare_key()),
            (true, _) => change.staged.push(spare_key()),
            _ => change.staged.push(app),
        }
        let before = last.fingerprint.split(' ').zip(&values).enumerate();
        let changed = before.filter(|(_, (before, value))| *before != value.as_str());
        change.immediate.extend(changed.map(|(at, _)| secret_key(at)));
        Ok(change)
    }

    fn is_read(&self, member: &RolloutMember, _: &ObjectKey) -> bool {
        !self.site(member).apps.is_empty()
    }

    fn consumers(&self, member: &RolloutMember, _: &ObjectKey, _: &KeyChange) -> Vec<ObjectKey> {
        assert!(self.site(member).up, "asked about a member that is down");
        let Site { apps, name_length, .. } = self.site(member);
        let padded = |key: ObjectKey| {
            let name = format!("{:0>name_length$}", key.name());
            ObjectKey::new(key.kind().clone(), key.namespace(), &name)
        };
        (0..apps.len()).map(app_key).map(padded).collect()
    }

    fn health(
        &self,
        member: &RolloutMember,
        workload: &ObjectKey,
        stamp: Option<&str>,
        _: Timestamp,
    ) -> Option<WorkloadHealth> {
        let site = self.site(member);
        assert!(site.up, "asked about a member that is down");
        let app = site.apps.get(workload.name().parse::<usize>().ok()?)?;
        let stamped = stamp.is_some() && stamp == app.stamp.as_deref();
        let crashing = self.second >= app.started + START && site.failure(app) == Some("crash");
        let failure = crashing.then(|| PodFailure { pod: "pod".into(), start_error: None });
        Some(WorkloadHealth {
            stamped,
            rolled: site.is_rolled(app, self.second),
            failing: crashing,
            template: app.stamp.clone().unwrap_or_default(),
            desired: 1,
            available: u32::from(
                (app.runs.0.is_none() && site.failure(app).is_none())
                    || site.is_rolled(app, self.second),
            ),
            patching: app.refusing,
            refusal: app.refusing.then(|| Problem::new("RestartRefused", "no")),
            crash_loop: failure.clone().filter(|_| stamped),
            any_crash_loop: failure,
            required: Arc::new([(spare_key(), None)].into()),
            ..WorkloadHealth::default()
        })
    }
}
