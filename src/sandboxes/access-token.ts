/** A token starts with its sandbox's id, because older SDKs send nothing else that names the sandbox. */
import { randomUUID } from "node:crypto";

export function newAccessToken(sandboxId: string): string {
  return `${sandboxId}_${randomUUID().replaceAll("-", "")}`;
}

/** Only a claim, until the whole token has been checked. */
export function sandboxIdIn(token: string | undefined): string | undefined {
  return /^(\w+)_/.exec(token ?? "")?.[1];
}
