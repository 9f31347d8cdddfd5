/** Ties a data folder to one cluster, as one of its hosts. A host removes whatever its cluster's records do not name. */
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { writeFileAtomically } from "../../atomic-file.ts";
import { GloveboxError } from "../../errors.ts";
import type { Home } from "../../home.ts";
import { newId } from "../../ids.ts";
import { isMember, MEMBERSHIP_FILE, SQLITE_FILE } from "../../store/open.ts";

const VERSION = 1;

interface Membership {
  version: number;
  id: string;
  clusterId: string;
  region: string;
  /** The one team that it serves. */
  teamId?: string | undefined;
}

export function writeMembership(home: Home, membership: Omit<Membership, "version">): void {
  writeFileAtomically(join(home.store, MEMBERSHIP_FILE), JSON.stringify({ version: VERSION, ...membership }));
}

/** A new folder becomes a new host. */
export function hostIdIn(home: Home, place: Omit<Membership, "version" | "id">): string {
  const refuse = (problem: string): GloveboxError =>
    new GloveboxError("misconfigured", `The data folder ${home.root} ${problem}`);
  if (!isMember(home)) {
    if (existsSync(join(home.store, SQLITE_FILE)))
      throw refuse(
        'is a single server\'s. Set GLOVEBOX_HOME to a new folder, or see "glovebox host import --help".',
      );
    writeMembership(home, { ...place, id: newId("h") });
  }
  const { version, id, clusterId, region, teamId } = JSON.parse(
    readFileSync(join(home.store, MEMBERSHIP_FILE), "utf8"),
  ) as Membership;
  if (version > VERSION) throw refuse("was written by a newer Glovebox. Upgrade Glovebox.");
  const otherFolder = "Set GLOVEBOX_HOME to a new folder.";
  if (clusterId !== place.clusterId) throw refuse(`is that of a host in another cluster. ${otherFolder}`);
  if (region !== place.region) throw refuse(`is that of a host in the region "${region}". ${otherFolder}`);
  if (teamId !== place.teamId)
    throw refuse(`is that of a host for ${teamId ? `the team ${teamId}` : "all teams"}. ${otherFolder}`);
  return id;
}
