import { randomBytes } from "node:crypto";

/** 96 random bits as lower-case letters and digits: unguessable, and fit for a DNS label or a file name. */
export function newId(prefix: string): string {
  return prefix + randomBytes(12).toString("hex");
}
