//! A revision that removes a ConfigMap, while its copy waits to be pruned.

use confed_api::{
    Problem, Reason,
    RolloutPhase::{Complete, RolledBack},
};
use serde_json::json;

use super::{
    fleet::REMOVAL,
    forward::{pair, restarts, rotate},
};

#[test]
fn a_rotation_does_not_wait_for_a_removal_and_does_not_take_it_past_the_canary() {
    for restarting in [true, false] {
        let mut operator = pair(json!({"stages": [{}], "restartWorkloads": restarting}));
        operator.newest = REMOVAL.into();
        rotate(&mut operator, 0, "good-1");
        operator.run(30);
        assert_eq!(operator.values(0), ["good-1"; 2]);
        operator.fleet.sites[0].has_spare = false;
        operator.run(100);
        assert_eq!((operator.phase(), operator.held()), (RolledBack, vec!["good-0"; 2]));
        assert_eq!(restarts(&operator), if restarting { [3, 1] } else { [0, 0] });
    }
}

#[test]
fn a_removal_that_is_braked_says_so_and_restarts_nothing_when_it_is_called_off() {
    let mut operator = pair(json!({"stages": [{}], "progressDeadline": "20s"}));
    operator.prune_hold = Some(Problem::new(Reason::PruneBraked, "correct it"));
    operator.newest = REMOVAL.into();
    operator.run(100);
    let message = "waiting for ConfigMap shop/spare to be pruned in m0: correct it";
    assert_eq!(
        operator.progress.unfinished,
        Some((Problem::new(Reason::PruneBraked, message), true))
    );
    operator.newest = "good-0".into();
    operator.run(30);
    assert_eq!((operator.phase(), restarts(&operator)), (Complete, vec![0, 0]));
}
