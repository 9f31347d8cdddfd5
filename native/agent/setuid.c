// gVisor's exec makes the effective uid the real one. So root executes the program, and we take the real uid away
// from it in place of its first system call, which is its loader's and comes before anything that the caller can steer.
#include <elf.h>
#include <errno.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>

#include "sudo.h"

#ifdef __x86_64__
#define STACK(of) (of).rsp
#define RESULT(of) (of).rax
#define SET_CALL(of, number, a, b, c) ((of).orig_rax = number, (of).rdi = a, (of).rsi = b, (of).rdx = c)
#define REPEAT_CALL(of) ((of).rax = (of).orig_rax, (of).rip -= 2)
#else
#define STACK(of) (of).sp
#define RESULT(of) (of).regs[0]
#define SET_CALL(of, number, a, b, c) ((of).regs[8] = number, (of).regs[0] = a, (of).regs[1] = b, (of).regs[2] = c)
#define REPEAT_CALL(of) ((of).pc -= 4)
#endif

typedef struct user_regs_struct registers;

static bool exchange(int request, pid_t child, registers *values) {
  return ptrace(request, child, NT_PRSTATUS, &(struct iovec){values, sizeof *values}) == 0;
}

static bool await_trap(pid_t child, registers *values) {
  int status;
  return waitpid(child, &status, 0) == child && WIFSTOPPED(status) && WSTOPSIG(status) == SIGTRAP &&
         exchange(PTRACE_GETREGSET, child, values);
}

static bool step(pid_t child, registers *values) {
  return ptrace(PTRACE_SYSCALL, child, NULL, NULL) == 0 && await_trap(child, values);
}

// The loader then ignores LD_PRELOAD and its like.
static bool mark_secure(pid_t child, const long *stack) {
  errno = 0;
  // The count, the arguments and their end come before the environment, and the kernel's facts after it.
  const long *at = stack + ptrace(PTRACE_PEEKDATA, child, stack, NULL) + 2;
  while (ptrace(PTRACE_PEEKDATA, child, at++, NULL) != 0 && errno == 0) continue;
  for (long type; (type = ptrace(PTRACE_PEEKDATA, child, at, NULL)) != AT_NULL && errno == 0; at += 2) {
    if (type == AT_SECURE) return ptrace(PTRACE_POKEDATA, child, at + 1, 1L) == 0;
  }
  return false;
}

int run_as_setuid(pid_t child, uid_t uid) {
  registers own, ours;
  if (!await_trap(child, &own) || ptrace(PTRACE_SETOPTIONS, child, NULL, PTRACE_O_EXITKILL) < 0) return -1;
  if (!mark_secure(child, (const long *)STACK(own)) || !step(child, &own)) return -1;
  ours = own;
  SET_CALL(ours, SYS_setresuid, uid, 0, 0);
  if (!exchange(PTRACE_SETREGSET, child, &ours) || !step(child, &ours) || RESULT(ours) != 0) return -1;
  REPEAT_CALL(own);
  return exchange(PTRACE_SETREGSET, child, &own) ? ptrace(PTRACE_DETACH, child, NULL, NULL) : -1;
}
