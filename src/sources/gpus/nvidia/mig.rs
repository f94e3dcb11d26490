//! A GPU's MIG devices. They are listed at each poll, since they can change at any time.

use std::collections::BTreeSet;

use inferometer_model::catalogue::{MIG_ENABLED, MIG_INFO, MIG_MEMORY_LIMIT, MIG_MEMORY_USAGE};
use nvml_wrapper::Device;

use super::{answer, raw};
use crate::sources::gpus::poll::{Poll, text};

/// Returns the ids of the GPU instances, if the GPU is in MIG mode.
pub(super) fn read(gpu: &Device, poll: &mut Poll) -> Option<BTreeSet<u32>> {
    let is_enabled = answer(poll, gpu.mig_mode())?.current != 0;
    poll.gauge(&MIG_ENABLED, &[], Some(is_enabled.into()));
    if !is_enabled {
        return None;
    }
    let mut instances = BTreeSet::new();
    for slot in 0..answer(poll, gpu.mig_device_count()).unwrap_or(0) {
        let Some(device) = answer(poll, gpu.mig_device_by_index(slot)) else {
            continue;
        };
        let Some(uuid) = answer(poll, device.uuid()) else {
            continue;
        };
        // Drivers before 470 build it from the GPU's UUID, which is known already.
        if !uuid.contains('/') {
            poll.register_uuid(&uuid);
        }
        let id = answer(poll, raw::gpu_instance(&device));
        let (id_text, model) = (id.map(|id| id.to_string()), answer(poll, device.name()));
        let instance = ("gpu_instance", text(&id_text));
        let labels = [instance, ("mig_uuid", &uuid), ("hw.model", text(&model))];
        poll.gauge(&MIG_INFO, &labels, Some(1.0));

        // The devices of one GPU instance share its memory.
        if id.is_some_and(|id| instances.insert(id))
            && let Some(memory) = answer(poll, device.memory_info())
        {
            poll.gauge(&MIG_MEMORY_USAGE, &[instance], Some(memory.used as f64));
            poll.gauge(&MIG_MEMORY_LIMIT, &[instance], Some(memory.total as f64));
        }
    }
    Some(instances)
}
