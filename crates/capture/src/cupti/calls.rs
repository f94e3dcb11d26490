//! Which calls into CUDA are recorded: those that users asked for, and those that phases need.

use inferometer_model::{EventType, cuda};

use super::Settings;
use super::library::{Cupti, Error};
use super::sys::{Domain, kind};

/// CUDA 13.5 numbers its functions below 900.
const MAX_FUNCTION: u32 = 2048;

impl Settings {
    /// Whether calls of this type are ops. Others are recorded only for their correlation.
    pub(super) fn reports(self, call: EventType) -> bool {
        self.api || (self.sync && call == EventType::Sync)
    }
}

/// Whether a function puts work on a GPU.
pub(super) fn launches(name: &str) -> bool {
    let verb = name.trim_start_matches('_');
    let verb = verb.strip_prefix("cuda").or(verb.strip_prefix("cu"));
    let verbs = ["Launch", "GraphLaunch", "Memcpy", "Memset"];
    verb.is_some_and(|verb| verbs.iter().any(|known| verb.starts_with(known)))
}

pub(super) fn waits(name: &str) -> bool {
    cuda::call_type(name) == EventType::Sync
}

pub(super) fn record_all(cupti: &Cupti) -> Result<(), Error> {
    cupti.enable(kind::DRIVER)?;
    cupti.enable(kind::RUNTIME)
}

/// Records the `wanted` functions, and every other too where CUPTI cannot choose.
pub(super) fn record(cupti: &Cupti, wanted: fn(&str) -> bool) -> Result<(), Error> {
    for (domain, whole) in [
        (Domain::Driver, kind::DRIVER),
        (Domain::Runtime, kind::RUNTIME),
    ] {
        let is_wanted = |&id: &u32| {
            cupti
                .call_name(domain, id)
                .is_some_and(|name| wanted(&name))
        };
        let enabled = (1..MAX_FUNCTION)
            .filter(is_wanted)
            .filter(|&id| cupti.record_call(domain, id, true));
        if enabled.count() == 0 {
            cupti.enable(whole)?;
        }
    }
    Ok(())
}

/// Undoes the choice of single functions.
pub(super) fn forget_chosen(cupti: &Cupti) {
    for domain in [Domain::Driver, Domain::Runtime] {
        for id in (1..MAX_FUNCTION).filter(|&id| cupti.call_name(domain, id).is_some()) {
            cupti.record_call(domain, id, false);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn launches_are_told_from_calls_that_only_describe_work() {
        let launching = [
            "cuLaunchKernelEx",
            "__cudaLaunchKernel_v13000",
            "cudaGraphLaunch_ptsz_v10000",
            "cuMemcpyHtoDAsync_v2",
            "cudaMemsetAsync_v3020",
        ];
        assert_eq!(launching.map(launches), [true; 5]);
        let others = ["cuGraphAddMemcpyNode", "cudaGetDevice_v3020", "cuMemAlloc"];
        assert_eq!(others.map(launches), [false; 3]);
    }
}
