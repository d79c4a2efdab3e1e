/* apparmor PATTERN,PATTERN COMMAND...: denies each mount whose source matches a shell pattern.
 *
 * This imitates an AppArmor rule on kernels that have no AppArmor. A seccomp filter cannot read a
 * path, so this traces the command and is woken for each `mount`. It is written for x86-64. */

#define _GNU_SOURCE
#include <errno.h>
#include <fnmatch.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

static int is_denied(const char *source, const char *patterns) {
    char *list = strdupa(patterns);
    for (char *pattern = strtok(list, ","); pattern; pattern = strtok(NULL, ","))
        if (!fnmatch(pattern, source, 0)) return 1;
    return 0;
}

static void judge_mount(pid_t pid, const char *patterns) {
    struct user_regs_struct registers;
    long source[64] = {0};
    ptrace(PTRACE_GETREGS, pid, 0, &registers);
    for (int i = 0; registers.rdi && i < 63; i++) {
        source[i] = ptrace(PTRACE_PEEKDATA, pid, registers.rdi + 8 * i, 0);
        if (memchr(&source[i], 0, 8)) break;
    }
    if (!is_denied((char *)source, patterns)) return;
    /* The call is skipped, and this becomes its result. */
    registers.orig_rax = -1;
    registers.rax = -EACCES;
    ptrace(PTRACE_SETREGS, pid, 0, &registers);
}

static void start(char **command) {
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_mount, 0, 1),
        BPF_STMT(BPF_RET, SECCOMP_RET_TRACE),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {4, code};
    if (!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) &&
        !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program))
        execvp(command[0], command);
    perror("apparmor");
    _exit(99);
}

int main(int count, char **words) {
    int traced[2], status;
    if (count < 3 || pipe(traced)) return 99;
    pid_t child = fork(), pid;
    if (!child) {
        close(traced[1]);
        if (read(traced[0], &status, 1) == 0 && !close(traced[0])) start(words + 2);
        _exit(99);
    }
    long options = PTRACE_O_TRACESECCOMP | PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK |
                   PTRACE_O_TRACECLONE | PTRACE_O_EXITKILL;
    if (ptrace(PTRACE_SEIZE, child, 0, options)) {
        perror("apparmor");
        kill(child, SIGKILL);
        return 99;
    }
    close(traced[1]);
    while ((pid = waitpid(-1, &status, __WALL)) > 0) {
        int event = status >> 16;
        if (WIFSTOPPED(status)) {
            if (event == PTRACE_EVENT_SECCOMP) judge_mount(pid, words[1]);
            ptrace(PTRACE_CONT, pid, 0, event ? 0 : WSTOPSIG(status));
        } else if (pid == child) {
            return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
        }
    }
    return 99;
}
