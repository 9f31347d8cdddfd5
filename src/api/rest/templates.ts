/** Listing, tagging, sharing and deleting a team's templates. */
import { createRoute, z } from "@hono/zod-openapi";
import { GloveboxError, invalid } from "../../errors.ts";
import type { Spawns } from "../../sandboxes/records.ts";
import { templateNameOf } from "../../sandboxes/template-names.ts";
import { type Build, buildAt, type Template } from "../../templates/catalogue.ts";
import { formatGpuRequest, parseGpuRequest } from "../../lanes/gpus.ts";
import { checkMayChoose } from "../../templates/lane-choice.ts";
import { DEFAULT_TAG, normalTags, splitName } from "../../templates/names.ts";
import type { Services } from "../services.ts";
import { type App, body, FAILURE, json, MEMBER, READ_ONLY } from "./route.ts";
import { BY_TEMPLATE, Gpu, LaneName, Tags, TemplateDetail, TemplateView } from "./template-schemas.ts";
import { ENVD_VERSION } from "./views.ts";

export const TAGS_PATH = "/templates/tags";

const list = createRoute({
  method: "get",
  path: "/templates",
  summary: "List the team's templates, oldest first",
  security: READ_ONLY,
  responses: { 200: json(z.array(TemplateView), "Without the built-in ones."), ...FAILURE },
});

const exists = createRoute({
  method: "get",
  path: "/templates/aliases/{alias}",
  summary: "Whether a sandbox could start from a template of this name",
  security: READ_ONLY,
  request: { params: z.object({ alias: z.string() }) },
  responses: {
    200: json(z.object({ templateID: z.string(), public: z.boolean() }), "It could."),
    ...FAILURE,
  },
});

const get = createRoute({
  method: "get",
  path: "/templates/{templateID}",
  summary: "Describe a template and its builds, newest first",
  security: READ_ONLY,
  request: { params: BY_TEMPLATE },
  responses: { 200: json(TemplateDetail, "The template."), ...FAILURE },
});

const Changes = z.strictObject({
  public: z.boolean().optional().describe("Whether other teams may start from it."),
  lane: LaneName.nullish().describe("For its later builds and sandboxes. Null clears it."),
  gpu: Gpu.nullish().describe("What each of its later sandboxes needs, as h100 or h100:2. Null clears it."),
});

const change = createRoute({
  method: "patch",
  path: "/v2/templates/{templateID}",
  summary: "Share a template with other teams, or set its lane or GPU",
  security: MEMBER,
  request: { params: BY_TEMPLATE, body: body(Changes) },
  responses: { 200: json(z.object({ names: z.array(z.string()) }), "What other teams call it."), ...FAILURE },
});

const remove = createRoute({
  method: "delete",
  path: "/templates/{templateID}",
  summary: "Delete a template, or a snapshot, which the SDKs take for one",
  security: MEMBER,
  request: { params: BY_TEMPLATE },
  responses: { 204: { description: "It is gone. Sandboxes that started from it are unharmed." }, ...FAILURE },
});

const tag = createRoute({
  method: "post",
  path: TAGS_PATH,
  summary: "Give tags to the build that name:tag stands for",
  security: MEMBER,
  request: { body: body(z.strictObject({ target: z.string(), tags: Tags.min(1) })) },
  responses: {
    201: json(z.object({ buildID: z.string(), tags: z.array(z.string()) }), "They are its."),
    ...FAILURE,
  },
});

const untag = createRoute({
  method: "delete",
  path: TAGS_PATH,
  summary: "Remove tags",
  security: MEMBER,
  request: { body: body(z.strictObject({ name: z.string(), tags: Tags.min(1) })) },
  responses: { 204: { description: "They are gone." }, ...FAILURE },
});

const tags = createRoute({
  method: "get",
  path: "/templates/{templateID}/tags",
  summary: "List a template's tags",
  security: READ_ONLY,
  request: { params: BY_TEMPLATE },
  responses: {
    200: json(
      z.array(z.object({ tag: z.string(), buildID: z.string(), createdAt: z.iso.datetime() })),
      "The tags.",
    ),
    ...FAILURE,
  },
});

const iso = (time: number): string => new Date(time).toISOString();

function findOwn({ sources }: Services, teamId: string, reference: string): Template | undefined {
  const template = sources.visibleTemplate(teamId, splitName(reference));
  return template?.teamId === teamId ? template : undefined;
}

export function ownTemplate(services: Services, teamId: string, reference: string): Template {
  const template = findOwn(services, teamId, reference);
  if (template) return template;
  throw new GloveboxError(
    "not_found",
    `The team has no template "${reference}". "glovebox template ls" lists them.`,
  );
}

export function namesOf(
  { teamId, name, isPublic }: Template,
  { teams }: Services,
): Pick<z.infer<typeof TemplateView>, "templateID" | "names" | "aliases" | "public"> {
  return {
    templateID: name,
    names: [`${teams.get(teamId).name}/${name}`],
    aliases: [name],
    public: isPublic,
  };
}

function buildView(build: Build, { builds }: Services): z.infer<typeof TemplateDetail>["builds"][number] {
  const { id, resources, createdAt, finishedAt } = build;
  return {
    buildID: id,
    status: builds.statusOf(build),
    cpuCount: resources.cpuCount,
    memoryMB: resources.memoryMiB,
    diskSizeMB: resources.diskMiB,
    envdVersion: ENVD_VERSION,
    createdAt: iso(createdAt),
    updatedAt: iso(finishedAt ?? createdAt),
    finishedAt: finishedAt === undefined ? undefined : iso(finishedAt),
  };
}

function templateView(
  template: Template,
  services: Services,
  spawns: Spawns,
): z.infer<typeof TemplateView> | undefined {
  const build = buildAt(template, DEFAULT_TAG) ?? [...template.builds.values()].at(-1);
  if (!build) return undefined;
  const { status, finishedAt: _, ...shown } = buildView(build, services);
  const ids = build.image?.layers ?? [];
  const spawned = spawns.get(template.name);
  return {
    ...shown,
    ...namesOf(template, services),
    lane: template.lane,
    gpu: template.gpu,
    buildStatus: status,
    buildCount: template.builds.size,
    tags: [...template.tags.keys()],
    sizeBytes: ids.reduce((sum, id) => sum + services.layers.get(id).bytes, 0),
    durable: services.layers.durabilityOf(ids).isDurable,
    createdAt: iso(template.createdAt),
    createdBy: null,
    spawnCount: spawned?.count ?? 0,
    lastSpawnedAt: spawned ? iso(spawned.lastAt) : null,
  };
}

export function addTemplateRoutes(app: App, services: Services): void {
  const { catalogue, builds, sources, templates, snapshots, records } = services;

  app.openapi(list, async (context) => {
    const teamId = context.get("teamId");
    const spawns = await records.countByTemplate(teamId);
    return context.json(
      catalogue.list(teamId).flatMap((template) => templateView(template, services, spawns) ?? []),
      200,
    );
  });

  app.openapi(exists, async (context) => {
    const [teamId, { alias }] = [context.get("teamId"), context.req.valid("param")];
    const named = splitName(alias);
    const template = sources.visibleTemplate(teamId, named);
    if (template && (named.tag === undefined ? template.tags.size > 0 : buildAt(template, named.tag)?.image))
      return context.json({ templateID: template.name, public: template.isPublic }, 200);
    const isBuiltIn = (await templates.names()).includes(templateNameOf(alias));
    if (isBuiltIn || snapshots.find(teamId, alias))
      return context.json({ templateID: named.name, public: isBuiltIn }, 200);
    throw new GloveboxError("not_found", `No template "${alias}" has been built.`);
  });

  app.openapi(tag, async (context) => {
    const { target, tags: given } = context.req.valid("json");
    const { name, tag: source = DEFAULT_TAG } = splitName(target);
    if (!name || !source) throw invalid(`"${target}" is no target. Write NAME or NAME:TAG.`);
    // E2B's clients may repeat the name in front of each.
    const wanted = normalTags(
      given.map((text) => (splitName(text).name === name ? (splitName(text).tag ?? text) : text)),
    );
    const build = await catalogue.tag(
      ownTemplate(services, context.get("teamId"), target),
      source,
      wanted,
      context.get("by"),
    );
    return context.json({ buildID: build.id, tags: wanted }, 201);
  });

  app.openapi(untag, async (context) => {
    const { name, tags: given } = context.req.valid("json");
    await catalogue.untag(
      ownTemplate(services, context.get("teamId"), name),
      normalTags(given),
      context.get("by"),
    );
    return context.body(null, 204);
  });

  app.openapi(tags, (context) => {
    const template = ownTemplate(services, context.get("teamId"), context.req.valid("param").templateID);
    return context.json(
      Array.from(template.tags, ([name, { buildId, createdAt }]) => ({
        tag: name,
        buildID: buildId,
        createdAt: iso(createdAt),
      })),
      200,
    );
  });

  app.openapi(get, async (context) => {
    const teamId = context.get("teamId");
    const spawns = await records.countByTemplate(teamId);
    const template = ownTemplate(services, teamId, context.req.valid("param").templateID);
    const view = templateView(template, services, spawns);
    if (!view) throw new GloveboxError("not_found", `The template "${template.name}" has no builds left.`);
    return context.json(
      {
        ...view,
        builds: [...template.builds.values()].toReversed().map((build) => buildView(build, services)),
      },
      200,
    );
  });

  app.openapi(change, async (context) => {
    const template = ownTemplate(services, context.get("teamId"), context.req.valid("param").templateID);
    const { public: isPublic, lane, gpu } = context.req.valid("json");
    const needed = typeof gpu === "string" ? formatGpuRequest(parseGpuRequest(gpu)) : gpu;
    if (typeof lane === "string") checkMayChoose(services, template.teamId, lane);
    if (lane !== undefined) await catalogue.setLane(template, lane, context.get("by"));
    if (needed !== undefined) await catalogue.setGpu(template, needed, context.get("by"));
    if (isPublic !== undefined) await catalogue.setPublic(template, isPublic, context.get("by"));
    return context.json({ names: namesOf(template, services).names }, 200);
  });

  app.openapi(remove, async (context) => {
    const [teamId, { templateID }] = [context.get("teamId"), context.req.valid("param")];
    const template = findOwn(services, teamId, templateID);
    if (template && splitName(templateID).tag !== undefined)
      throw invalid(
        `"${templateID}" is one tag of a template. Remove the tag, or give the name alone to delete them all.`,
      );
    if (!template && !snapshots.find(teamId, templateID) && (await templates.names()).includes(templateID))
      throw new GloveboxError("permission_denied", `"${templateID}" is built in, and cannot be deleted.`);
    await (template
      ? builds.deleteTemplate(template, context.get("by"))
      : snapshots.delete(context.var, templateID));
    return context.body(null, 204);
  });
}
