//! A member whose consumers would take too much of the stored state.

use confed_api::{
    Reason,
    RolloutPhase::{Complete, Progressing, RolledBack},
};
use serde_json::json;

use super::operator::Operator;
use crate::rollout::commands::{Command, ORDER};

/// Three members in three stages, of which the second has `apps` consumers.
fn fleet(apps: usize, name_length: usize) -> Operator {
    let mut operator = Operator::new(json!({"stages": [{}, {}]}), &[(0, 1), (1, 1), (2, 1)]);
    let site = &mut operator.fleet.sites[1];
    (site.apps, site.name_length) = (vec![site.apps[0].clone(); apps], name_length);
    operator
}

fn stored_bytes(operator: &Operator) -> usize {
    json!(operator.state).to_string().len()
}

fn is_reported(operator: &Operator) -> bool {
    operator.progress.problems.iter().any(|it| it.reason == Reason::TooLarge && it.member == "m1")
}

#[test]
fn a_member_with_too_many_consumers_or_too_long_names_holds_its_stage_and_no_undo() {
    for (apps, name_length) in [(13_000, 0), (1, 60_000)] {
        let mut operator = fleet(apps, name_length);
        operator.newest = "good-1".into();
        operator.run(700);
        assert_eq!(operator.phase(), Progressing);
        assert_eq!(operator.held(), ["good-1", "good-0", "good-0"]);
        assert_eq!(operator.progress.unfinished.as_ref().unwrap().0.reason, Reason::TooLarge);
        assert!(is_reported(&operator) && stored_bytes(&operator) < 10_000);

        let undo = Command::Undo { revision: "good-1".into(), to: "good-0".into() };
        operator.annotations.insert(ORDER.into(), undo.given_at(operator.fleet.now()));
        operator.run(30);
        assert_eq!((operator.phase(), operator.held()), (RolledBack, vec!["good-0"; 3]));
    }
}

#[test]
fn a_forward_value_reaches_such_a_member_whose_restarts_follow_once_they_fit() {
    let mut operator = fleet(1, 300);
    operator.fleet.secrets[0] = "good-c".into();
    operator.run(300);
    assert_eq!(operator.values(0), ["good-c", "good-c", "good-a"]);
    operator.run(400);
    assert_eq!(operator.values(0), ["good-c"; 3]);
    assert!(is_reported(&operator));
    assert_eq!(operator.fleet.sites[1].apps[0].restarts, 0);

    operator.fleet.sites[1].name_length = 0;
    operator.run(60);
    assert_eq!((operator.phase(), operator.fleet.sites[1].apps[0].restarts), (Complete, 1));
    assert!(!is_reported(&operator));
}

#[test]
fn ten_thousand_consumers_fit() {
    let mut operator = fleet(10_000, 63);
    operator.spec.max_concurrent_restarts = 10_000;
    operator.newest = "good-1".into();
    let mut largest = 0;
    for _ in 0..15 {
        operator.run(4);
        largest = largest.max(stored_bytes(&operator));
    }
    assert_eq!(operator.phase(), Complete);
    assert!((4 << 20..8 << 20).contains(&largest), "{largest}");
}
