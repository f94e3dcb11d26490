//! Tells apart the GPUs of one service that have the same index, as those of containers do.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Device, Gpu, Name};

/// Each index that several GPUs have, with their UUIDs.
#[derive(Debug, PartialEq)]
pub struct SharedIndices(BTreeMap<Gpu, BTreeSet<Name>>);

impl SharedIndices {
    /// `None` if no two of `devices` share an index.
    pub fn among<'a>(devices: impl Iterator<Item = &'a Device>) -> Option<Self> {
        let mut uuids = BTreeMap::<Gpu, BTreeSet<Name>>::new();
        for device in devices {
            if let (Gpu::Index(_), Some(uuid)) = (device.gpu, &device.uuid) {
                uuids.entry(device.gpu).or_default().insert(uuid.clone());
            }
        }
        uuids.retain(|_, uuids| uuids.len() > 1);
        (!uuids.is_empty()).then_some(Self(uuids))
    }

    /// Gives `device` the start of its UUID in place of a shared index.
    pub fn rename(&self, device: &mut Device) {
        if let Some(uuid) = (device.uuid.as_ref()).filter(|_| self.0.contains_key(&device.gpu)) {
            // The prefixes `GPU-` and `MIG-` have no hexadecimal digit.
            let digits = uuid.chars().filter_map(|digit| digit.to_digit(16)).take(8);
            device.gpu = Gpu::Uuid(digits.fold(0, |start, digit| start << 4 | digit));
        }
    }
}
