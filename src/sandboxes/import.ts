/** Makes a snapshot from an exported file, which may come from anyone. All that it brings becomes the team's own. */
import { hasCode, invalid, messageOf } from "../errors.ts";
import type { Release } from "../holds.ts";
import type { Host } from "../host/host.ts";
import type { Templates } from "../images/image.ts";
import { MIB } from "../lanes/lane.ts";
import type { Layers } from "../layers/layers.ts";
import type { CustomImage, Stack } from "../layers/stack.ts";
import type { Ledger } from "../ledger/ledger.ts";
import type { SectionReader } from "../sections.ts";
import type { Policies } from "../teams/policies.ts";
import type { Teams } from "../teams/teams.ts";
import type { Catalogue } from "../templates/catalogue.ts";
import { splitName, withTag } from "../templates/names.ts";
import { diskBytesOf, entriesIn } from "../trees.ts";
import { checkAllowlist } from "./charters.ts";
import { findBuilt, type SnapshotManifest } from "./export.ts";
import type { Seed } from "./sandbox.ts";
import type { Snapshot, Snapshots } from "./snapshots.ts";
import { withServices } from "./supervision.ts";

interface Parts {
  maxImageBytes: number;
  host: Host;
  layers: Layers;
  templates: Templates;
  catalogue: Catalogue;
  snapshots: Snapshots;
  teams: Teams;
  policies: Policies;
  ledger: Ledger;
}

export interface Import {
  teamId: string;
  by: string;
  name?: string | undefined;
  /** Its shape has been checked. */
  manifest: SnapshotManifest;
  /** It is at the first layer. */
  file: SectionReader;
}

/** What this installation has of the file's image. */
interface Known {
  template: string;
  /** If it has the whole of it. */
  stack?: Stack;
  /** If it has only the built-in image beneath. */
  baseId?: string;
  lineage?: string[] | undefined;
}

/** Leaves nothing behind if it fails. */
export async function importSnapshot(parts: Parts, request: Import): Promise<Snapshot> {
  const { host, layers, snapshots, ledger } = parts;
  const { teamId, by, manifest, file } = request;
  const { id: imageId, layers: ownCount, base, ...config } = manifest.image;
  const name = await snapshots.prepare(teamId, request.name);
  const settings = settingsOf(parts, teamId, manifest);

  const ids: string[] = [];
  const releases: Release[] = [];
  let roomBytes = parts.maxImageBytes;
  async function* limited(tar: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
    for await (const chunk of tar) {
      if ((roomBytes -= chunk.length) < 0)
        throw invalid(
          `Its layers have over ${parts.maxImageBytes / MIB} MiB. The operator can raise --max-image-size.`,
        );
      yield chunk;
    }
  }
  try {
    const known = await recognise(parts, teamId, manifest, releases);
    const imageCount = (base?.layers ?? 0) + ownCount;
    const skippedCount = known.stack ? imageCount : known.baseId ? base!.layers : 0;
    for (let index = 0; index < imageCount + manifest.changes; index++) {
      const label = `its layer ${index + 1}`;
      if (index < skippedCount) {
        await file.skip(label);
        continue;
      }
      const { id, release } = layers.draft();
      ids.push(id);
      releases.push(release);
      await host.layers.unpack(id, limited(file.section(label))).catch((cause: unknown) => {
        if (!hasCode(cause, "corrupt")) throw cause;
        throw invalid(`The file is refused because of ${label}. ${messageOf(cause)}`);
      });
    }
    await file.end();
    for (const id of ids) {
      const folder = host.layers.folderOf(id);
      await layers.record({ id, teamId, bytes: await diskBytesOf(folder), entries: await entriesIn(folder) });
    }
    const changes = ids.splice(imageCount - skippedCount);
    let custom = known.stack?.custom;
    if (!known.stack) {
      const image: CustomImage = { ...config, baseId: known.baseId, lineage: known.lineage, layers: ids };
      // With a built-in image's among them, there may be too many.
      const flat = await layers.flatten(teamId, image);
      releases.push(flat.release);
      custom = { ...image, layers: flat.layers };
    }
    const seed = { ...settings, template: known.template, stack: { imageId, custom, changes } };
    return await snapshots.add({ teamId, name, seed }, ({ id }, insert) =>
      ledger.commit(
        { teamId, by, type: "snapshot.imported", data: { snapshotId: id, name, withTemplate: !known.stack } },
        insert,
      ),
    );
  } finally {
    for (const release of releases) release();
  }
}

/** Policies are attached to a template's name, so a file that uses a template's files gets its name with them. */
async function recognise(
  { templates, catalogue, layers, teams }: Parts,
  teamId: string,
  { template, image: { id: imageId, base, lineage, layers: ownCount } }: SnapshotManifest,
  releases: Release[],
): Promise<Known> {
  if (await templates.findById(imageId))
    return { template: await nameOfBuiltIn(templates, imageId, template), stack: { imageId, changes: [] } };

  const built = findBuilt(catalogue, imageId, (each) => each.teamId === teamId || each.isPublic);
  if (built) {
    releases.push(layers.hold(built.image.layers));
    const { name, teamId: ownerId } = built.template;
    const prefix = ownerId === teamId ? "" : `${teams.get(ownerId).name}/`;
    const given = splitName(template);
    return {
      template: prefix + withTag(name, given.name === name ? given.tag : undefined),
      stack: { imageId, custom: built.image, changes: [] },
    };
  }

  if (base && (await templates.findById(base.id))) {
    const names = [lineage ?? [], await nameOfBuiltIn(templates, base.id, lineage?.[0])].flat();
    return { template, baseId: base.id, lineage: [...new Set(names)] };
  }
  if ((base?.layers ?? ownCount) > 0) return { template, lineage };
  const missing = base ? `the built-in template beneath "${template}"` : `"${template}"`;
  throw invalid(
    `The file was exported without its template, and this installation does not have that build of ${missing} (${(base?.id ?? imageId).slice(0, 12)}). Export it again, with the template.`,
  );
}

function settingsOf(
  { policies }: Parts,
  teamId: string,
  { lane, resources, network, services }: SnapshotManifest,
): Omit<Seed, "stack" | "template"> {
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
    lane,
    resources,
    env: {},
    // Whether previews may be public is this team's to say. A file can only close them.
    network: { ...network, allowPublicTraffic: network.allowPublicTraffic === false ? false : undefined },
    services: withServices([], services),
  };
}

/** An earlier build has no name of its own. It is `base`, unless it has more layers and the file names another built-in one. */
async function nameOfBuiltIn(templates: Templates, id: string, claimed = ""): Promise<string> {
  const names = await templates.names();
  for (const name of names) if ((await templates.find(name))?.id === id) return name;
  const isDerived = (await templates.findById(id))!.layerFolders.length > 1;
  return isDerived && names.includes(claimed) ? claimed : "base";
}
