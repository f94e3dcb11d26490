//! The parts that MIG cuts a card into. They are listed at each poll, as they can change at any time.

use std::collections::BTreeSet;

use inferometer_model::catalogue::{MIG_ENABLED, MIG_INFO, MIG_MEMORY_LIMIT, MIG_MEMORY_USAGE};
use nvml_wrapper::Device;

use super::{answer, raw};
use crate::sources::gpus::sheet::{Sheet, text};

/// Returns the ids of the GPU instances, if the card is in MIG mode.
pub(super) fn read(card: &Device, sheet: &mut Sheet) -> Option<BTreeSet<u32>> {
    let is_enabled = answer(sheet, card.mig_mode())?.current != 0;
    sheet.gauge(&MIG_ENABLED, &[], Some(is_enabled.into()));
    if !is_enabled {
        return None;
    }
    let mut instances = BTreeSet::new();
    for slot in 0..answer(sheet, card.mig_device_count()).unwrap_or(0) {
        let Some(device) = answer(sheet, card.mig_device_by_index(slot)) else {
            continue;
        };
        let Some(uuid) = answer(sheet, device.uuid()) else {
            continue;
        };
        // Drivers before 470 build it from the card's UUID, which is known already.
        if !uuid.contains('/') {
            sheet.answer_to(&uuid);
        }
        let id = answer(sheet, raw::gpu_instance(&device));
        let (id_text, model) = (id.map(|id| id.to_string()), answer(sheet, device.name()));
        let instance = ("gpu_instance", text(&id_text));
        let labels = [instance, ("mig_uuid", &uuid), ("hw.model", text(&model))];
        sheet.gauge(&MIG_INFO, &labels, Some(1.0));

        // The devices of one GPU instance share its memory.
        if id.is_some_and(|id| instances.insert(id))
            && let Some(memory) = answer(sheet, device.memory_info())
        {
            sheet.gauge(&MIG_MEMORY_USAGE, &[instance], Some(memory.used as f64));
            sheet.gauge(&MIG_MEMORY_LIMIT, &[instance], Some(memory.total as f64));
        }
    }
    Some(instances)
}
