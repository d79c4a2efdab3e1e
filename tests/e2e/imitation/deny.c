/* deny CALL,CALL COMMAND...: runs the command under a seccomp filter, as a container would. */

#define _GNU_SOURCE
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <linux/sockios.h>
#include <sched.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

/* A call is denied if its argument with this `index` passes `test` against `value`. */
#define ALWAYS 0, BPF_JGE, 0
static const struct Call {
    const char *name;
    unsigned number, error, index, test, value;
} calls[] = {
    {"unshare", SYS_unshare, EPERM, ALWAYS},
    {"uts", SYS_unshare, EPERM, 0, BPF_JSET, CLONE_NEWUTS},
    {"ipc", SYS_unshare, EPERM, 0, BPF_JSET, CLONE_NEWIPC},
    {"mount", SYS_mount, EACCES, ALWAYS},
    {"perf", SYS_perf_event_open, EPERM, ALWAYS},
    {"inotify", SYS_inotify_init1, EMFILE, ALWAYS},
    {"seccomp", SYS_seccomp, EINVAL, ALWAYS},
    {"ptrace", SYS_ptrace, EPERM, ALWAYS},
    {"landlock", 444, ENOSYS, ALWAYS},
    {"pivot_root", SYS_pivot_root, EPERM, ALWAYS},
    {"sethostname", SYS_sethostname, EPERM, ALWAYS},
    {"mount_setattr", 442, ENOSYS, ALWAYS},
    {"openat2", 437, ENOSYS, ALWAYS},
    {"ambient", SYS_prctl, EINVAL, 0, BPF_JEQ, PR_CAP_AMBIENT},
    {"subreaper", SYS_prctl, EINVAL, 0, BPF_JEQ, PR_SET_CHILD_SUBREAPER},
    {"loopback", SYS_ioctl, ENOTTY, 1, BPF_JEQ, SIOCSIFFLAGS},
};
#define CALLS (sizeof calls / sizeof *calls)
#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))

int main(int count, char **words) {
    struct sock_filter code[5 * CALLS + 1];
    unsigned short length = 0;
    if (count < 3) return 99;
    for (char *name = strtok(words[1], ","); name; name = strtok(NULL, ",")) {
        const struct Call *call = calls;
        while (call < calls + CALLS && strcmp(call->name, name)) call++;
        if (call == calls + CALLS || length == 5 * CALLS) {
            fprintf(stderr, "deny: cannot deny %s\n", name);
            return 99;
        }
        const struct sock_filter rule[] = {
            LOAD(nr),
            BPF_JUMP(BPF_JMP | BPF_JEQ, call->number, 0, 3),
            LOAD(args[call->index]),
            BPF_JUMP(BPF_JMP | call->test, call->value, 0, 1),
            BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | call->error),
        };
        memcpy(code + length, rule, sizeof rule);
        length += 5;
    }
    code[length++] = (struct sock_filter)BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW);
    struct sock_fprog program = {length, code};
    if (!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) &&
        !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program))
        execvp(words[2], words + 2);
    perror("deny");
    return 99;
}
