//! What a process does with each signal.

use alloc::sync::Arc;

use linux_raw_sys::general::{
    SA_EXPOSE_TAGBITS, SA_NOCLDSTOP, SA_NOCLDWAIT, SA_NODEFER, SA_ONSTACK, SA_RESETHAND,
    SA_RESTART, SA_RESTORER, SA_SIGINFO,
};
use tessera_interfaces::signals::Action;

use super::{COUNT, HARMLESS, STOPPING, Signal, UNCATCHABLE};

const DEFAULT: u64 = 0;
const IGNORE: u64 = 1;
/// Linux drops the others, so that a program can find out which it has.
const KNOWN_FLAGS: u32 = SA_NOCLDSTOP
    | SA_NOCLDWAIT
    | SA_SIGINFO
    | SA_EXPOSE_TAGBITS
    | SA_RESTORER
    | SA_ONSTACK
    | SA_RESTART
    | SA_NODEFER
    | SA_RESETHAND;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Ignore,
    Handle,
    Stop,
    Terminate,
}

#[derive(Clone, Default)]
pub struct Dispositions {
    /// Shared after `fork` until either side changes one. `None` while `ignored` says it all.
    actions: Option<Arc<[Action; COUNT]>>,
    ignored: u64,
    caught: u64,
}

impl Dispositions {
    /// The signals that are set to `SIG_IGN`.
    pub fn ignored(&self) -> u64 {
        self.ignored
    }

    pub fn caught(&self) -> u64 {
        self.caught
    }

    pub fn get(&self, signal: Signal) -> Action {
        match &self.actions {
            Some(actions) => actions[signal.index()],
            None => bare(self.ignored, signal.index()),
        }
    }

    pub fn has_flag(&self, signal: Signal, flag: u32) -> bool {
        self.get(signal).flags & u64::from(flag) != 0
    }

    pub fn set(&mut self, signal: Signal, mut action: Action) {
        action.flags &= u64::from(KNOWN_FLAGS);
        action.mask &= !UNCATCHABLE;
        if action == self.get(signal) {
            return;
        }
        let ignored = self.ignored;
        let actions = (self.actions)
            .get_or_insert_with(|| Arc::new(core::array::from_fn(|index| bare(ignored, index))));
        Arc::make_mut(actions)[signal.index()] = action;
        self.ignored &= !signal.bit();
        self.caught &= !signal.bit();
        match action.handler {
            DEFAULT => {}
            IGNORE => self.ignored |= signal.bit(),
            _ => self.caught |= signal.bit(),
        }
    }

    pub fn reset(&mut self, signal: Signal) {
        self.set(signal, Action { handler: DEFAULT, ..self.get(signal) });
    }

    /// For `exec`: only what is ignored stays so.
    pub fn forget_handlers(&mut self) {
        *self = Self { ignored: self.ignored, ..Self::default() };
    }

    pub fn effect(&self, signal: Signal) -> Effect {
        if signal.is_in(self.caught) {
            Effect::Handle
        } else if signal.is_in(self.ignored | HARMLESS) {
            Effect::Ignore
        } else if signal.is_in(STOPPING) {
            Effect::Stop
        } else {
            Effect::Terminate
        }
    }
}

fn bare(ignored: u64, index: usize) -> Action {
    let handler = if ignored >> index & 1 == 1 { IGNORE } else { DEFAULT };
    Action { handler, ..Action::default() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exec_keeps_only_what_is_ignored_and_leaves_the_parent_alone() {
        let mut parent = Dispositions::default();
        parent.set(Signal::HANG_UP, Action { handler: IGNORE, mask: 4, ..Action::default() });
        parent.set(Signal::ALARM, Action { handler: 0x1000, ..Action::default() });
        let mut child = parent.clone();
        child.forget_handlers();
        assert_eq!(child.get(Signal::HANG_UP), Action { handler: IGNORE, ..Action::default() });
        assert_eq!(child.effect(Signal::ALARM), Effect::Terminate);
        assert_eq!(parent.effect(Signal::ALARM), Effect::Handle);
    }
}
