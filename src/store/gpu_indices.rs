//! Maps a GPU's UUID to its index on the node, since every container calls its own GPU 0.

use std::collections::HashMap;

use inferometer_model::{Event, Gpu, Name};
use parking_lot::RwLock;

/// Far more than a node's GPUs and all the MIG devices that they can be cut into.
const MAX_UUIDS: usize = 16_384;

/// Each UUID that a driver has shown, with its GPU's index and the driver's spelling.
#[derive(Default)]
pub(crate) struct Indices(RwLock<HashMap<String, (u32, Name)>>);

impl Indices {
    pub(crate) fn learn(&self, uuid: &str, index: u32) {
        let mut known = self.0.write();
        if known.len() < MAX_UUIDS {
            known.insert(key(uuid), (index, uuid.into()));
        }
    }

    /// Rewrites each event with a known UUID to the index and spelling of the GPU's own metrics.
    pub(crate) fn resolve(&self, events: &mut [Event]) {
        let known = self.0.read();
        if known.is_empty() {
            return;
        }
        for device in events.iter_mut().filter_map(Event::device_mut) {
            let found = (device.uuid.as_deref()).and_then(|uuid| known.get(&key(uuid)));
            if let Some((index, uuid)) = found {
                (device.gpu, device.uuid) = (Gpu::Index(*index), Some(uuid.clone()));
            }
        }
    }
}

/// CUDA gives 16 bare bytes, so a sender cannot know whether to write `GPU-` or `MIG-`. Drivers
/// before 470 name a MIG device `MIG-GPU-<the GPU's UUID>/<instance>/<instance>`.
fn key(uuid: &str) -> String {
    let mut key = uuid.split('/').next().unwrap_or(uuid).to_ascii_lowercase();
    key.retain(|c| c.is_ascii_alphanumeric());
    let bare = key.trim_start_matches("mig").trim_start_matches("gpu");
    key.drain(..key.len() - bare.len());
    key
}

#[cfg(test)]
mod tests {
    use inferometer_model::{Counter, Device};

    use super::*;

    const UUID: &str = "GPU-5fe1c0de-0a1b-4c2d-8e3f-123456789abc";

    fn resolved(uuid: Option<&str>) -> (Gpu, Option<String>) {
        let indices = Indices::default();
        indices.learn(UUID, 5);
        let mut device = Device::from(Gpu::Index(0));
        device.uuid = uuid.map(Name::new);
        let mut events = [Event::Count(Counter::BusyNanos(device), 1)];
        indices.resolve(&mut events);
        let device = events[0].device_mut().unwrap();
        (device.gpu, device.uuid.as_deref().map(String::from))
    }

    #[test]
    fn every_spelling_of_a_uuid_finds_its_gpu() {
        for spelling in [
            UUID,
            "5fe1c0de-0a1b-4c2d-8e3f-123456789abc",
            " gpu-5FE1C0DE-0A1B-4C2D-8E3F-123456789ABC\n",
            "5fe1c0de0a1b4c2d8e3f123456789abc",
            "MIG-GPU-5fe1c0de-0a1b-4c2d-8e3f-123456789abc/1/0",
        ] {
            let gpu = (Gpu::Index(5), Some(UUID.into()));
            assert_eq!(resolved(Some(spelling)), gpu, "{spelling}");
        }
    }

    #[test]
    fn without_a_known_uuid_the_senders_index_stays() {
        for uuid in [None, Some("GPU-5fe1c0de"), Some("GPU-"), Some("é")] {
            assert_eq!(resolved(uuid), (Gpu::Index(0), uuid.map(String::from)));
        }
    }
}
