//! Counts a cgroup's throttling once for a service, however many of its workers report it.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, SystemTime};

use inferometer_model::Identity;

/// How long a cgroup is remembered after it was last throttled.
const TTL: Duration = Duration::from_secs(3600);
const MAX_CGROUPS: usize = 1 << 16;

#[derive(Default)]
pub(super) struct Cgroups {
    /// By the hash of a service and a cgroup: the total that has been counted, and when.
    counted: HashMap<u64, (u64, SystemTime)>,
    hasher: RandomState,
}

impl Cgroups {
    /// The part of a worker's `rise`, which led up to `totals`, that no other has reported.
    pub(super) fn unreported(
        &mut self,
        identity: &Identity,
        totals: &BTreeMap<u64, u64>,
        rise: u64,
        now: SystemTime,
    ) -> u64 {
        // A worker that has just started knows the total, and has counted none of it.
        if rise == 0 {
            return 0;
        }
        if self.counted.len() + totals.len() > MAX_CGROUPS {
            self.counted.clear();
        }
        let unreported = totals.iter().map(|(cgroup, &total)| {
            let key = self.hasher.hash_one((identity, cgroup));
            let (counted, heard) = self.counted.entry(key).or_insert((0, now));
            let unreported = total.saturating_sub(*counted);
            (*counted, *heard) = (total.max(*counted), now);
            unreported
        });
        rise.min(unreported.fold(0, u64::saturating_add))
    }

    pub(super) fn expire(&mut self, now: SystemTime) {
        self.counted.retain(|_, (_, heard)| *heard + TTL > now);
        self.counted.shrink_to(self.counted.len() * 2);
    }
}

#[cfg(test)]
mod tests {
    use std::time::UNIX_EPOCH;

    use super::*;

    #[test]
    fn workers_of_one_service_in_one_cgroup_count_its_throttling_once() {
        let mut cgroups = Cgroups::default();
        let mut unreported = |service, cgroup, from: u64, to: u64| {
            let identity = Identity::default().with_service(service);
            cgroups.unreported(&identity, &[(cgroup, to)].into(), to - from, UNIX_EPOCH)
        };
        assert_eq!(unreported("chat", 1, 1050, 1050), 0);
        let overlapping = [(1000, 1100), (1020, 1130), (1010, 1120), (1100, 1200)];
        let counted = overlapping.map(|(from, to)| unreported("chat", 1, from, to));
        assert_eq!(counted, [100, 30, 0, 70]);
        assert_eq!(unreported("chat", 2, 1000, 1100), 100);
        assert_eq!(unreported("search", 1, 1000, 1100), 100);

        cgroups.expire(UNIX_EPOCH + TTL);
        assert!(cgroups.counted.is_empty());
    }
}
