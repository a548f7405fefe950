//! Statuses that are capped or out of date, and pages of many members.

use serde_json::json;

use super::{assert_in_order, fixtures::*, render, sample};
use crate::snapshot::Snapshot;

#[test]
fn members_that_a_full_status_leaves_out_are_not_called_well_and_can_be_looked_up() {
    let (fleet, link) = (overflowing(|_| {}), "cause?name=team%2Fapp&amp;member=edge-180");
    let page = sample("overflow-fleet", &fleet, "?columns=30");
    assert_in_order(
        &page,
        &["900 members not fully reported", link, "not known", "base<", "no problem"],
    );
    assert!(!page.contains("members are well"), "{page}");
    assert!(sample("overflow-members", &fleet, "members?search=edge-180").contains("1 not known"));
    assert!(!render(&fleet, "members?search=edge-001").contains("not known"));
    assert_in_order(
        &sample("overflow-member", &fleet, "member?name=edge-180"),
        &["1 not known", "1 well or not placed", link, "base<"],
    );
    assert_in_order(
        &sample("overflow-propagation", &fleet, "propagation?name=team/app"),
        &["other 900", "20 unreachable", "30 not in sync", "850 in sync", "action=\"cause\""],
    );
    assert!(render(&fleet, "propagation?name=team/base").contains("900 well"));
    assert_in_order(
        &render(&fleet, "status?name=team/app"),
        &[">edge-999<", "100 of 1,000 problems"],
    );

    let tenant = Snapshot { members: None, ..fleet };
    assert!(render(&tenant, "member?name=edge-180").contains(link));
}

#[test]
fn a_member_that_only_a_problem_names_is_not_well() {
    let crash = |member| json!([{"member": member, "object": "Deployment.apps team/web", "reason": "CrashLoop", "message": "it crashes"}]);
    let fleet = overflowing(|status| {
        for entry in status["members"].as_array_mut().unwrap() {
            entry["state"] = "Progressing".into();
        }
        status["problems"] = crash("edge-777");
    });
    assert_in_order(
        &render(&fleet, ""),
        &[">edge-777<", ">edge-000<", "member=edge-777", "CrashLoop"],
    );
    assert_in_order(&render(&fleet, "member?name=edge-777"), &["it crashes", "1 to look at"]);

    let mut object = propagation("team/app", &["eu-1", "eu-2"]);
    object["status"]["problems"] = crash("eu-2");
    let page = render(&snapshot(&[], &[object]), "");
    assert_in_order(
        &page,
        &[">eu-2<", ">eu-1<", "cell warning", "Synced", "CrashLoop", "cell good"],
    );
}

#[test]
fn a_status_of_an_earlier_spec_shows_no_member_as_well_or_as_not_placed() {
    let members: Vec<_> = edges(7).iter().map(|name| member(name, None)).collect();
    let mut object = propagation("team/app", &["edge-000"]);
    object["metadata"]["generation"] = 2.into();
    let fleet = snapshot(&members, &[object]);
    let page = render(&fleet, "");
    assert!(
        page.contains("7 members not fully reported") && !page.contains("not placed"),
        "{page}"
    );
    assert_in_order(
        &render(&fleet, "member?name=edge-000"),
        &["1 not known", "before the last edit"],
    );
}

#[test]
fn pages_stay_small_at_a_thousand_members_by_a_thousand_propagations() {
    let names = edges(1000);
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    let members: Vec<_> = names.iter().map(|name| member(name, None)).collect();
    let mut propagations = vec![propagation("team/app", &names); 1000];
    for (number, object) in propagations.iter_mut().enumerate() {
        object["metadata"]["name"] = format!("app-{number:03}").into();
        if number % 250 == 249 {
            object["status"]["members"][0]["name"] = names[number].into();
            *object = fail(object.take(), 0, "Failed", "the quota is used up");
        }
    }
    let fleet = snapshot(&members, &propagations);
    let page = sample("large", &fleet, "");
    assert_in_order(
        &page,
        &[
            "996 members are well",
            "996 Propagations are well",
            "Members 1–6 of 1,000",
            ">edge-999<",
            ">edge-000<",
            "app-999<",
            "no problem",
        ],
    );
    assert!(!page.contains("app-000"));
    assert!(render(&fleet, "?all=1&page=99").contains("Propagations 961–1,000 of 1,000"));
    assert!(render(&fleet, "propagation?name=team/app-000").contains("status?name=team%2Fapp-000"));
    for link in ["", "?all=1", "members", "member?name=edge-001", "propagation?name=team/app-000"] {
        let size = render(&fleet, link).len();
        assert!(size < 100_000, "{link} has {size} bytes");
    }
}
