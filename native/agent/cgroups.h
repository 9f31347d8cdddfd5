// The sandbox's cgroups, which the agent reaches only through descriptors that it inherited.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// `first_fd` is the work group's memory events. Then come `hierarchies` descriptors for joining the agent's
// group, and as many for the work group. Moves the caller to the agent's group.
bool cgroups_adopt(int first_fd, int hierarchies);

bool cgroups_join_work(void);

// How many processes the kernel has killed because the work group was out of memory.
uint64_t cgroups_oom_kills(void);
