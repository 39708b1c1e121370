//! What a cloud does about a lost node: it deletes the Node of a lost instance, or repairs it.

use nodeloss_model::{Action, Ready, Span, Time};

use super::{Cue, Player};
use crate::forecast::cast::Slot;
use crate::forecast::history::Change;

/// A cloud looks for the instances of unready nodes this often.
const CLOUD_CHECK: Span = Span::secs(5);

impl Player<'_> {
    /// `MonitorNodes` in `k8s.io/cloud-provider/controllers/nodelifecycle`.
    pub(super) fn call_the_cloud(&mut self, slot: Slot, from: Time) {
        let actor = &self.actors[slot];
        if actor.terminated && actor.state.ready != Some(Ready::True) && !self.blackout {
            let at = from + self.lag(CLOUD_CHECK);
            self.cue(at, Cue::CloudDeletes(slot));
        }
    }

    /// The node has been unready `since` then, unless its timer already runs.
    pub(super) fn await_repair(&mut self, slot: Slot, since: Time) {
        let is_on = self
            .cast
            .group(slot)
            .role
            .repair
            .is_some_and(|own| own.surely || self.luck.is_repaired);
        if let Some(repair) = self.settings.provider.repair.filter(|_| is_on)
            && !std::mem::replace(&mut self.actors[slot].under_repair, true)
        {
            let at = since + self.between(repair.after);
            self.cue(at.max(Time::ZERO), Cue::RepairBegins(slot));
        }
    }

    pub(super) fn call_off_repair(&mut self, slot: Slot) {
        if std::mem::take(&mut self.actors[slot].under_repair) {
            self.cues.retain(|(.., cue)| {
                ![Cue::RepairBegins(slot), Cue::RepairEnds(slot)].contains(cue)
            });
        }
    }

    pub(super) fn begin_repair(&mut self, slot: Slot) {
        if let Some(repair) =
            self.settings.provider.repair.filter(|_| !self.actors[slot].state.deleted)
        {
            self.happen(slot, Change::Repairing);
            let at = self.now + self.between(repair.takes);
            self.cue(at, Cue::RepairEnds(slot));
        }
    }

    pub(super) fn end_repair(&mut self, slot: Slot) {
        self.actors[slot].under_repair = false;
        let replaces = self.settings.provider.repair.is_some_and(|repair| repair.replaces);
        self.step(slot, if replaces { Action::DeleteNode } else { Action::Recover });
    }

    fn between(&mut self, (least, most): (Span, Span)) -> Span {
        least + self.lag(most - least)
    }
}
