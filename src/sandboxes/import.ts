/** Makes a snapshot from an exported file, which may come from anyone. All that it brings becomes the team's own. */
import { hasCode, invalid, messageOf } from "../errors.ts";
import type { Release } from "../holds.ts";
import type { Host } from "../host/host.ts";
import { diskBytesOf, entriesIn } from "../images/files.ts";
import type { Templates } from "../images/image.ts";
import type { Layers } from "../layers/layers.ts";
import type { Stack } from "../layers/stack.ts";
import type { Ledger } from "../ledger/ledger.ts";
import type { SectionReader } from "../sections.ts";
import type { Policies } from "../teams/policies.ts";
import { checkAllowlist } from "./charters.ts";
import type { SnapshotManifest } from "./export.ts";
import type { Seed } from "./sandbox.ts";
import type { Snapshot, Snapshots } from "./snapshots.ts";
import { withServices } from "./supervision.ts";

interface Parts {
  host: Host;
  layers: Layers;
  templates: Templates;
  snapshots: Snapshots;
  policies: Policies;
  ledger: Ledger;
}

export interface Import {
  teamId: string;
  name?: string | undefined;
  /** Its shape has been checked. */
  manifest: SnapshotManifest;
  /** It is at the first layer. */
  file: SectionReader;
}

/** Leaves nothing behind if it fails. */
export async function importSnapshot(parts: Parts, request: Import): Promise<Snapshot> {
  const { host, layers, templates, snapshots, ledger } = parts;
  const { teamId, manifest, file } = request;
  const { id: imageId, layers: imageLayers, ...config } = manifest.image;
  const name = await snapshots.prepare(teamId, request.name);
  const settings = await settingsOf(parts, teamId, manifest);
  const hasImage = (await templates.findById(imageId)) !== undefined;
  if (!hasImage && imageLayers === 0) {
    throw invalid(
      `The file was exported without its template, and this installation does not have that build of "${manifest.template}" (${imageId.slice(0, 12)}). Export it again, with the template.`,
    );
  }

  const ids: string[] = [];
  const releases: Release[] = [];
  try {
    for (let index = 0; index < imageLayers + manifest.changes; index++) {
      const label = `its layer ${index + 1}`;
      if (hasImage && index < imageLayers) {
        await file.skip(label);
        continue;
      }
      const { id, release } = layers.draft();
      ids.push(id);
      releases.push(release);
      await host.layers.unpack(id, file.section(label)).catch((cause: unknown) => {
        if (!hasCode(cause, "corrupt")) throw cause;
        throw invalid(`The file is refused because of ${label}. ${messageOf(cause)}`);
      });
    }
    await file.end();
    for (const id of ids) {
      const folder = host.layers.folderOf(id);
      await layers.record({ id, teamId, bytes: await diskBytesOf(folder), entries: await entriesIn(folder) });
    }
    const stack: Stack = hasImage
      ? { imageId, changes: ids }
      : {
          imageId,
          custom: { ...config, layers: ids.slice(0, imageLayers) },
          changes: ids.slice(imageLayers),
        };
    return await snapshots.add({ teamId, name, seed: { ...settings, stack } }, ({ id }, insert) =>
      ledger.commit(
        { teamId, type: "snapshot.imported", data: { snapshotId: id, name, withTemplate: !hasImage } },
        insert,
      ),
    );
  } finally {
    for (const release of releases) release();
  }
}

async function settingsOf(
  { policies, templates }: Parts,
  teamId: string,
  { template, image, lane, resources, network, services }: SnapshotManifest,
): Promise<Omit<Seed, "stack">> {
  checkAllowlist(network);
  const missing = [network.policy ?? [], network.templatePolicies ?? []]
    .flat()
    .find((name) => !policies.find(teamId, name));
  if (missing !== undefined) {
    throw invalid(
      `The snapshot's network is limited by the policy "${missing}", which this team does not have. Create it with "glovebox policy set ${missing}", and import again.`,
    );
  }
  return {
    template: (await nameOfImage(templates, image.id)) ?? template,
    lane,
    resources,
    env: {},
    // Whether previews may be public is this team's to say. A file can only close them.
    network: { ...network, allowPublicTraffic: network.allowPublicTraffic === false ? false : undefined },
    services: withServices([], services),
  };
}

/** Policies are attached to a template's name, so a file must not get a template's files under another. */
async function nameOfImage(templates: Templates, id: string): Promise<string | undefined> {
  for (const name of await templates.names()) if ((await templates.find(name))?.id === id) return name;
  return undefined;
}
