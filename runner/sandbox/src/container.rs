//! Says how to give a container a permission, in the words of the system that started it.

/// The kubelet sets this in every container.
const IN_KUBERNETES: &str = "KUBERNETES_SERVICE_HOST";

#[derive(Clone, Copy)]
pub struct Permission {
    /// The flag of `docker run`.
    docker: &'static str,
    /// The field of a container in a pod's specification.
    kubernetes: &'static str,
}

pub const NO_SECCOMP: Permission = Permission {
    docker: "--security-opt seccomp=unconfined",
    kubernetes: "`securityContext.seccompProfile.type: Unconfined`",
};
pub const NO_APPARMOR: Permission = Permission {
    docker: "--security-opt apparmor=unconfined",
    kubernetes: "`securityContext.appArmorProfile.type: Unconfined`",
};
pub const WHOLE_PROC: Permission = Permission {
    docker: "--security-opt systempaths=unconfined",
    kubernetes: "`securityContext.procMount: Unmasked` (the pod then needs `hostUsers: false`)",
};
pub const SYS_ADMIN: Permission = Permission {
    docker: "--cap-add SYS_ADMIN",
    kubernetes: "`securityContext.capabilities.add: [SYS_ADMIN]`",
};
pub const GPUS: Permission =
    Permission { docker: "--gpus all", kubernetes: "`nvidia.com/gpu: 1` in `resources.limits`" };

fn is_kubernetes() -> bool {
    std::env::var_os(IN_KUBERNETES).is_some()
}

/// The variables that a sealrun with an empty environment needs, to give the same advice as this one.
pub fn variables() -> Option<(&'static str, &'static str)> {
    if is_kubernetes() { Some((IN_KUBERNETES, "")) } else { None }
}

/// The end of a cure.
pub fn how_to_allow(permissions: &[Permission]) -> String {
    if is_kubernetes() {
        let fields: Vec<_> = permissions.iter().map(|permission| permission.kubernetes).collect();
        format!("give the pod's container {}", fields.join(" and "))
    } else {
        let flags: Vec<_> = permissions.iter().map(|permission| permission.docker).collect();
        format!("start a Docker container with `{}`", flags.join(" "))
    }
}
