//! Honours `CUDA_VISIBLE_DEVICES`, which carries a scheduler's allocation.

use std::collections::BTreeSet;

use super::nvml::{Card, WorkingCard};
use super::probe_process::CudaDevices;
use super::unavailable;
use common::{Error, Result};
use model::GpuDevice;

/// A sentence for each GPU that NVML cannot describe.
pub fn failures(cards: &[Card]) -> impl Iterator<Item = String> {
    cards.iter().enumerate().filter_map(|(index, card)| failure(index, card))
}

fn failure(index: usize, card: &Card) -> Option<String> {
    let Card::Failed { cause } = card else { return None };
    Some(format!("GPU {index} does not answer (NVML says: {cause})"))
}

fn needs_reset(failure: &str) -> Error {
    unavailable(failure)
        .cure("reset that GPU or reboot, or choose another with CUDA_VISIBLE_DEVICES")
}

/// The devices that `visible` names, or all. Like CUDA, this reads up to the first invalid entry.
pub fn allocated(cards: &[Card], visible: Option<&str>) -> Result<Vec<GpuDevice>> {
    let all: Vec<_> = cards.iter().flat_map(Card::usable).cloned().collect();
    if all.is_empty() {
        if let Some(failure) = failures(cards).next() {
            return Err(needs_reset(&failure));
        }
        if cards.is_empty() {
            return Err(unavailable("NVML finds none")
                .cure("make `nvidia-smi -L` list one, or use `--profile stub-gpu`"));
        }
        return Err(unavailable("the GPU is in MIG mode with no instance")
            .cure("create one with `sudo nvidia-smi mig -cgi PROFILE -C`"));
    }
    let Some(visible) = visible else { return Ok(all) };
    let mut chosen: Vec<GpuDevice> = Vec::new();
    for entry in visible.split(',').map(str::trim) {
        let index = entry.parse::<usize>().ok();
        if let Some(failure) = index.and_then(|index| failure(index, cards.get(index)?)) {
            return Err(needs_reset(&failure));
        }
        match named(cards, entry) {
            Some(device) if chosen.iter().all(|earlier| earlier.uuid != device.uuid) => {
                chosen.push(device.clone());
            }
            _ => break,
        }
    }
    if chosen.is_empty() {
        let failures: String = failures(cards).map(|failure| format!("; {failure}")).collect();
        let message = format!("CUDA_VISIBLE_DEVICES={visible:?} names none of the GPUs{failures}");
        return Err(Error::host(message)
            .cure("set it to indices or UUIDs from `nvidia-smi -L`, or unset it"));
    }
    Ok(chosen)
}

/// Chooses again among `devices`, as a process that sees only those would.
pub fn among(devices: Vec<GpuDevice>, visible: &str) -> Result<Vec<GpuDevice>> {
    let card = |device| Card::Working(WorkingCard { device, instances: None, pci_address: None });
    let cards: Vec<_> = devices.into_iter().map(card).collect();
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
    let firsts = cards.iter().map(|card| card.usable().iter().find(is_in_sight));
    let by_index: Vec<_> = firsts.filter(|first| sees_all || first.is_some()).collect();
    let entry = |(device, asked): (&GpuDevice, &str)| {
        let index =
            by_index.iter().position(|place| place.is_some_and(|other| other.uuid == device.uuid));
        // Nothing says whether CUDA counts a failed GPU, so those after one go by their UUIDs.
        let is_certain =
            |index: usize| !sees_all || cards[..index].iter().all(|card| card.working().is_some());
        match index {
            Some(index) if is_index(asked) && is_certain(index) => index.to_string(),
            _ => device.uuid.clone(),
        }
    };
    chosen.iter().zip(asked.split(',')).map(entry).collect::<Vec<_>>().join(",")
}

fn is_index(entry: &str) -> bool {
    entry.trim().parse::<usize>().is_ok()
}

fn named<'a>(cards: &'a [Card], entry: &str) -> Option<&'a GpuDevice> {
    fn only<T>(mut matches: impl Iterator<Item = T>) -> Option<T> {
        let first = matches.next();
        if matches.next().is_none() { first } else { None }
    }
    let devices = cards.iter().flat_map(Card::usable);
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
    let has_uuid =
        |card: &&Card| card.working().is_some_and(|card| card.device.uuid.starts_with(entry));
    let card = match entry.parse::<usize>() {
        Ok(index) => cards.get(index),
        Err(_) if entry.starts_with("GPU-") => only(cards.iter().filter(has_uuid)),
        Err(_) => None,
    };
    // Of a GPU in MIG mode, CUDA takes the first instance.
    card?.usable().first()
}

/// CUDA counts the fastest GPU first unless told otherwise, and NVML counts along the PCI bus.
pub fn depends_on_order(cards: &[Card], visible: &str) -> bool {
    let working = cards.iter().filter_map(Card::working);
    let models: BTreeSet<_> = working.map(|card| &card.device.name).collect();
    visible.split(',').any(is_index) && models.len() > 1
}

/// Holds the devices that CUDA `found` in the sandbox against the `chosen` ones. `is_named` says
/// that the variable lists them, so that all must be there, in that order.
pub fn confirm(chosen: &[GpuDevice], is_named: bool, found: &CudaDevices) -> Result<()> {
    let digits = |uuid: &str| uuid.split('-').skip(1).collect::<String>().to_lowercase();
    let is_same = |device: &GpuDevice, found: &Option<String>| match found {
        Some(found) => {
            let parent = device.mig.as_ref().map(|mig| &mig.parent);
            [&device.uuid].into_iter().chain(parent).any(|uuid| digits(uuid) == *found)
        }
        // Where nothing was selected, there is no wrong GPU to get.
        None => !is_named,
    };
    // Of several MIG instances, CUDA may show a process only one, and no whole GPU beside it.
    let agrees = if is_named && chosen.iter().all(|device| device.mig.is_none()) {
        chosen.len() == found.len() && chosen.iter().zip(found).all(|(a, b)| is_same(a, b))
    } else {
        found.iter().all(|found| chosen.iter().any(|device| is_same(device, found)))
    };
    if agrees {
        return Ok(());
    }
    let wanted: Vec<_> = chosen.iter().map(|device| device.uuid.as_str()).collect();
    let got: Vec<_> =
        found.iter().map(|uuid| uuid.as_deref().unwrap_or("one with no UUID")).collect();
    Err(Error::host(format!(
        "CUDA has other GPUs in the sandbox than were chosen: it has {}, and should have {}",
        got.join(", "),
        wanted.join(", ")
    ))
    .cure("name the GPUs in CUDA_VISIBLE_DEVICES by their UUIDs, which `nvidia-smi -L` lists"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use model::Mig;

    fn device(uuid: &str) -> GpuDevice {
        let mig = Mig { parent: "GPU-ff".into(), gpu_instance: 1, compute_instance: 0 };
        GpuDevice {
            name: "T4".into(),
            uuid: uuid.into(),
            minor: None,
            memory: None,
            compute_capability: None,
            mig: if uuid.starts_with("MIG") { Some(mig) } else { None },
        }
    }

    #[test]
    fn cuda_must_have_the_chosen_gpus_and_in_their_order_if_they_are_named() {
        for (chosen, is_named, found, agrees) in [
            ("GPU-A-a GPU-bb", true, "aa bb", true),
            ("GPU-aa GPU-bb", true, "bb aa", false),
            ("GPU-aa GPU-bb", true, "aa", false),
            ("GPU-aa", true, "aa bb", false),
            ("GPU-aa", true, "?", false),
            ("GPU-aa GPU-bb", false, "bb aa", true),
            ("GPU-aa GPU-bb", false, "bb", true),
            ("GPU-aa", false, "cc", false),
            ("GPU-aa", false, "?", true),
            ("MIG-01 MIG-02", true, "01", true),
            ("MIG-01", true, "ff", true),
            ("MIG-01", true, "02", false),
        ] {
            let devices: Vec<_> = chosen.split(' ').map(device).collect();
            let uuids = found
                .split(' ')
                .map(|it| if it == "?" { None } else { Some(it.to_owned()) })
                .collect();
            assert_eq!(confirm(&devices, is_named, &uuids).is_ok(), agrees, "{chosen}: {found}");
        }
    }
}
