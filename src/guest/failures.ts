/** Turns the status that ends a stream into an error that a user can act on. */
import { constants } from "node:os";
import { getSystemErrorMap } from "node:util";
import { type ErrorCode, GloveboxError } from "../errors.ts";
import { Failure, MAX_COMMANDS } from "./protocol.ts";

export const { errno } = constants;

/** By status. */
export type Explanations = Record<number, [code: ErrorCode, reason: string]>;

const EXPLANATIONS: Explanations = {
  [errno.ENOENT]: ["not_found", "no such file or directory"],
  [errno.ESRCH]: ["not_found", "no such process is running"],
  [errno.EEXIST]: ["already_exists", "it already exists"],
  [errno.ENOTEMPTY]: ["already_exists", "a directory that is not empty is in the way"],
  [errno.EISDIR]: ["invalid_argument", "it is a directory"],
  [errno.ENOTDIR]: ["invalid_argument", "the path, or a part of it, is not a directory"],
  [errno.ELOOP]: ["invalid_argument", "its symbolic links form a loop"],
  [errno.ENAMETOOLONG]: ["invalid_argument", "the name is too long (255 bytes for each part, 4,096 in all)"],
  [errno.EINVAL]: ["invalid_argument", "the kernel found the request invalid"],
  [errno.ETXTBSY]: ["invalid_argument", "it is a program that is running. Stop it, or remove the file first"],
  [errno.EBUSY]: ["invalid_argument", "it is a mount point"],
  [errno.EXDEV]: ["invalid_argument", "it had to be copied, and the sandbox's mv failed"],
  [errno.E2BIG]: [
    "too_large",
    "Linux limits each argument and variable to 128 KiB. Pass bulk data in a file",
  ],
  [errno.EOPNOTSUPP]: [
    "invalid_argument",
    "its lane or volume has no extended attributes, which metadata needs. Leave metadata out",
  ],
  [errno.EACCES]: ["permission_denied", "permission denied"],
  [errno.EPERM]: ["permission_denied", "the operation is not permitted"],
  [errno.EROFS]: ["permission_denied", "the file system is read-only"],
  [errno.ENOSPC]: [
    "disk_full",
    "the sandbox's disk is full. Remove files, or create one with a larger diskSizeMB",
  ],
  [errno.EAGAIN]: ["limit_reached", "the sandbox has reached its limit on processes. Kill some"],
  [errno.EMFILE]: ["limit_reached", "the sandbox has reached its limit on open files or watches. Close some"],
  [errno.ENOMEM]: ["limit_reached", "the sandbox is out of memory. Stop a command, or raise memoryMB"],
  [errno.ENOBUFS]: [
    "limit_reached",
    "changes came faster than they were read, and some were lost. Watch again",
  ],
  [Failure.notRegular]: ["invalid_argument", "it is not a regular file. Use a command for pipes and devices"],
  [Failure.tooManyProcesses]: [
    "limit_reached",
    `${MAX_COMMANDS} commands are running, which is the most. Kill some`,
  ],
  [Failure.noStdin]: ["internal", "its stdin is closed. Start the command with stdin: true"],
  [Failure.wrongInput]: ["internal", "terminals and plain commands each have their own calls for input"],
  [Failure.workerDied]: ["internal", "the process that served it was killed, perhaps because memory ran out"],
};

/** `action` completes the words "Cannot …". */
export function explainFailure(action: string, user?: string, special: Explanations = {}) {
  return (status: number): GloveboxError => {
    if (status === Failure.unknownUser) {
      return new GloveboxError(
        "unauthenticated",
        `The sandbox has no user "${user}". Name one from its /etc/passwd.`,
      );
    }
    const [code, reason] = special[status] ??
      EXPLANATIONS[status] ?? ["internal", getSystemErrorMap().get(-status)?.[1] ?? `error ${status}`];
    return new GloveboxError(code, `Cannot ${action}: ${reason}.`);
  };
}
