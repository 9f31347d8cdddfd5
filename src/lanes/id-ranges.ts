/**
 * Gives each sandbox its own range of host uids and gids.
 * A claim is a link in /run to the sandbox's folder, so servers with different data folders never share a range.
 */
import { randomInt } from "node:crypto";
import { existsSync, mkdirSync, readdirSync, readlinkSync, rmSync } from "node:fs";
import { symlink } from "node:fs/promises";
import { join } from "node:path";
import { GloveboxError, hasCode } from "../errors.ts";

export const IDS_PER_SANDBOX = 65_536;

// Above what useradd hands out as subordinate ids, and below the ids that systemd reserves.
const FIRST_ID = 0x5000_0000;
const RANGE_COUNT = (0x7ffd_0000 - FIRST_ID) / IDS_PER_SANDBOX;

export class IdRanges {
  readonly #claims: string;
  readonly #firstIdByFolder = new Map<string, number>();

  constructor(claimsFolder: string) {
    this.#claims = claimsFolder;
    mkdirSync(claimsFolder, { recursive: true, mode: 0o700 });
    for (const name of readdirSync(claimsFolder)) {
      const claim = join(claimsFolder, name);
      try {
        const folder = readlinkSync(claim);
        if (existsSync(folder)) this.#firstIdByFolder.set(folder, Number(name));
        else rmSync(claim);
      } catch (error) {
        // Another server has just released it.
        if (!hasCode(error, "ENOENT")) throw error;
      }
    }
  }

  /** Returns the range's first id. `folder` must exist for as long as the claim is to hold. */
  async claim(folder: string): Promise<number> {
    const start = randomInt(RANGE_COUNT);
    for (let step = 0; step < RANGE_COUNT; step++) {
      const firstId = FIRST_ID + ((start + step) % RANGE_COUNT) * IDS_PER_SANDBOX;
      try {
        await symlink(folder, join(this.#claims, String(firstId)));
        this.#firstIdByFolder.set(folder, firstId);
        return firstId;
      } catch (error) {
        if (!hasCode(error, "EEXIST")) throw error;
      }
    }
    throw new GloveboxError(
      "sandbox_capacity_unavailable",
      `All ${RANGE_COUNT} ranges of user ids on this host are taken. Kill some sandboxes.`,
    );
  }

  /** Gives the link to remove, if there is one, once no process has these ids. */
  release(folder: string): string[] {
    const firstId = this.#firstIdByFolder.get(folder);
    return this.#firstIdByFolder.delete(folder) ? [join(this.#claims, String(firstId))] : [];
  }
}
