//! What each page shows and offers.

use confed_inspect::{Leader, PropagationRow};
use confed_model::Owner;
use futures::FutureExt;
use jiff::Timestamp;

use super::{Commands, assert_in_order, fixtures::*, render, render_with, sample};
use crate::{Action, RolloutRequest, pages, site, snapshot::Outage};

#[test]
fn a_live_read_does_not_pass_off_an_unknown_revision_as_the_assigned_one() {
    let mut row = PropagationRow { live: true, ..PropagationRow::of(&rollout("shop/web", true)) };
    let warns = |row: &PropagationRow| {
        let page = pages::lookup::page(row, "canary", None, None);
        pages::layout(&snapshot(&[], &[]), page, false)
            .into_string()
            .contains("an earlier revision")
    };
    assert!(!warns(&row));
    row.status.members[0].revision.clear();
    assert!(warns(&row));
}

#[test]
fn filters_narrow_rows_and_columns_and_a_bad_one_says_why() {
    let fleet = fleet(CONFLICT);
    for (query, shown, hidden) in [
        ("?namespace=search", "synonyms<", ">eu-1<"),
        ("?namespace=(cluster)", "baseline<", "rates<"),
        ("?labels=team%3Dweb", "checkout<", "rates<"),
        ("?search=g/ra", "rates<", "checkout<"),
        ("?members=region+in+(eu)", ">eu-1<", "synonyms<"),
        ("?labels=a+of+(b)", "is not a label selector", "rates<"),
        ("?search=nothing", "No Propagation matches", "rates<"),
    ] {
        let page = render(&fleet, query);
        assert!(page.contains(shown) && !page.contains(hidden), "{query}: {page}");
    }
}

#[test]
fn a_rollout_shows_its_stages_checks_history_and_what_can_be_done() {
    let mut fleet = fleet(CONFLICT);
    let soaking = sample("soaking", &fleet, "propagation?name=shop/storefront");
    assert_in_order(
        &soaking,
        &[
            "Pause…",
            "Undo…",
            "Passed",
            "Soak ends <time",
            "Not reached",
            "Waiting",
            "On last good",
            "0.0042",
            "≤ 0.01",
            "CHG-7",
        ],
    );
    assert!(!soaking.contains("Promote…"));
    let waiting = sample("waiting", &fleet, "propagation?name=shop/checkout");
    assert_in_order(
        &waiting,
        &[
            &format!("action=Promote&amp;revision={NEW}"),
            "waits for approval",
            &format!("from={OLD}&amp;to={NEW}"),
        ],
    );
    let confirm = sample(
        "confirm",
        &fleet,
        &format!("confirm?name=shop/checkout&action=Promote&revision={NEW}"),
    );
    assert_in_order(
        &confirm,
        &["method=\"post\"", &format!("value=\"approved {NEW} for stage us\""), "<del>"],
    );

    fleet.outage = Some(Outage { since: Timestamp::now(), cause: "connection refused".into() });
    let stale = sample("stale", &fleet, "propagation?name=shop/checkout");
    assert!(stale.contains("Lost contact with the host") && !stale.contains("Promote…"));
    (fleet.outage, fleet.operator) = (None, Leader::Vacant);
    assert!(render(&fleet, "").contains("No operator is running"));
}

#[test]
fn a_member_shows_its_problems_also_to_a_tenant_who_may_not_list_it() {
    let mut fleet = fleet(CONFLICT);
    assert_in_order(
        &sample("members", &fleet, "members"),
        &[">ap-1<", "Timeout", ">eu-2<", ">canary<"],
    );
    assert_in_order(
        &sample("member", &fleet, "member?name=ap-1"),
        &["Timeout", "member-ap-1", "doctor?name=ap-1", "pull-secret<"],
    );
    assert_eq!(render(&fleet, "member?name=ap-1").matches("onConflict: Adopt").count(), 1);
    assert_in_order(
        &render(&fleet, "doctor?name=ap-1"),
        &["Failed", "Remedy", "<code>confed join</code>"],
    );
    fleet.members = None;
    let page = render(&fleet, "member?name=eu-2");
    assert!(page.contains("onConflict: Adopt") && !page.contains("doctor?"));
    assert!(render(&fleet, "").contains(">eu-2<"));
    assert!(render(&fleet, "?members=a").contains("you may not list the members"));
    assert!(render(&fleet, "member?name=eu-9").contains("There is no member eu-9"));
}

#[test]
fn an_empty_fleet_says_what_to_do_but_not_before_it_is_known_to_be_empty() {
    let mut empty = snapshot(&[], &[]);
    assert_in_order(&sample("empty", &empty, ""), &["confed join", "kind: Propagation"]);
    assert!(!render(&snapshot(&[member("eu-1", None)], &[]), "").contains("confed join"));
    empty.is_loading = true;
    assert!(!render(&empty, "").contains("confed join"));
}

#[test]
fn text_from_a_cluster_or_a_link_stays_text() {
    let text = "\"><b onclick=x>`<b>`";
    let (fleet, query) = (fleet(text), "%22%3E%3Cb+onclick%3Dx%3E");
    for link in [
        format!("?search={query}"),
        format!("?labels={query}"),
        format!("propagation?name={query}"),
        format!("propagation?name=baseline&notice={query}"),
        "members".into(),
        "member?name=ap-1".into(),
        "doctor?name=ap-1".into(),
        "propagation?name=billing/rates".into(),
        "status?name=billing/rates".into(),
        format!("cause?name=billing/rates&member={query}"),
        "diff?name=shop/checkout&to=a".into(),
        "explain?object=Secret+a/b".into(),
        "confirm?name=shop/checkout&action=Promote&revision=a".into(),
    ] {
        let page = render_with(&fleet, &link, text);
        assert!(
            page.contains("&lt;b onclick") && !page.contains("<b ") && !page.contains("<b>"),
            "{link}: {page}"
        );
    }
}

#[test]
fn a_propagation_that_is_not_shown_is_not_acted_on() {
    let (fleet, commands) = (fleet(""), Commands::default());
    for name in ["other/checkout", "shop/checkout"] {
        let (owner, revision) = (Owner::parse(name), NEW.into());
        let request = RolloutRequest { owner, action: Action::Pause, revision };
        site::act(&request, "", &fleet, &commands).now_or_never();
    }
    assert_eq!(*commands.sent.borrow(), ["shop/checkout"]);
}
