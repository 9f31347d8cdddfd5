/** A token starts with its sandbox's id, because older SDKs send nothing else that names the sandbox. */
import { randomBytes } from "node:crypto";

export function newAccessToken(sandboxId: string): string {
  return `${sandboxId}_${randomBytes(24).toString("hex")}`;
}

/** Only a claim, until the whole token has been checked. */
export function sandboxIdIn(token: string | undefined): string | undefined {
  return /^(\w+)_/.exec(token ?? "")?.[1];
}
