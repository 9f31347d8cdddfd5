/** The system calls that a sandbox may make. Any other fails with ENOSYS, which programs take as an old kernel. */
import { constants } from "node:os";

const names = (list: string): string[] => list.trim().split(/\s+/);

const FILES = names(`
  access chdir chmod chown chroot close close_range copy_file_range creat dup dup2 dup3 faccessat faccessat2
  fadvise64 fallocate fchdir fchmod fchmodat fchmodat2 fchown fchownat fcntl fdatasync fgetxattr flistxattr flock
  fremovexattr fsetxattr fstat fstatfs fsync ftruncate futimesat getcwd getdents getdents64 getxattr ioctl lchown
  lgetxattr link linkat listxattr llistxattr lremovexattr lseek lsetxattr lstat mkdir mkdirat mknod mknodat
  newfstatat open openat openat2 pipe pipe2 pread64 preadv preadv2 pwrite64 pwritev pwritev2 read readahead
  readlink readlinkat readv removexattr rename renameat renameat2 rmdir sendfile setxattr splice stat statfs statx
  symlink symlinkat sync_file_range syncfs tee truncate umask unlink unlinkat utime utimensat utimes write writev`);

/** Not `io_setup` and its kin, whose pool of events the whole host shares. */
const WAITING = names(`
  epoll_create epoll_create1 epoll_ctl epoll_pwait epoll_pwait2 epoll_wait eventfd eventfd2 futex futex_requeue
  futex_wait futex_waitv futex_wake inotify_add_watch inotify_init inotify_init1 inotify_rm_watch poll ppoll
  pselect6 select`);

const MEMORY = names(`
  brk get_mempolicy madvise map_shadow_stack membarrier memfd_create mincore mlock mlock2 mlockall mmap mprotect
  mremap mseal msync munlock munlockall munmap pkey_alloc pkey_free pkey_mprotect`);

const PROCESSES = names(`
  arch_prctl capget capset execve execveat exit exit_group fork get_robust_list getcpu getegid geteuid getgid
  getgroups getpgid getpgrp getpid getppid getpriority getrandom getresgid getresuid getrlimit getrusage getsid
  gettid getuid ioprio_get ioprio_set landlock_add_rule landlock_create_ruleset landlock_restrict_self pidfd_open
  prctl process_vm_readv process_vm_writev ptrace rseq sched_get_priority_max sched_get_priority_min
  sched_getaffinity sched_getattr sched_getparam sched_getscheduler sched_rr_get_interval sched_setaffinity
  sched_setattr sched_setparam sched_setscheduler sched_yield seccomp set_robust_list set_tid_address setfsgid
  setfsuid setgid setgroups setpgid setpriority setregid setresgid setresuid setreuid setrlimit setsid setuid
  sysinfo uname vfork wait4 waitid`);

const SIGNALS_AND_TIME = names(`
  alarm clock_getres clock_gettime clock_nanosleep getitimer gettimeofday kill nanosleep pause pidfd_send_signal
  restart_syscall rt_sigaction rt_sigpending rt_sigprocmask rt_sigqueueinfo rt_sigreturn rt_sigsuspend
  rt_sigtimedwait rt_tgsigqueueinfo setitimer sigaltstack signalfd signalfd4 tgkill time timer_create timer_delete
  timer_getoverrun timer_gettime timer_settime timerfd_create timerfd_gettime timerfd_settime times tkill`);

const COMMUNICATION = names(`
  accept accept4 bind connect getpeername getsockname getsockopt listen mq_getsetattr mq_notify mq_open
  mq_timedreceive mq_timedsend mq_unlink msgctl msgget msgrcv msgsnd recvfrom recvmmsg recvmsg semctl semget semop
  semtimedop sendmmsg sendmsg sendto setsockopt shmat shmctl shmdt shmget shutdown sync`);

/** Programs expect these to exist, so they are refused as the kernel would refuse them. */
const FORBIDDEN = names(`
  acct add_key adjtimex bpf clock_adjtime clock_settime delete_module finit_module init_module kexec_load keyctl
  mbind mount open_by_handle_at perf_event_open pivot_root reboot request_key set_mempolicy setdomainname
  sethostname setns settimeofday swapoff swapon syslog umount2 unshare userfaultfd`);

/** CLONE_NEWNS, NEWCGROUP, NEWUTS, NEWIPC, NEWUSER, NEWPID and NEWNET. A filter cannot read clone3's flags. */
const NAMESPACE_FLAGS = 0x7e02_0000;

const [AF_UNIX, AF_INET, AF_INET6, AF_NETLINK] = [1, 2, 10, 16];
const [NETLINK_ROUTE, NETLINK_SOCK_DIAG, NETLINK_AUDIT] = [0, 4, 9];
/** Plain Linux, no address randomisation (for debuggers), and the query. */
const PERSONALITIES = [0, 0x4_0000, 0xffff_ffff];

export const equals = (index: number, value: number): object => ({ index, value, op: "SCMP_CMP_EQ" });
const exceeds = (index: number, value: number): object => ({ index, value, op: "SCMP_CMP_GT" });
export const allow = (calls: string[], ...args: object[]): object => ({
  names: calls,
  action: "SCMP_ACT_ALLOW",
  args,
});
const refuse = (calls: string[], errnoRet: number, ...args: object[]): object => ({
  names: calls,
  action: "SCMP_ACT_ERRNO",
  errnoRet,
  args,
});

export const SECCOMP_PROFILE = {
  defaultAction: "SCMP_ACT_ERRNO",
  defaultErrnoRet: constants.errno.ENOSYS,
  syscalls: [
    allow([...FILES, ...WAITING, ...MEMORY, ...PROCESSES, ...SIGNALS_AND_TIME, ...COMMUNICATION]),
    refuse(FORBIDDEN, constants.errno.EPERM),
    allow(["clone"], { index: 0, value: NAMESPACE_FLAGS, valueTwo: 0, op: "SCMP_CMP_MASKED_EQ" }),
    ...PERSONALITIES.map((personality) => allow(["personality"], equals(0, personality))),
    // A process may set its own limits and read any. Setting the agent's would cripple it.
    allow(["prlimit64"], equals(0, 0)),
    allow(["prlimit64"], equals(2, 0)),
    refuse(["prlimit64"], constants.errno.EPERM, exceeds(0, 0), exceeds(2, 0)),
    refuse(["socket"], constants.errno.EAFNOSUPPORT, exceeds(0, AF_NETLINK)),
    allow(["socketpair"], equals(0, AF_UNIX)),
    ...[AF_UNIX, AF_INET, AF_INET6].map((family) => allow(["socket"], equals(0, family))),
    ...[NETLINK_ROUTE, NETLINK_SOCK_DIAG].map((kind) =>
      allow(["socket"], equals(0, AF_NETLINK), equals(2, kind)),
    ),
    // sudo and PAM carry on without auditing only for this error.
    refuse(["socket"], constants.errno.EPROTONOSUPPORT, equals(0, AF_NETLINK), equals(2, NETLINK_AUDIT)),
  ],
};
