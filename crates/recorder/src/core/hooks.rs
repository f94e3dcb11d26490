//! Lists of callbacks, through which a lower layer calls features that it does not know.

use once_cell::race::OnceBox;

/// Has no lock, so a fork cannot leave one held. No list has more than four users.
pub(crate) struct Hooks([OnceBox<fn()>; 4]);

impl Hooks {
    pub(crate) const fn new() -> Self {
        Self([const { OnceBox::new() }; _])
    }

    pub(crate) fn add(&self, hook: fn()) {
        self.0.iter().find(|slot| slot.set(Box::new(hook)).is_ok());
    }

    /// Calls the hooks in the order that they were added. Hold no lock meanwhile.
    pub(crate) fn run(&self) {
        for hook in self.0.iter().map_while(OnceBox::get) {
            crate::os::guard((), hook);
        }
    }
}
