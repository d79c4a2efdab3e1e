//! MPS: the daemon through which several jobs share a GPU, and what its clients need of the host.

use std::ffi::OsStr;
use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};

use super::{GpuRequest, Passthrough};
use common::pattern::any_wildcard;
use files::path;
use model::plan::{Mount, MountKind};

const PIPES: &str = "CUDA_MPS_PIPE_DIRECTORY";
const USUAL_PIPES: &str = "/tmp/nvidia-mps";
const SHARED_MEMORY: &str = "/dev/shm";

/// Where a daemon runs, lets the suite be its client, as a bare run would be.
pub fn connect(request: &GpuRequest, passthrough: &mut Passthrough) {
    if any_wildcard(&request.settings.env_drop, PIPES) {
        return;
    }
    let named =
        [request.env, request.caller].into_iter().find_map(|env| env.get(OsStr::new(PIPES)));
    let folder = named.map_or_else(|| PathBuf::from(USUAL_PIPES), PathBuf::from);
    let real = path::resolve(&folder).real;
    let control = real.join("control");
    if !folder.is_absolute() || !is_answered(&control) {
        return;
    }
    passthrough.unprotected.push(format!(
        "the suite can reach the MPS daemon in {}, and change the host's {SHARED_MEMORY}, which its \
         clients need",
        folder.display()
    ));
    let pipes = if named.is_some() {
        passthrough.variables.insert(PIPES.into(), real.into());
        // The variable could name any folder, even the home, so only the socket is shown from here.
        Mount::new(&control, MountKind::Device(control.clone()))
    } else {
        Mount::new(folder, MountKind::ReadOnly(real))
    };
    // Where nothing can be hidden, the suite has both already.
    if request.can_hide_nodes {
        let memory = MountKind::Device(path::resolve(Path::new(SHARED_MEMORY)).real);
        passthrough.mounts.extend([Mount::new(SHARED_MEMORY, memory), pipes]);
    }
}

/// False if `control` is absent, or was left by a daemon that has died. The daemon notices nothing.
fn is_answered(control: &Path) -> bool {
    let Ok(kind) = control.metadata().map(|metadata| metadata.file_type()) else { return false };
    if kind.is_socket() {
        // A socket of the wrong type makes no connection, and fails otherwise if nobody listens.
        let tried = UnixDatagram::unbound().and_then(|socket| socket.connect(control));
        !tried.is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
    } else {
        // Older drivers use a named pipe, which cannot be opened in this way without a reader.
        File::options().write(true).custom_flags(libc::O_NONBLOCK).open(control).is_ok()
    }
}
