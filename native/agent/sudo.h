// sudo for gVisor, which ignores the setuid bit. Run by that name, this program is a stand-in. It hands its call to a
// helper of root's, which starts the image's own sudo as the kernel would have, so that sudoers still decides.
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#define SUDO_PROGRAM "/usr/bin/sudo"
#define SUDO_HELPER_NAME "glovebox-sudo"
#define SUDO_ADDRESS (struct sockaddr *)&(struct sockaddr_un){AF_UNIX, "\0glovebox-sudo"}, sizeof(struct sockaddr_un)

// A call starts with its size as a u32, the caller's credentials, and its descriptors 0 to 2 and its folder.
// Then come its umask, arguments and environment. Each later byte is a signal. The answer is a wait status.
enum { SUDO_DESCRIPTORS = 4, SUDO_TO_GROUP = 0x80 };

struct sudo_control {
  _Alignas(struct cmsghdr) char bytes[CMSG_SPACE(sizeof(struct ucred)) + CMSG_SPACE(SUDO_DESCRIPTORS * sizeof(int))];
};

// sudo-call.c
_Noreturn void sudo_stand_in(char **arguments);

// sudo-helper.c. The agent listens, and starts a helper for each call.
void sudo_start(void);
void sudo_advance(void);
_Noreturn void sudo_helper_main(void);

// setuid.c
// Lets a child go on that has asked to be traced and has executed a program, as if `uid` had run it setuid root.
// Returns -1 if it cannot, and the child must then be killed.
int run_as_setuid(pid_t child, uid_t uid);
