// What the operations on a volume share.
#pragma once

#include <sys/stat.h>

#include "worker.h"

#define NOT_GIVEN UINT32_MAX

struct attributes {
  uint32_t uid, gid, mode;
};

struct attributes take_attributes(struct reader *request);
struct attributes filled_from(struct attributes wanted, struct attributes fallback);

char *parent_of(const char *path);
// New folders take the child's owner.
void make_parents_for(char *path, struct attributes child);
// Puts the change of a name beyond the reach of a power cut.
void sync_parent(const char *path);
void put_status(struct buffer *to, const char *path, const struct stat *status);
