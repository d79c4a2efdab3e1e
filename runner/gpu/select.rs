//! Honours `CUDA_VISIBLE_DEVICES`, which carries a scheduler's allocation.

use crate::error::{Error, Result};
use crate::record::GpuDevice;

/// The GPUs that `visible` names, by index or UUID prefix. Like CUDA, this reads up to the first
/// invalid entry.
pub fn allocated(all: Vec<GpuDevice>, visible: Option<&str>) -> Result<Vec<GpuDevice>> {
    if all.is_empty() {
        return Err(Error::host("this profile needs a real NVIDIA GPU, and NVML finds none")
            .cure("make `nvidia-smi -L` list one, or use `--profile stub-gpu`"));
    }
    let Some(visible) = visible else {
        return Ok(all);
    };
    let mut chosen: Vec<GpuDevice> = Vec::new();
    for entry in visible.split(',').map(str::trim) {
        let mut by_uuid =
            all.iter().filter(|device| entry.starts_with("GPU-") && device.uuid.starts_with(entry));
        let device = match entry.parse::<usize>() {
            Ok(index) => all.get(index),
            Err(_) => by_uuid.next().filter(|_| by_uuid.next().is_none()),
        };
        match device {
            Some(device) if chosen.iter().all(|earlier| earlier.uuid != device.uuid) => {
                chosen.push(device.clone())
            }
            _ => break,
        }
    }
    if chosen.is_empty() {
        return Err(Error::host(format!(
            "CUDA_VISIBLE_DEVICES={visible:?} names none of this host's whole GPUs"
        ))
        .cure(
            "set it to indices or `GPU-` UUIDs from `nvidia-smi -L`, or unset it; MIG instances \
             cannot be passed through",
        ));
    }
    Ok(chosen)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn minors(visible: Option<&str>) -> Option<Vec<u32>> {
        let device = |uuid: &str, minor| GpuDevice {
            name: String::new(),
            uuid: uuid.into(),
            minor,
            memory: None,
            compute_capability: None,
        };
        let chosen = allocated(
            vec![device("GPU-aa1", 3), device("GPU-aa2", 1), device("GPU-b", 0)],
            visible,
        );
        chosen.ok().map(|devices| devices.iter().map(|device| device.minor).collect())
    }

    #[test]
    fn the_list_is_read_up_to_the_first_invalid_entry() {
        assert_eq!(minors(None), Some(vec![3, 1, 0]));
        assert_eq!(minors(Some("2,0")), Some(vec![0, 3]));
        assert_eq!(minors(Some("GPU-b,7,0")), Some(vec![0]));
        assert_eq!(minors(Some("1,GPU-aa")), Some(vec![1]));
        assert_eq!(minors(Some("")), None);
        assert_eq!(minors(Some("-1")), None);
    }
}
