//! Windows in a rollout. They decide when a member gets a revision, and nothing after that.

use confed_api::{Problem, Reason};

use super::{RolloutMember, gates::WaitOn, stage_names, step::Stepper};
use crate::Windows;

impl Stepper<'_> {
    /// Whether `windows` are closed. If so, the next step is due when they may have opened.
    pub(super) fn is_closed(&self, windows: &Windows) -> bool {
        let now = self.clock.now;
        let is_closed = !windows.is_open(now);
        if is_closed && windows.error().is_none() {
            windows.next_check(now).inspect(|time| _ = self.clock.has_come(*time));
        }
        is_closed
    }

    /// Whether the windows of `member`, or those of its stage, keep a new revision out.
    pub(super) fn is_outside_windows(&self, member: &RolloutMember) -> bool {
        let (stage, is_closed) = &self.windows[member.stage];
        *is_closed.get_or_init(|| self.is_closed(stage)) || self.is_closed(&member.cluster.windows)
    }

    /// What a member that is outside its windows waits for.
    pub(super) fn wait_for_windows(&self, member: &RolloutMember) -> WaitOn {
        let (own, stage) = (&member.cluster.windows, &self.windows[member.stage].0);
        let opening = Windows::opening(&[own, stage], self.clock.now);
        let (closed, whose) = match own.is_open(self.clock.now) {
            true => (stage, format!("stage {}", stage_names(self.input.spec)[member.stage])),
            false => (own, format!("member {}", member.name)),
        };
        WaitOn::Held(closed.explain(&whose, opening).into(), opening)
    }

    /// What is wrong with the first stage whose windows cannot be parsed.
    pub(super) fn invalid_windows(&self) -> Option<Problem> {
        self.input.spec.stages.iter().zip(&self.windows).find_map(|(stage, (windows, _))| {
            let problem = Problem::new(Reason::InvalidWindow, windows.error()?);
            Some(problem.about(format!("stage {}", stage.name)))
        })
    }
}
