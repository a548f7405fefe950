//! The pages, and their addresses. All are in one folder, so a link is relative and holds no secret.

use std::{collections::BTreeMap, fmt};

use confed_api::{MemberEntry, Problem, Reason};
use confed_inspect::PropagationRow;
use confed_model::{ObjectKey, Owner};

use crate::{RolloutRequest, snapshot::problems, tone::Tone};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Route {
    Fleet(Filter),
    Members(Filter),
    Member { name: String, page: usize },
    Doctor { name: String },
    Propagation { owner: Owner, notice: String },
    Status { owner: Owner },
    Diff { owner: Owner, from: Option<String>, to: String },
    Explain { object: ObjectKey, member: Option<String> },
    Lookup { owner: Owner, member: String },
    Confirm(RolloutRequest),
}

/// The part of the fleet that a page shows. What is empty narrows nothing.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Filter {
    pub(crate) namespace: String,
    /// A part of the name.
    pub(crate) search: String,
    /// A selector of Propagations.
    pub(crate) labels: String,
    /// A selector of members.
    pub(crate) members: String,
    /// Lists the Propagations that are well too, however many there are.
    pub(crate) all: bool,
    /// The page of rows, from 0.
    pub(crate) page: usize,
    /// The page of columns, from 0.
    pub(crate) columns: usize,
}

impl Filter {
    pub(crate) fn narrows(&self) -> bool {
        [&self.namespace, &self.search, &self.labels, &self.members].iter().any(|it| !it.is_empty())
    }
}

/// A query string, or the body of a form.
pub(crate) struct Parameters(BTreeMap<String, String>);

impl Parameters {
    pub(crate) fn parse(text: &[u8]) -> Self {
        Self(form_urlencoded::parse(text).into_owned().collect())
    }

    pub(crate) fn get(&self, name: &str) -> Option<String> {
        self.0.get(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
    }
}

impl Route {
    pub(crate) fn propagation(owner: &Owner) -> Self {
        Self::Propagation { owner: owner.clone(), notice: String::new() }
    }

    pub(crate) fn member(name: &str) -> Self {
        Self::Member { name: name.into(), page: 0 }
    }

    /// The explanation of `object`, as a status writes it, in `member` unless that is empty.
    pub(crate) fn explain(object: &str, member: &str) -> Option<Self> {
        let member = Some(member.to_owned()).filter(|member| !member.is_empty());
        Some(Self::Explain { object: parse_key(object)?, member })
    }

    /// The state of `owner` in `member` as it is now, with the explanation of its worst copy there.
    pub(crate) fn look_up(owner: Owner, member: &str) -> Self {
        Self::Lookup { owner, member: member.into() }
    }

    /// The explanation of the copy that `problem` of `row` is about.
    pub(crate) fn of_problem(row: &PropagationRow, problem: &Problem) -> Option<Self> {
        Self::explain(&problem.object, &problem.member).filter(|_| is_about_copy(row, problem))
    }

    /// The way to explain `problem`, also if it is about a whole member.
    pub(crate) fn about(row: &PropagationRow, problem: &Problem) -> Option<Self> {
        if problem.object.is_empty() && !problem.member.is_empty() {
            return Some(Self::look_up(row.owner(), &problem.member));
        }
        Self::of_problem(row, problem)
    }

    /// The way to the explanation of what is wrong in a member, if anything is. A stored status has
    /// room for few problems, so the copy may have to be looked up first.
    pub(crate) fn cause(row: &PropagationRow, entry: &MemberEntry) -> Option<Self> {
        let tone = Tone::of_entry(entry);
        if tone.is_well() {
            return None;
        }
        // A live status has every problem, which is too many to search for each member.
        let known = if row.live { None } else { problem_copy(row, &entry.name) };
        let known = known.map(|object| Self::Explain { object, member: Some(entry.name.clone()) });
        known.or_else(|| (tone != Tone::Busy).then(|| Self::look_up(row.owner(), &entry.name)))
    }

    pub(crate) fn parse(path: &str, query: &str) -> Option<Self> {
        let query = Parameters::parse(query.as_bytes());
        let text = |name| query.get(name).unwrap_or_default();
        let number = |name| text(name).parse::<u16>().map_or(0, usize::from);
        let owner = || query.get("name").map(|name| Owner::parse(&name));
        let filter = || Filter {
            namespace: text("namespace"),
            search: text("search"),
            labels: text("labels"),
            members: text("members"),
            all: number("all") > 0,
            page: number("page"),
            columns: number("columns"),
        };
        Some(match path {
            "" => Self::Fleet(filter()),
            "members" => Self::Members(filter()),
            "member" => Self::Member { name: query.get("name")?, page: number("page") },
            "doctor" => Self::Doctor { name: query.get("name")? },
            "propagation" => Self::Propagation { owner: owner()?, notice: text("notice") },
            "status" => Self::Status { owner: owner()? },
            "diff" => Self::Diff { owner: owner()?, from: query.get("from"), to: query.get("to")? },
            "explain" => Self::explain(&text("object"), &text("member"))?,
            "cause" => Self::Lookup { owner: owner()?, member: query.get("member")? },
            "confirm" => {
                let (action, revision) = (text("action").parse().ok()?, text("revision"));
                Self::Confirm(RolloutRequest { owner: owner()?, action, revision })
            }
            _ => return None,
        })
    }

    /// Whether its page comes from the snapshot alone, and so is cheap to keep up to date.
    pub(crate) fn is_live(&self) -> bool {
        matches!(
            self,
            Self::Fleet(_) | Self::Members(_) | Self::Member { .. } | Self::Propagation { .. }
        )
    }
}

/// The first copy in `member` that `row` has a problem with.
pub(crate) fn problem_copy(row: &PropagationRow, member: &str) -> Option<ObjectKey> {
    let mut own = problems(row).filter(|it| it.member == member && is_about_copy(row, it));
    own.find_map(|it| parse_key(&it.object))
}

/// A rollout also reports on workloads that only read a copy, and `explain` knows nothing of those.
fn is_about_copy(row: &PropagationRow, problem: &Problem) -> bool {
    let is_about_workload = matches!(
        problem.reason,
        Reason::CrashLoop
            | Reason::DeadlineExceeded
            | Reason::Flapping
            | Reason::MissingConfiguration
            | Reason::NotRecovered
            | Reason::RestartRefused
            | Reason::RestartReverted
            | Reason::UnhealthyBefore
    );
    !is_about_workload || row.status.health_problems.iter().any(|it| it.object == problem.object)
}

/// Reads `ConfigMap shop/app` or `ClusterRole.rbac.authorization.k8s.io reader`.
pub(crate) fn parse_key(text: &str) -> Option<ObjectKey> {
    let (kind, path) = text.split_once(' ')?;
    let (namespace, name) = path.split_once('/').unwrap_or(("", path));
    let is_valid = kind.starts_with(|c: char| c.is_ascii_uppercase())
        && namespace.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
        && !matches!(name, "" | "." | "..")
        && !name.contains(['/', '%', ' ', '$']);
    is_valid.then_some(ObjectKey::new(kind.parse().ok()?, namespace, name))
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let number = |number: usize| if number == 0 { String::new() } else { number.to_string() };
        let (path, pairs): (_, &[(_, &dyn fmt::Display)]) = match self {
            Self::Fleet(it) | Self::Members(it) => (
                if matches!(self, Self::Fleet(_)) { "./" } else { "members" },
                &[
                    ("namespace", &it.namespace),
                    ("search", &it.search),
                    ("labels", &it.labels),
                    ("members", &it.members),
                    ("all", &number(it.all.into())),
                    ("page", &number(it.page)),
                    ("columns", &number(it.columns)),
                ],
            ),
            Self::Member { name, page } => ("member", &[("name", name), ("page", &number(*page))]),
            Self::Doctor { name } => ("doctor", &[("name", name)]),
            Self::Propagation { owner, notice } => {
                ("propagation", &[("name", owner), ("notice", notice)])
            }
            Self::Status { owner } => ("status", &[("name", owner)]),
            Self::Diff { owner, from, to } => {
                ("diff", &[("name", owner), ("from", &from.as_deref().unwrap_or("")), ("to", to)])
            }
            Self::Explain { object, member } => {
                ("explain", &[("object", object), ("member", &member.as_deref().unwrap_or(""))])
            }
            Self::Lookup { owner, member } => ("cause", &[("name", owner), ("member", member)]),
            Self::Confirm(RolloutRequest { owner, action, revision }) => {
                ("confirm", &[("name", owner), ("action", action), ("revision", revision)])
            }
        };
        let pairs = pairs.iter().map(|(name, value)| (*name, value.to_string()));
        let pairs = pairs.filter(|(_, value)| !value.is_empty());
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
        write!(f, "{path}{}{query}", if query.is_empty() { "" } else { "?" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_leads_to_the_page_that_it_was_made_for() {
        let owner = Owner::parse("shop/web");
        let filter =
            Filter { labels: "a in (b,c),d!=&".into(), all: true, page: 2, ..Filter::default() };
        for route in [
            Route::Fleet(filter.clone()),
            Route::Members(filter),
            Route::member("eu-1"),
            Route::Doctor { name: "eu-1".into() },
            Route::propagation(&Owner::parse("baseline")),
            Route::Status { owner: owner.clone() },
            Route::Diff { owner: owner.clone(), from: None, to: "a+b".into() },
            Route::explain("Role.rbac.authorization.k8s.io shop/a:b", "eu-1").unwrap(),
            Route::Lookup { owner: owner.clone(), member: "eu-1".into() },
            Route::Confirm(RolloutRequest {
                owner,
                action: crate::Action::Undo,
                revision: "abc".into(),
            }),
        ] {
            let link = route.to_string();
            let (path, query) = link.trim_start_matches("./").split_once('?').unwrap();
            assert_eq!(Route::parse(path, query), Some(route));
        }
    }

    #[test]
    fn only_the_key_of_an_object_can_be_explained() {
        for text in [
            "",
            "sources[0]",
            "check errors",
            "Secret a/b/c",
            "Secret ../b",
            "Secret a/..",
            "Secret a/db-${member.name}",
        ] {
            assert_eq!(Route::explain(text, ""), None, "{text}");
        }
    }
}
