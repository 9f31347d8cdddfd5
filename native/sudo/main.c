// Stands in for sudo in a template that an E2B SDK built on an image without it: such programs expect one.
// It is setuid root inside the sandbox, and serves root and the one user whom the build named in GRANT.
#include <err.h>
#include <getopt.h>
#include <grp.h>
#include <pwd.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define GRANT "/etc/sudoers.d/glovebox"

static const struct passwd *find_user(const char *name) {
  FILE *file = fopen("/etc/passwd", "re");
  const struct passwd *entry = NULL;
  while (file && (entry = fgetpwent(file)) && strcmp(entry->pw_name, name) != 0) {}
  return entry;
}

static bool is_granted(void) {
  char name[64];
  FILE *file = fopen(GRANT, "re");
  const struct passwd *granted = file && fscanf(file, "%63s", name) == 1 ? find_user(name) : NULL;
  return getuid() == 0 || (granted && granted->pw_uid == getuid());
}

int main(int argc, char **argv) {
  const char *name = "root";
  bool is_login = false;
  opterr = 0;
  for (int option; (option = getopt(argc, argv, "+u:iEHnS")) != -1;) {
    if (option == 'u') name = optarg;
    if (option == 'i') is_login = true;
    if (option == '?') errx(1, "this stand-in knows only -u, -i, -E, -H, -n and -S. Install the sudo package.");
  }
  if (!is_granted()) errx(1, "%s does not name you", GRANT);
  const struct passwd *user = find_user(name);
  if (!user) errx(1, "unknown user %s", name);
  if (setgroups(1, &user->pw_gid) < 0 || setgid(user->pw_gid) < 0 || setuid(user->pw_uid) < 0)
    err(1, "cannot become %s", name);
  setenv("HOME", user->pw_dir, 1);
  setenv("USER", name, 1);
  setenv("LOGNAME", name, 1);
  if (is_login && chdir(user->pw_dir) < 0) warn("cannot enter %s", user->pw_dir);

  char **command = argv + optind;
  for (; *command && strchr(*command, '='); command++) putenv(*command);
  if (!*command && !is_login) errx(1, "usage: sudo [-u USER] [-i] [NAME=VALUE]... COMMAND");
  if (!*command) command = (char *[]){"/bin/bash", "-l", NULL};
  execvp(command[0], command);
  err(1, "%s", command[0]);
}
