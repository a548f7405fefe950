//! Who may connect, and who is connected. Every change cuts the tunnel that it no longer allows.

use std::{collections::HashMap, sync::Arc, time::Duration};

use confed_client::{Cause, Error, Typed};
use k8s_openapi::api::core::v1::Secret;
use tokio::{sync::watch, time::Instant};

use super::session::Session;
use crate::{Enrolment, HOST_KEYS_SECRET, HostKeys, tls::HostTls};

/// How long a request waits for an agent that is likely on its way: after the hub's start, and after
/// its tunnel ended. Each is within the timeout of the probe that it keeps from failing.
const START_GRACE: Duration = Duration::from_secs(6);
const REDIAL_GRACE: Duration = Duration::from_secs(2);

/// A member's Secret, at one version.
pub(super) struct Record {
    pub(super) secret: Secret,
    pub(super) enrolment: Enrolment,
}

/// All that is known under the name of one Secret.
#[derive(Default)]
struct Entry {
    record: Option<Arc<Record>>,
    /// How many MemberClusters use the Secret.
    routes: usize,
    session: Option<Arc<Session>>,
    last_seen: Option<Instant>,
    changes: watch::Sender<()>,
}

pub(super) struct Directory {
    started: Instant,
    is_listed: bool,
    tls: Option<Arc<HostTls>>,
    entries: HashMap<String, Entry>,
}

/// The tunnel to one agent, if there is one.
pub(super) enum Lookup {
    Connected(Arc<Session>),
    /// It may be there by `until`. `changes` tells when to look again.
    Expected {
        until: Instant,
        changes: watch::Receiver<()>,
    },
    Absent(Error),
}

impl Directory {
    pub(super) fn new() -> Self {
        Self { started: Instant::now(), is_listed: false, tls: None, entries: HashMap::new() }
    }

    /// The host's end of TLS, or why no peer can be judged yet.
    pub(super) fn tls(&self) -> Result<Arc<HostTls>, &'static str> {
        match &self.tls {
            _ if !self.is_listed => Err("the operator has not read its Secrets yet"),
            None => Err("the host has no key; `confed invite` makes the Secret confed-tunnel"),
            Some(tls) => Ok(tls.clone()),
        }
    }

    pub(super) fn set_listed(&mut self) {
        self.is_listed = true;
    }

    /// Takes in a Secret of the operator's namespace, or its deletion.
    pub(super) fn set_secret(&mut self, name: &str, secret: Option<&Secret>) {
        let warn = |error: &Error| tracing::warn!(%error, "a Secret of the tunnel is damaged");
        if name == HOST_KEYS_SECRET {
            let keys = secret.and_then(|it| HostKeys::of(it).inspect_err(warn).ok());
            self.tls = keys.map(|keys| Arc::new(HostTls::new(&keys)));
            let names: Vec<_> = self.entries.keys().cloned().collect();
            return names.iter().for_each(|name| self.update(name, |_| {}));
        }
        let record = secret.and_then(|secret| {
            let enrolment = Enrolment::of(secret).inspect_err(warn).ok()?;
            Some(Arc::new(Record { secret: secret.clone(), enrolment }))
        });
        self.update(name, |entry| entry.record = record);
    }

    /// Takes in the reply to a write over `old`, unless the watch has brought something since.
    pub(super) fn set_written(&mut self, name: &str, old: &Record, new: &Secret) {
        let version = old.secret.stored_version();
        if self.record(name).is_some_and(|held| held.secret.stored_version() == version) {
            self.set_secret(name, Some(new));
        }
    }

    pub(super) fn record(&self, name: &str) -> Option<Arc<Record>> {
        self.entries.get(name)?.record.clone()
    }

    pub(super) fn records(&self) -> Vec<Arc<Record>> {
        self.entries.values().filter_map(|entry| entry.record.clone()).collect()
    }

    pub(super) fn is_routed(&self, name: &str) -> bool {
        self.entries.get(name).is_some_and(|entry| entry.routes > 0)
    }

    pub(super) fn add_route(&mut self, name: &str) {
        self.update(name, |entry| entry.routes += 1);
    }

    pub(super) fn remove_route(&mut self, name: &str) {
        self.update(name, |entry| entry.routes -= 1);
    }

    /// An earlier tunnel gives way: it is most likely dead, and not known to be yet.
    pub(super) fn connect(&mut self, name: &str, session: Arc<Session>) {
        self.update(name, |entry| {
            entry.session.replace(session).inspect(|old| old.scope.cancel());
        });
    }

    pub(super) fn disconnect(&mut self, name: &str, session: &Arc<Session>) {
        self.update(name, |entry| {
            if entry.session.take_if(|held| Arc::ptr_eq(held, session)).is_some() {
                entry.last_seen = Some(Instant::now());
            }
        });
    }

    pub(super) fn lookup(&self, name: &str) -> Lookup {
        let absent = |why: &str| Lookup::Absent(Error::new(Cause::Connect, why));
        let Some(entry) = self.entries.get(name) else { return absent("the member is gone") };
        if let Some(session) = &entry.session {
            return Lookup::Connected(session.clone());
        }
        let enrolment = entry.record.as_ref().map(|record| &record.enrolment);
        let until = entry.last_seen.map_or(self.started + START_GRACE, |at| at + REDIAL_GRACE);
        if Instant::now() < until && enrolment.is_none_or(|it| it.agent_key.is_some()) {
            return Lookup::Expected { until, changes: entry.changes.subscribe() };
        }
        match (self.tls(), enrolment) {
            (Err(state), _) => absent(&format!("the agent is not connected: {state}")),
            (Ok(_), None) => absent("the agent is not connected"),
            (Ok(_), Some(enrolment)) => absent(&enrolment.absence()),
        }
    }

    fn update(&mut self, name: &str, change: impl FnOnce(&mut Entry)) {
        let entry = self.entries.entry(name.to_owned()).or_default();
        change(entry);
        let agent_key = entry.record.as_ref().and_then(|it| it.enrolment.agent_key);
        let host_key = self.tls.as_ref().map(|tls| tls.current());
        // An agent that has not been told of the current host key learns it by dialing again.
        let is_allowed = |it: &Session| {
            entry.routes > 0 && Some(it.agent_key) == agent_key && Some(it.announced) == host_key
        };
        if let Some(session) = entry.session.take_if(|it| !is_allowed(it)) {
            session.scope.cancel();
            entry.last_seen = Some(Instant::now());
        }
        entry.changes.send_replace(());
        if entry.record.is_none() && entry.routes == 0 {
            self.entries.remove(name);
        }
    }
}
