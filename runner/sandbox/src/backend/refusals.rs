//! Works out why this host refused a step of the set-up, and what the user can do about it.
//!
//! The kernel only says "operation not permitted", so the cause is read from `/proc`.

use std::fs;
use std::path::{Path, PathBuf};

use crate::container::{self, NO_APPARMOR, NO_SECCOMP, SYS_ADMIN, WHOLE_PROC};
use common::{Error, shell_word};
use files::path;

/// The cure for a refused namespace, or for a refused mount in a new one.
pub fn of_namespaces() -> String {
    let proc = Path::new("/proc");
    let is = |file: &str, value: &str| read(&proc.join(file)) == value;
    let is_filtered = read(&proc.join("self/status"))
        .lines()
        .any(|line| line.split_whitespace().eq(["Seccomp:", "2"]));
    let profile = apparmor_profile(proc);
    // Ubuntu moves a process into this profile when it creates a user namespace.
    let may_be_ubuntu = profile.as_deref().is_none_or(|name| name == "unprivileged_userns");
    if is_gvisor() {
        "this gVisor does not allow it; runsc 20240729 is known to".into()
    } else if may_be_ubuntu
        && is("sys/kernel/apparmor_restrict_unprivileged_userns", "1")
        && !is_filtered
    {
        of_restricted_user_namespaces()
    } else if is("sys/kernel/unprivileged_userns_clone", "0") && !is_filtered {
        "user namespaces are for root only: run `sudo sysctl kernel.unprivileged_userns_clone=1`"
            .into()
    } else {
        let unconfine = container::how_to_allow(&[NO_SECCOMP, NO_APPARMOR]);
        match (is_filtered, profile) {
            (true, None) => format!("a seccomp filter denies namespaces; {unconfine}"),
            (true, Some(name)) => format!(
                "a seccomp filter or the AppArmor profile `{name}` denies this; {unconfine}"
            ),
            (false, Some(name)) => {
                format!("the AppArmor profile `{name}` denies this; {unconfine}")
            }
            (false, None) => {
                "this host denies namespaces; ask its administrator to allow user namespaces".into()
            }
        }
    }
}

/// The cure on Ubuntu 24.04. A profile for this one program comes first, since the setting turns a
/// protection off for the whole machine.
fn of_restricted_user_namespaces() -> String {
    const FILE: &str = "/etc/apparmor.d/sealrun";
    let program = std::env::current_exe().unwrap_or_else(|_| "/PATH/TO/sealrun".into());
    let profile = format!(
        "abi <abi/4.0>, profile sealrun \"{}\" flags=(unconfined) {{ userns, }}",
        apparmor_pattern(&program)
    );
    format!(
        "AppArmor denies mounts in user namespaces; allow them for sealrun alone with `printf \
         '%s\\n' {} | sudo tee {FILE} && sudo apparmor_parser -r {FILE}`, or for every program with \
         `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`",
        shell_word(&profile)
    )
}

/// A pattern of AppArmor's that matches only `path`. Any byte that could mean more is escaped.
fn apparmor_pattern(path: &Path) -> String {
    let escape = |&byte: &u8| {
        if byte.is_ascii_alphanumeric() || b"/._-".contains(&byte) {
            char::from(byte).to_string()
        } else {
            format!("\\x{byte:02x}")
        }
    };
    path.as_os_str().as_encoded_bytes().iter().map(escape).collect()
}

/// Adds the cause and the cure to `error`, a refusal to mount a new `/proc`. The old one is in the
/// host's root, which is mounted at `host`.
pub fn of_new_proc(error: Error, host: &Path) -> Error {
    let old = host.join("proc");
    let covered = covered_parts(&old);
    let by_nvidia = covered.iter().find(|part| path::text(part).starts_with("/proc/driver/nvidia"));
    let Some(first) = by_nvidia.or(covered.first()) else {
        return error.cure(match apparmor_profile(&old) {
            Some(name) => format!(
                "the AppArmor profile `{name}` denies it; only the host's administrator can \
                 change that"
            ),
            None => "this host denies a new /proc; only its administrator can change that".into(),
        });
    };
    let others = match covered.len() - 1 {
        0 => String::new(),
        more => format!(" and {more} more of its paths"),
    };
    let message = format!("{error}, because a mount covers {}{others}", first.display());
    let cure = if by_nvidia.is_some() {
        format!(
            "NVIDIA's container runtime covers it whenever it passes a GPU in, and in a user \
             namespace the kernel then refuses a new /proc; {}, and run sealrun as root",
            container::how_to_allow(&[SYS_ADMIN])
        )
    } else {
        format!(
            "the kernel refuses a new /proc where parts of the old one are covered, as in most \
             containers; {}",
            container::how_to_allow(&[WHOLE_PROC])
        )
    };
    error.reworded(message).cure(cure)
}

/// The paths of the procfs at `proc` on which something else is mounted, as under `/proc`.
fn covered_parts(proc: &Path) -> Vec<PathBuf> {
    // The kernel does not mind a mount on these folders, which are always empty.
    let harmless = ["", "sys/fs/binfmt_misc", "fs/nfsd"].map(Path::new);
    let points = files::mounts::points_in(proc).unwrap_or_default();
    let inside = points.iter().filter_map(|point| point.strip_prefix(proc).ok());
    let covered = inside.filter(|part| !harmless.contains(part));
    covered.map(|part| Path::new("/proc").join(part)).collect()
}

/// The name of the AppArmor profile that is enforced on this process.
fn apparmor_profile(proc: &Path) -> Option<String> {
    ["self/attr/apparmor/current", "self/attr/current"]
        .into_iter()
        .find_map(|file| Some(read(&proc.join(file)).strip_suffix(" (enforce)")?.to_owned()))
}

/// gVisor reports the same made-up kernel build on every host.
fn is_gvisor() -> bool {
    rustix::system::uname().version().to_bytes() == b"#1 SMP Sun Jan 10 15:06:54 PST 2016"
}

/// A setting that cannot be read only makes the advice more general.
fn read(file: &Path) -> String {
    fs::read_to_string(file).unwrap_or_default().trim().to_owned()
}

/// The cure for a used-up `user.max_{key}_namespaces`. It also raises the other limits that a run
/// would meet next, so that one command is enough.
pub fn of_limit(key: &str) -> String {
    let is_zero = |key: &str| {
        fs::read(format!("/proc/sys/user/max_{key}_namespaces")).is_ok_and(|text| text == b"0\n")
    };
    let mut command = format!("sudo sysctl user.max_{key}_namespaces=15000");
    for other in ["user", "mnt"].into_iter().filter(|other| *other != key && is_zero(other)) {
        command += &format!(" user.max_{other}_namespaces=15000");
    }
    format!("run `{command}`")
}
