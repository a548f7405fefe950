//! Random changes to many objects at once. Whenever confed says Ready, the copy must be what
//! creating its manifest afresh in the member gives. docs/contributing.md describes the variables.

mod admission;
mod case;
mod catalog;
mod compare;
mod meddling;
mod pointer;
mod rig;
mod sources;
mod verdict;

use std::cell::Cell;
use std::time::Duration;

use case::Case;
use catalog::Kind;
use fastrand::Rng;
use futures::future::join_all;
use rig::Rig;
use tokio::time::sleep;

use crate::federation::setup::QUIET;

/// The rounds of each slot in the short run.
const SHORT_RUN: usize = 8;

/// What the run did, so that one which did nothing cannot pass.
#[derive(Debug, Default)]
struct Tally {
    /// Each is a few steps on one object, and a verdict.
    rounds: usize,
    steps: usize,
    /// Of a Ready copy with a fresh creation, that found them equal.
    comparisons: usize,
    refusals: usize,
    takeovers: usize,
    replacements: usize,
    /// How often a pod or claim was found to be still there.
    survivors: usize,
    restarts: usize,
    findings: usize,
}

struct Run {
    rig: Rig,
    seed: u64,
    /// Zero for the short run.
    length: Duration,
}

#[tokio::test]
async fn a_ready_copy_is_what_creating_its_manifest_afresh_gives() {
    let number = |name| Some(std::env::var(name).ok()?.parse::<u64>().expect(name));
    let length = Duration::from_secs(number("CONFED_DIFFERENTIAL_SECONDS").unwrap_or(0));
    // The short run takes the same steps for every change. A long one explores.
    let fresh = || if length.is_zero() { 1 } else { fastrand::u64(..1 << 32) };
    let seed = number("CONFED_DIFFERENTIAL_SEED").unwrap_or_else(fresh);
    let only = std::env::var("CONFED_DIFFERENTIAL_KIND").ok();
    println!("CONFED_DIFFERENTIAL_SEED={seed}");

    let kinds = catalog::kinds();
    let mut rng = Rng::with_seed(seed);
    let slots = kinds.iter().flat_map(|kind| (0..kind.slots).map(move |slot| (kind, slot)));
    let mut slots: Vec<_> = slots.map(|(kind, slot)| (kind, slot, rng.fork())).collect();
    slots.retain(|(kind, ..)| only.as_ref().is_none_or(|only| *only == kind.kind));
    assert!(!slots.is_empty(), "the catalog has no kind {only:?}");

    let run = Run { rig: Rig::start(&kinds).await, seed, length };
    let done = Cell::new(false);
    let work = async {
        let cases = join_all(slots.into_iter().map(|(kind, slot, rng)| run.slot(kind, slot, rng)));
        let cases = cases.await;
        done.set(true);
        cases
    };
    let (cases, ()) = tokio::join!(work, run.restart_now_and_then(&mut rng, &done));
    // A new process remembers nothing, and must find nothing to undo.
    run.rig.restart_operator(false).await;
    sleep(QUIET).await;
    let last = cases.into_iter().flatten();
    join_all(last.map(async |mut case| run.passes(&mut case).await)).await;

    let tally = run.rig.tally.borrow();
    println!("in {:.0?}: {tally:?}", run.rig.uptime());
    assert_eq!(tally.findings, 0, "CONFED_DIFFERENTIAL_SEED={seed} has findings, printed above");
    let counts = [tally.refusals, tally.takeovers, tally.replacements, tally.survivors];
    assert!(
        tally.comparisons > 0 && (only.is_some() || !counts.contains(&0)),
        "too little happened"
    );
}

impl Run {
    /// Takes one object after another through its rounds. Returns the last, unless it had a finding.
    async fn slot<'a>(&'a self, kind: &'a Kind, slot: usize, mut seeds: Rng) -> Option<Case<'a>> {
        let mut rounds = 0;
        let is_over = |rounds| match self.length {
            Duration::ZERO => rounds >= SHORT_RUN,
            length => self.rig.uptime() >= length,
        };
        loop {
            let mut rng = seeds.fork();
            let id = format!("{slot}-{rounds}");
            let mut case = Case::new(&self.rig, kind, &id, &mut rng);
            let mut passed = true;
            for round in 0..rng.usize(3..9) {
                if round == 0 {
                    case.begin(&mut rng.fork()).await;
                } else if case.is_in_conflict {
                    case.overwrite().await;
                } else {
                    take_steps(&mut case, &mut rng).await;
                }
                rounds += 1;
                passed = self.passes(&mut case).await;
                if !passed || is_over(rounds) {
                    break;
                }
            }
            if is_over(rounds) {
                return passed.then_some(case);
            }
            case.clean_up().await;
        }
    }

    async fn passes(&self, case: &mut Case<'_>) -> bool {
        self.rig.tally.borrow_mut().rounds += 1;
        let Err(finding) = case.judge().await else { return true };
        self.rig.tally.borrow_mut().findings += 1;
        let copy = case.get(self.rig.member()).await.unwrap_or_default();
        println!("FINDING with CONFED_DIFFERENTIAL_SEED={} in {}: {finding}", self.seed, case.name);
        println!("  history:\n    {}", case.history.join("\n    "));
        println!("  wanted: {}\n  copy: {copy}\n", case.wanted());
        false
    }

    /// Restarts are far apart, or they would mend what confed overlooks before that is found.
    async fn restart_now_and_then(&self, rng: &mut Rng, done: &Cell<bool>) {
        let mut next = Duration::from_secs(rng.u64(5..10));
        while !done.get() {
            sleep(Duration::from_millis(100)).await;
            if self.rig.uptime() >= next {
                self.rig.restart_operator(rng.bool()).await;
                next += Duration::from_secs(rng.u64(60..120));
            }
        }
    }
}

/// A change on the host, changes in the member, or both. Each step has a generator of its own,
/// so that what it finds in the member does not shift the later draws.
async fn take_steps(case: &mut Case<'_>, rng: &mut Rng) {
    let (before, on_host, after) = *catalog::pick(
        rng,
        &[(0, true, 0), (0, true, 0), (1, false, 0), (2, false, 0), (1, true, 0), (0, true, 1)],
    );
    for _ in 0..before {
        case.meddle(&mut rng.fork()).await;
    }
    if on_host {
        case.change_host(&mut rng.fork()).await;
    }
    for _ in 0..after {
        case.meddle(&mut rng.fork()).await;
    }
}
