//! Gathers what each route needs, and hands that to its page.

use anyhow::{Context as _, Result, anyhow};
use http::StatusCode;
use maud::Markup;

use crate::{
    Action, Backend, Lookup, RolloutRequest,
    pages::{self, Page},
    route::{Route, parse_key, problem_copy},
    snapshot::{Snapshot, named_object},
};

pub(crate) enum Reply {
    Page(StatusCode, Markup),
    Redirect(Route),
}

pub(crate) async fn show(
    route: Option<Route>,
    snapshot: &Snapshot,
    backend: &impl Backend,
) -> Reply {
    let is_live = route.as_ref().is_some_and(Route::is_live);
    let page = match route {
        Some(route) if snapshot.is_loading && route.is_live() => Ok(pages::loading()),
        Some(route) => page(route, snapshot, backend).await,
        None => Err(anyhow!("There is no such page.")),
    };
    let (status, page) = match page {
        Ok(page) => (StatusCode::OK, page),
        Err(why) => (StatusCode::NOT_FOUND, pages::not_found(&why.to_string())),
    };
    Reply::Page(status, pages::layout(snapshot, page, is_live))
}

pub(crate) async fn act(
    request: &RolloutRequest,
    effect: &str,
    snapshot: &Snapshot,
    backend: &impl Backend,
) -> Reply {
    let sent = async {
        snapshot.propagation(&request.owner)?;
        backend.act(request, effect).await
    };
    match sent.await {
        Ok(notice) => Reply::Redirect(Route::Propagation { owner: request.owner.clone(), notice }),
        Err(why) => {
            let page = pages::confirm::refusal(request, &why);
            Reply::Page(StatusCode::CONFLICT, pages::layout(snapshot, page, false))
        }
    }
}

async fn page(route: Route, snapshot: &Snapshot, backend: &impl Backend) -> Result<Page> {
    Ok(match route {
        Route::Fleet(filter) => pages::fleet::page(snapshot, &filter),
        Route::Members(filter) => pages::members::page(snapshot, &filter),
        Route::Member { name, page } => pages::member::page(snapshot, &name, page)
            .with_context(|| format!("There is no member {name}."))?,
        Route::Doctor { name } => pages::member::doctor(&name, backend.doctor(&name).await),
        Route::Propagation { owner, notice } => {
            pages::propagation::page(snapshot, snapshot.propagation(&owner)?, &notice)
        }
        Route::Status { owner } => {
            snapshot.propagation(&owner)?;
            pages::propagation::live_status(&owner, backend.status(&owner).await)
        }
        Route::Diff { owner, from, to } => {
            snapshot.propagation(&owner)?;
            let diff = backend.diff(&owner, from.as_deref(), &to).await;
            pages::diff::page(&owner, from.as_deref(), &to, diff)
        }
        Route::Explain { object, member } => {
            let explanation = backend.explain(&object, member.as_deref()).await;
            pages::explain::page(&object, member.as_deref(), explanation)
        }
        Route::Lookup { owner, member } => {
            let stored = snapshot.propagation(&owner)?;
            let (status, object) = match backend.look_up(&owner, &member).await {
                Ok(Lookup { status, object }) => (Ok(status), object),
                Err(why) => (Err(why), None),
            };
            let row = status.as_ref().ok().and_then(Option::as_ref).unwrap_or(&stored.row);
            // A source that the caller may not read can still be explained by its name.
            let mut named = stored.sources.iter().filter_map(|it| named_object(&owner, it));
            let object = (problem_copy(row, &member).or(object))
                .or_else(|| named.find_map(|it| parse_key(&it)));
            let explained = match &object {
                Some(object) => Some((object, backend.explain(object, Some(&member)).await)),
                None => None,
            };
            pages::lookup::page(row, &member, status.as_ref().err(), explained)
        }
        Route::Confirm(request) => {
            let RolloutRequest { owner, action, revision } = &request;
            snapshot.propagation(owner)?;
            match backend.preview(&request).await {
                Ok(effect) if *action == Action::Promote => {
                    let diff = backend.diff(owner, None, revision).await;
                    pages::confirm::page(&request, &effect, Some(diff))
                }
                Ok(effect) => pages::confirm::page(&request, &effect, None),
                Err(why) => pages::confirm::refusal(&request, &why),
            }
        }
    })
}
