//! Honours `CUDA_VISIBLE_DEVICES`, which carries a scheduler's allocation.

use super::nvml::Card;
use crate::model::GpuDevice;
use crate::util::error::{Error, Result};

/// What CUDA can use of `card`.
fn usable(card: &Card) -> &[GpuDevice] {
    card.instances.as_deref().unwrap_or(std::slice::from_ref(&card.device))
}

/// The devices that `visible` names, or all. Like CUDA, this reads up to the first invalid entry.
pub fn allocated(cards: &[Card], visible: Option<&str>) -> Result<Vec<GpuDevice>> {
    let all: Vec<_> = cards.iter().flat_map(usable).cloned().collect();
    if all.is_empty() {
        let (cause, cure) = match cards.first() {
            None => {
                ("NVML finds none", "make `nvidia-smi -L` list one, or use `--profile stub-gpu`")
            }
            Some(_) => (
                "the GPU is in MIG mode with no instance",
                "create one with `sudo nvidia-smi mig -cgi PROFILE -C`",
            ),
        };
        return Err(Error::host(format!("{}{cause}", super::NEEDED)).cure(cure));
    }
    let Some(visible) = visible else {
        return Ok(all);
    };
    let mut chosen: Vec<GpuDevice> = Vec::new();
    for device in visible.split(',').map_while(|entry| named(cards, entry.trim())) {
        if chosen.iter().any(|earlier| earlier.uuid == device.uuid) {
            break;
        }
        chosen.push(device.clone());
    }
    if chosen.is_empty() {
        return Err(Error::host(format!(
            "CUDA_VISIBLE_DEVICES={visible:?} names none of the GPUs"
        ))
        .cure("set it to indices or UUIDs from `nvidia-smi -L`, or unset it"));
    }
    Ok(chosen)
}

/// Chooses again among `devices`, as a process that sees only those would.
pub fn among(devices: Vec<GpuDevice>, visible: &str) -> Result<Vec<GpuDevice>> {
    let cards: Vec<_> =
        devices.into_iter().map(|device| Card { device, instances: None }).collect();
    allocated(&cards, Some(visible))
}

/// The value that selects `chosen`, in that order, inside the sandbox. `asked` is the value that
/// chose them. `sees_all` says that the other GPUs cannot be hidden, and so keep their indices.
///
/// An index stays an index, because programs such as vLLM call `int()` on it. It is counted among
/// the GPUs that the suite can see.
pub fn value_inside(cards: &[Card], chosen: &[GpuDevice], asked: &str, sees_all: bool) -> String {
    let is_in_sight =
        |device: &&GpuDevice| sees_all || chosen.iter().any(|other| other.uuid == device.uuid);
    // An index names the first instance of a GPU in MIG mode. The others have only their UUIDs.
    let firsts = cards.iter().map(|card| usable(card).iter().find(is_in_sight));
    let by_index: Vec<_> = firsts.filter(|first| sees_all || first.is_some()).collect();
    let entry = |(device, asked): (&GpuDevice, &str)| {
        let index =
            by_index.iter().position(|place| place.is_some_and(|other| other.uuid == device.uuid));
        index
            .filter(|_| is_index(asked))
            .map_or_else(|| device.uuid.clone(), |index| index.to_string())
    };
    chosen.iter().zip(asked.split(',')).map(entry).collect::<Vec<_>>().join(",")
}

fn is_index(entry: &str) -> bool {
    entry.trim().parse::<usize>().is_ok()
}

fn named<'a>(cards: &'a [Card], entry: &str) -> Option<&'a GpuDevice> {
    fn only<T>(mut matches: impl Iterator<Item = T>) -> Option<T> {
        matches.next().filter(|_| matches.next().is_none())
    }
    let devices = cards.iter().flat_map(usable);
    // Drivers before 470 named an instance `MIG-GPU-UUID/GI/CI`, and later ones still accept it.
    if let Some((gpu, ids)) = entry.strip_prefix("MIG-").and_then(|rest| rest.split_once('/')) {
        return only(devices.filter(|device| {
            device.mig.as_ref().is_some_and(|mig| {
                mig.parent.starts_with(gpu)
                    && ids == format!("{}/{}", mig.gpu_instance, mig.compute_instance)
            })
        }));
    }
    if entry.starts_with("MIG-") {
        return only(devices.filter(|device| device.uuid.starts_with(entry)));
    }
    let card = match entry.parse::<usize>() {
        Ok(index) => cards.get(index),
        Err(_) if !entry.starts_with("GPU-") => None,
        Err(_) => only(cards.iter().filter(|card| card.device.uuid.starts_with(entry))),
    };
    // Of a GPU in MIG mode, CUDA takes the first instance.
    usable(card?).first()
}

/// CUDA counts the fastest GPU first unless told otherwise, and NVML counts along the PCI bus.
pub fn is_order_in_doubt(cards: &[Card], visible: &str, order: Option<&str>) -> bool {
    let has_index = visible.split(',').any(is_index);
    let is_mixed = cards.iter().any(|card| card.device.name != cards[0].device.name);
    has_index && is_mixed && order != Some("PCI_BUS_ID")
}
