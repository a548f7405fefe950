//! The commands behind the dashboard's pages.

use std::slice::from_ref;

use anyhow::{Context as _, Result, ensure};
use confed_dashboard::{Action, Backend, Lookup, RolloutRequest};
use confed_inspect::{
    Diff, Error, PropagationRow, Scope,
    doctor::Check,
    explain::{Explanation, any_source},
};
use confed_model::{ObjectKey, Owner};
use confed_planner::Policy;

use crate::{
    commands::{
        explain,
        rollout::{self, ANSWER, UNANSWERED, request::Request, subject::Subject},
    },
    context::Context,
    inspecting::InspectFlags,
};

pub(super) struct Commands {
    pub(super) context: Context,
    pub(super) inspect: InspectFlags,
}

impl Commands {
    /// A source of `owner`, for a caller who may not read the members.
    async fn any_source(&self, owner: &Owner) -> Result<Option<ObjectKey>> {
        let object = self.context.host.get(&owner.key()).await?;
        let Some(policy) = object.and_then(|it| Policy::decode(&it).ok()) else { return Ok(None) };
        let installation = self.inspect.assumed_installation(&self.context, from_ref(&policy));
        Ok(any_source(&self.context.host, &installation, policy).await)
    }
}

impl Backend for Commands {
    async fn status(&self, owner: &Owner) -> Result<PropagationRow> {
        let scope = Scope { owner: Some(owner.clone()), ..Scope::default() };
        let fleet = self.inspect.read_fleet(&self.context, scope).await?;
        fleet.status(owner).with_context(|| format!("there is no {}", owner.describe()))
    }

    async fn look_up(&self, owner: &Owner, member: &str) -> Result<Lookup> {
        let members = vec![member.into()];
        let scope = Scope { owner: Some(owner.clone()), members, ..Scope::default() };
        let (status, object) = match self.inspect.read_fleet(&self.context, scope).await {
            Ok(fleet) => (fleet.status(owner), fleet.worst_object(owner, member)),
            Err(Error::Forbidden(_)) => (None, self.any_source(owner).await?),
            Err(error) => return Err(error.into()),
        };
        Ok(Lookup { status, object })
    }

    async fn explain(&self, object: &ObjectKey, member: Option<&str>) -> Result<Explanation> {
        let mut context = self.context.clone();
        if !object.namespace().is_empty() {
            context.namespace = object.namespace().into();
        }
        let (members, inspect) = (Vec::from_iter(member.map(Into::into)), self.inspect.clone());
        let command = explain::Args { object: object.into(), members, output: None, inspect };
        Ok(command.answer(&context).await?.0)
    }

    async fn doctor(&self, member: &str) -> Result<Vec<Check>> {
        let inspector = self.inspect.inspector(&self.context).await?;
        let mut checks = inspector.doctor(&[member.into()]).await?;
        // Where the member was not reached at all, the host's checks say why.
        if checks.iter().any(|check| check.member.is_some()) {
            checks.retain(|check| check.member.is_some());
        }
        Ok(checks)
    }

    async fn diff(&self, owner: &Owner, from: Option<&str>, to: &str) -> Result<Diff> {
        let (subject, show_secrets) = (Subject::read(&self.context, owner).await?, false);
        Ok(rollout::diff::read(&subject, (from, Some(to)), show_secrets).await?.0)
    }

    async fn preview(&self, asked: &RolloutRequest) -> Result<String> {
        effect_of(asked, &Subject::read(&self.context, &asked.owner).await?)
    }

    async fn act(&self, asked: &RolloutRequest, effect: &str) -> Result<String> {
        let mut subject = Subject::read(&self.context, &asked.owner).await?;
        let is_as_shown = |subject: &Subject| {
            let now = effect_of(asked, subject)?;
            ensure!(now == effect, "the result would now be \"{now}\", so nothing was done");
            Ok(())
        };
        let sent = request(asked.action).send_if(&mut subject, is_as_shown).await?;
        if !subject.follow(Some(ANSWER), |subject| sent.is_observed(subject)).await? {
            return Ok(UNANSWERED.into());
        }
        sent.check(&subject)?;
        Ok(sent.summary)
    }
}

fn request(action: Action) -> Request {
    match action {
        Action::Promote => Request::Promote { stages: Vec::new(), revision: None },
        Action::Pause => Request::Pause(None),
        Action::Resume => Request::Resume,
        Action::Undo => Request::Undo(None),
    }
}

/// What `asked` would do to `subject`, if the revision that was shown is still assigned.
fn effect_of(asked: &RolloutRequest, subject: &Subject) -> Result<String> {
    let (now, shown) = (&subject.rollout.assigned_revision, &asked.revision);
    ensure!(now == shown, "the assigned revision is now {now}, not {shown}, so nothing was done");
    Ok(request(asked.action).compose(subject)?.summary)
}
