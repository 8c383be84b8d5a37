/* The programs of test_worker_lifecycle.py. The first argument selects one. */

#define _GNU_SOURCE
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <rollcall/rollcall.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static void register_worker(const char* name) {
  rollcall_client* client = nullptr;
  rollcall_worker worker = ROLLCALL_WORKER_INIT;
  worker.name = name;
  if (rollcall_open(nullptr, 5000, &client) || rollcall_register(client, &worker)) {
    fprintf(stderr, "%s\n", rollcall_last_error());
    _exit(70);
  }
}

/* Runs `command` with every pidfd ioctl refused, as before Linux 6.13. */
static int exec_without_pidfd_info(char** command) {
  struct sock_filter filter[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_ioctl, 0, 4),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[1])),
      BPF_STMT(BPF_ALU | BPF_AND | BPF_K, 0xFF00),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 0xFF00, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOTTY),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
  const struct sock_fprog program = {sizeof filter / sizeof *filter, filter};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
      prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program))
    return 71;
  return execv(command[0], command);
}

/* The child registers, and then the parent dies. `child_command` replaces the child if not null. */
static int crash_after_child_registers(char** child_command) {
  int ready[2];
  char byte = 0;
  if (pipe(ready)) return 71;
  if (fork() == 0) {
    dup2(ready[1], STDOUT_FILENO);
    if (child_command[0]) execv(child_command[0], child_command);
    register_worker(nullptr);
    return write(STDOUT_FILENO, "\n", 1) == 1 ? pause() : 71;
  }
  return read(ready[0], &byte, 1) == 1 ? raise(SIGSEGV) : 71;
}

/* Keeps the FIFO at `path` open. Small pages are the slowest to free. */
static int hold_memory(const char* path) {
  const size_t size = (size_t)512 << 20;
  char* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED || madvise(memory, size, MADV_NOHUGEPAGE)) return 71;
  if (madvise(memory, size, MADV_POPULATE_WRITE) || !fopen(path, "w")) return 71;
  puts("ready");
  fflush(stdout);
  return pause();
}

int main(int argc, char** argv) {
  const char* mode = argc > 1 ? argv[1] : "";
  if (strcmp(mode, "old-kernel") == 0) return exec_without_pidfd_info(argv + 2);
  if (strcmp(mode, "fork") == 0) return crash_after_child_registers(argv + 2);
  if (strcmp(mode, "hold") == 0) return hold_memory(argv[2]);

  register_worker(argv[2]);
  if (strcmp(mode, "pause") == 0) return write(STDOUT_FILENO, "\n", 1) == 1 ? pause() : 71;
  if (strcmp(mode, "exec") == 0) execlp("true", "true", nullptr);
  if (strcmp(mode, "daemon") == 0) return daemon(1, 1);
  _exit(0);
}
