//! The ways from a wrong copy to its explanation.

use serde_json::json;

use super::{assert_in_order, fixtures::*, render, sample};

#[test]
fn the_worst_comes_first_and_a_wrong_copy_links_to_its_explanation() {
    let fleet = fleet(CONFLICT);
    let page = sample("fleet", &fleet, "");
    assert_in_order(
        &page,
        &[">ap-1<", ">eu-2<", ">canary<", "rates<", "checkout<", "storefront<", "baseline<"],
    );
    assert_in_order(&page, &["checkout<", ">AwaitingStage<", OLD, "last good"]);
    let link = "explain?object=ConfigMap+billing%2Frates&member=eu-2";
    assert!(page.contains(&link.replace('&', "&amp;")));
    assert_in_order(&sample("explain", &fleet, link), &["eu-2", "Conflict", "data.vat", "helm"]);
}

#[test]
fn a_wrong_copy_is_explained_even_if_its_problem_is_not_in_the_stored_status() {
    let mut object = propagation("billing/rates", &["eu-1", "eu-2"]);
    object["status"]["members"][0]["state"] = "Conflict".into();
    object["status"]["members"][1]["state"] = "Unreachable".into();
    let fleet = snapshot(&[], &[object]);
    for (member, copy) in [("eu-1", "billing/found"), ("eu-2", "billing/rates")] {
        let link = format!("cause?name=billing%2Frates&member={member}");
        for page in ["", "propagation?name=billing/rates", &format!("member?name={member}")] {
            assert!(render(&fleet, page).contains(&link.replace('&', "&amp;")), "{page}");
        }
        assert_in_order(&render(&fleet, &link), &[member, "Explain", copy, "On the host"]);
    }
}

#[test]
fn a_workload_is_explained_only_if_it_is_a_copy() {
    let problem = json!({"member": "eu-1", "object": "Deployment.apps shop/web", "reason": "CrashLoop", "message": "it crashes"});
    for (list, is_copy) in [("problems", false), ("healthProblems", true)] {
        let mut object = propagation("shop/app", &["eu-1"]);
        object["status"][list] = json!([problem]);
        let page = render(&snapshot(&[], &[object]), "propagation?name=shop/app");
        assert!(page.contains("it crashes"), "{page}");
        assert_eq!(page.contains("explain?object=Deployment"), is_copy, "{page}");
    }
}

#[test]
fn a_member_that_fails_as_a_whole_is_explained_by_a_source_that_a_selector_takes() {
    let mut object = fail(propagation("billing/rates", &["eu-3"]), 0, "Unreachable", "no answer");
    object["spec"]["sources"] = json!([{"kind": "ConfigMap", "selector": {}}]);
    object["status"]["problems"][0]["object"] = "".into();
    let (fleet, link) = (snapshot(&[], &[object]), "cause?name=billing%2Frates&member=eu-3");
    let button = format!("class=\"button\" href=\"{}\">Explain", link.replace('&', "&amp;"));
    assert!(render(&fleet, "propagation?name=billing/rates").contains(&button));
    assert_in_order(
        &sample("lookup", &fleet, link),
        &["Unreachable", "Explain ConfigMap billing/selected", "On the host", "no answer"],
    );
}
