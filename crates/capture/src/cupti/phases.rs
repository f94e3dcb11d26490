//! The phase of the step in which each recent call into CUDA was made.

use inferometer_model::Phase;

/// CUPTI numbers a process's calls one by one, so this many of the latest never share a slot.
const SLOTS: u32 = 1 << 21;

/// The external correlation id of a step.
pub(super) fn to_id(phase: Phase) -> u64 {
    phase as u64
}

pub(super) fn from_id(id: u64) -> Phase {
    Phase::ALL.get(id as usize).copied().unwrap_or_default()
}

/// A slot holds the high bits of a call's id, and below them two bits of phase.
pub(super) struct PhasesByCall(Vec<u16>);

impl Default for PhasesByCall {
    fn default() -> Self {
        Self(vec![0; SLOTS as usize])
    }
}

impl PhasesByCall {
    pub fn insert(&mut self, call: u32, phase: Phase) {
        self.0[(call % SLOTS) as usize] = ((call / SLOTS) as u16) << 2 | to_id(phase) as u16;
    }

    pub fn get(&self, call: u32) -> Option<Phase> {
        let slot = self.0[(call % SLOTS) as usize];
        let phase = from_id((slot & 3).into());
        (u32::from(slot >> 2) == call / SLOTS && phase != Phase::None).then_some(phase)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_phase_survives_the_trip_through_cupti() {
        for &phase in Phase::ALL {
            assert_eq!(from_id(to_id(phase)), phase);
        }
    }

    #[test]
    fn a_call_does_not_take_the_phase_of_another_in_its_slot() {
        let mut phases = PhasesByCall::default();
        phases.insert(u32::MAX, Phase::Mixed);
        assert_eq!(phases.get(u32::MAX), Some(Phase::Mixed));
        assert_eq!(phases.get(u32::MAX - SLOTS), None);
        assert_eq!(phases.get(7), None);
    }
}
