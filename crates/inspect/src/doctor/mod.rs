//! Checks of an installation as a whole.

mod host;
mod member;
mod remedy;

use serde::Serialize;

use self::{member::MemberDoctor, remedy::Remedies};
use crate::{Error, HostResources, Inspector, PropagationRow, select_members};

/// How a check came out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Grade {
    /// All is well.
    Passed,
    /// It works, but needs a look.
    Warning,
    /// It does not work, or could not be checked.
    Failed,
}

/// One check.
#[derive(Clone, Debug, Serialize)]
pub struct Check {
    /// The member that it is about, if it is not about the host.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub member: Option<String>,
    /// What was checked.
    pub check: &'static str,
    /// How it came out.
    pub grade: Grade,
    /// What was found.
    pub message: String,
    /// What to do about it. Only a check that passed has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remedy: Option<String>,
}

impl Check {
    fn passed(check: &'static str, message: impl Into<String>) -> Self {
        Self { member: None, check, grade: Grade::Passed, message: message.into(), remedy: None }
    }

    fn warning(check: &'static str, message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { grade: Grade::Warning, remedy: Some(remedy.into()), ..Self::passed(check, message) }
    }

    fn failed(check: &'static str, message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { grade: Grade::Failed, ..Self::warning(check, message, remedy) }
    }

    /// A check that could not be run, usually for lack of rights on the host.
    fn not_run(check: &'static str, error: impl std::fmt::Display) -> Self {
        Self::failed(check, error.to_string(), "run this as an administrator of the host")
    }
}

impl Inspector {
    /// Checks the host, and then `members` or else all, by name.
    pub async fn doctor(&self, members: &[String]) -> Result<Vec<Check>, Error> {
        let resources = HostResources::read(&self.host, None, &self.installation.namespace);
        let (mut checks, resources, all) =
            futures::join!(self.check_host(), resources, self.members());
        let rows = resources.iter().flat_map(|it| &it.propagations).map(PropagationRow::of);
        let rows: Vec<_> = rows.collect();
        checks.extend(resources.is_ok().then(|| host::check_propagations(&rows)));
        let errors = [("propagations", resources.as_ref().err()), ("members", all.as_ref().err())];
        for (check, error) in errors {
            // The check of the CRDs reports that confed is not installed.
            let error = error.filter(|it| !matches!(it, Error::NotInstalled));
            checks.extend(error.map(|error| Check::not_run(check, error)));
        }
        let Ok(all) = all else { return Ok(checks) };
        let chosen = select_members(&all, members, |it| it.name())?;
        if all.is_empty() {
            checks.push(Check::warning("members", "there are none", "add one with `confed join`"));
        }
        let clients = self.connect_all(&chosen, &all).await;
        let lacking = member::rights_that_rollouts_lack(&rows);
        let visits = chosen.iter().map(async |member| {
            let lacking = lacking.get(member.name()).copied();
            let remedies = Remedies::of(self, member, &all).await;
            let doctor = MemberDoctor { inspector: self, member, remedies, lacking };
            let checks = doctor.run(&clients[member.name()]).await;
            checks.into_iter().map(|check| Check { member: Some(member.name().into()), ..check })
        });
        let of_members: Vec<_> = self.for_each_member("Checking", visits).await;
        checks.extend(of_members.into_iter().flatten());
        checks.sort_by(|one, other| one.member.cmp(&other.member));
        Ok(checks)
    }
}
