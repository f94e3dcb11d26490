//! Limits the series of events that bypass the cells, such as GPU work, and keeps their gauges.

use std::collections::BTreeMap;

use inferometer_model::{Device, Event, Gauge, Totals};

/// Past this many series in the process, new names fold into the overflow name.
const MAX_SERIES: usize = 20_000;
/// Past this many, their devices do too.
const MAX_FOLDED_SERIES: usize = MAX_SERIES + 2_000;
const MAX_LEVELS: usize = 3_000;

#[derive(Default)]
pub(crate) struct Submitted {
    levels: BTreeMap<Gauge, f64>,
}

impl Submitted {
    /// The event to add to `totals`, unless it is a gauge's.
    pub(crate) fn admit(&mut self, mut event: Event, totals: &Totals) -> Option<Event> {
        if let Event::Level(gauge, level) = event {
            // Occupancy has a gauge for each kernel, and must not crowd out the memory gauges.
            let has_room = self.levels.len() < MAX_LEVELS || !matches!(gauge, Gauge::Occupancy(..));
            if has_room || self.levels.contains_key(&gauge) {
                self.levels.insert(gauge, level);
            }
            return None;
        }
        if totals.len() >= MAX_SERIES && !totals.has_series_of(&event) {
            event.fold_into_overflow();
            if totals.len() >= MAX_FOLDED_SERIES
                && !totals.has_series_of(&event)
                && let Some(device) = event.device_mut()
            {
                *device = Device::default();
            }
        }
        Some(event)
    }

    pub(crate) fn levels(&self) -> impl Iterator<Item = Event> {
        (self.levels.iter()).map(|(gauge, &level)| Event::Level(gauge.clone(), level))
    }
}
