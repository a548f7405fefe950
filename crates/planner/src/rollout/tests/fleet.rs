//! Members that hold one ConfigMap and one Secret, and run workloads that read both.

use confed_api::Problem;
use confed_model::{Kind, MemberName, ObjectKey};
use jiff::Timestamp;

use crate::rollout::{Change, Delivery, Health, Revision, World};

/// How many seconds new pods take to start, or to show that they crash.
const START: i64 = 2;

/// A revision and a Secret's serial number.
pub(super) type Data = (Option<Revision>, u32);

#[derive(Clone, Debug, PartialEq)]
pub(super) struct App {
    pub(super) stamp: Option<String>,
    /// What its newest pods read.
    pub(super) runs: Data,
    pub(super) started: i64,
    pub(super) restarts: usize,
    /// The member refuses to stamp it, and a request for that is open.
    pub(super) refuses: bool,
    pub(super) refusing: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Site {
    pub(super) name: MemberName,
    pub(super) stage: usize,
    pub(super) up: bool,
    /// It is down, and that has not been noticed yet.
    pub(super) silent: bool,
    pub(super) holds: Data,
    pub(super) apps: Vec<App>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Fleet {
    pub(super) sites: Vec<Site>,
    /// The Secret on the host.
    pub(super) secret: u32,
    pub(super) second: i64,
}

/// How a revision named `crash-STAGE-N` or `hang-STAGE-N` fails, and from which stage on.
pub(super) fn flaw(revision: &Revision) -> Option<(&str, usize)> {
    let mut words = revision.as_str().split('-');
    Some((words.next().filter(|how| *how != "good")?, words.next()?.parse().ok()?))
}

pub(super) fn app_key(number: usize) -> ObjectKey {
    ObjectKey::new(Kind::new("apps", "Deployment"), "shop", &number.to_string())
}

fn fingerprint(revision: Option<&Revision>, secret: u32) -> String {
    format!("{secret} {}", revision.map_or("", Revision::as_str))
}

impl Site {
    pub(super) fn new(number: usize, stage: usize, apps: usize) -> Self {
        let app = App {
            stamp: None,
            runs: (None, 0),
            started: -START,
            restarts: 0,
            refuses: false,
            refusing: false,
        };
        let name = format!("m{number}").as_str().into();
        Self { name, stage, up: true, silent: false, holds: (None, 0), apps: vec![app; apps] }
    }

    fn failure<'a>(&self, app: &'a App) -> Option<&'a str> {
        flaw(app.runs.0.as_ref()?).filter(|(_, from)| self.stage >= *from).map(|(how, _)| how)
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

    fn site(&self, name: &MemberName) -> &Site {
        self.sites.iter().find(|site| site.name == *name).unwrap()
    }
}

impl World for Fleet {
    fn has(&self, _: &Revision) -> bool {
        true
    }

    fn change(
        &mut self,
        _: &MemberName,
        last: Option<&Delivery>,
        revision: Option<&Revision>,
    ) -> Option<Change> {
        let mut change =
            Change { fingerprint: fingerprint(revision, self.secret), ..Change::default() };
        let Some(last) = last else { return Some(change) };
        if last.revision.is_some() && last.revision.as_ref() != revision {
            change.staged.push(ObjectKey::new(Kind::config_map(), "shop", "app"));
        }
        if last.fingerprint != fingerprint(last.revision.as_ref(), self.secret) {
            change.immediate.push(ObjectKey::new(Kind::secret(), "shop", "token"));
        }
        Some(change)
    }

    fn gives(&self, _: &MemberName, _: &ObjectKey) -> bool {
        true
    }

    fn answers(&mut self, member: &MemberName, _: Vec<ObjectKey>, _: Timestamp) -> bool {
        !self.site(member).silent
    }

    fn configuration(&mut self, _: &MemberName, _: &Revision) -> Vec<ObjectKey> {
        vec![ObjectKey::new(Kind::config_map(), "shop", "app")]
    }

    fn consumers(&self, member: &MemberName, _: &ObjectKey) -> Vec<ObjectKey> {
        assert!(self.site(member).up, "asked about a member that is down");
        (0..self.site(member).apps.len()).map(app_key).collect()
    }

    fn health(
        &self,
        member: &MemberName,
        workload: &ObjectKey,
        stamp: Option<&str>,
        _: Timestamp,
    ) -> Option<Health> {
        let site = self.site(member);
        assert!(site.up, "asked about a member that is down");
        let app = site.apps.get(workload.name().parse::<usize>().ok()?)?;
        let stamped = stamp.is_some() && stamp == app.stamp.as_deref();
        let crashing = self.second >= app.started + START && site.failure(app) == Some("crash");
        Some(Health {
            stamped,
            rolled: site.is_rolled(app, self.second),
            ailing: crashing,
            template: app.stamp.clone().unwrap_or_default(),
            desired: 1,
            available: u32::from(app.runs.0.is_none() || site.is_rolled(app, self.second)),
            patching: app.refusing,
            refusal: app.refusing.then(|| Problem::new("RestartRefused", "no")),
            crash_loop: (stamped && crashing).then(|| "pod".into()),
            ..Health::default()
        })
    }
}
