/* deny CALL,CALL COMMAND...: runs the command under a seccomp filter, as a container would. */

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static const struct { const char *name; unsigned number, error; } calls[] = {
    {"unshare", SYS_unshare, EPERM},
    {"mount", SYS_mount, EACCES},
    {"perf", SYS_perf_event_open, EPERM},
    {"seccomp", SYS_seccomp, EINVAL},
    {"landlock", 444, ENOSYS},
};

int main(int count, char **words) {
    struct sock_filter code[16] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0)};
    unsigned short length = 1;
    for (size_t i = 0; count > 2 && i < sizeof calls / sizeof *calls; i++) {
        if (!strstr(words[1], calls[i].name)) continue;
        code[length++] = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ, calls[i].number, 0, 1);
        code[length++] = (struct sock_filter)BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | calls[i].error);
    }
    code[length++] = (struct sock_filter)BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW);
    struct sock_fprog program = {length, code};
    if (count > 2 && !prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) &&
        !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program))
        execvp(words[2], words + 2);
    perror("deny");
    return 99;
}
