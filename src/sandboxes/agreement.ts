/** Whether a sandbox that a create has found by its name is what that create asked for. */
import { isDeepStrictEqual } from "node:util";
import { GloveboxError } from "../errors.ts";
import { parseGpuRequest } from "../lanes/gpus.ts";
import { knownLane } from "../templates/lane-choice.ts";
import { splitName } from "../templates/names.ts";
import { denialsOf } from "./charters.ts";
import type { CreateRequest } from "./creation.ts";
import type { Context } from "./parts.ts";
import type { Sandbox } from "./sandbox.ts";
import { templateNameOf } from "./template-names.ts";

/** Metadata that stands for a field. */
const OPTION_KEY = /^\s*glovebox\./i;

/** The caller must not get a sandbox with fewer limits, or other settings, than it asked for. */
export function checkAgrees(
  { host, charters, volumes, sources }: Context,
  existing: Sandbox,
  request: CreateRequest,
): void {
  const { teamId, lifecycle, gpus } = existing;
  const has = (actual: object, wanted: object): boolean =>
    Object.entries(asStored(wanted)).every(([key, value]) =>
      isDeepStrictEqual(Reflect.get(asStored(actual), key), value),
    );
  const isOpenAsAsked =
    request.network.allowInternetAccess === true && existing.network.allowInternetAccess !== false;
  // An allow rule beats a deny rule, so one that was not asked for would undo what was.
  const denials = denialsOf(request.network);
  const deniesNoLess = denials.every((rule) => denialsOf(existing.network).includes(rule));
  const allowsNoMore = (existing.network.allowOut ?? []).every((rule) =>
    request.network.allowOut?.includes(rule),
  );
  const { gpu } = sources.visibleTemplate(teamId, splitName(request.template)) ?? {};
  const needed = gpu === undefined ? undefined : parseGpuRequest(gpu);
  const agreements = {
    template:
      existing.template === templateNameOf(sources.nameOf(teamId, request.template)) ||
      templateNameOf(existing.snapshot ?? "") === templateNameOf(request.template),
    lane:
      request.lane === undefined ||
      [existing.lane, gpus && knownLane(host, existing.lane).basis].includes(request.lane) ||
      (request.mayBePromoted && knownLane(host, request.lane).basis === existing.lane),
    promotion: !request.mayBePromoted || !!existing.promotion || !knownLane(host, existing.lane).languages,
    GPUs:
      (!request.gpu || has({ count: gpus?.cards.length, model: gpus?.model }, request.gpu)) &&
      (!needed ||
        (needed.count <= (gpus?.cards.length ?? 0) && has({ model: gpus?.model }, { model: needed.model }))),
    memory: request.memory === undefined || request.memory === (existing.beganWithMemory ?? false),
    resources:
      has(existing.resources, request.resources) &&
      has(existing.reservation ?? {}, request.reservation ?? {}),
    network:
      (denials.length === 0 || (allowsNoMore && deniesNoLess)) &&
      has(existing.network, {
        ...request.network,
        ...(isOpenAsAsked && { allowInternetAccess: undefined }),
      }),
    variables: has(existing.defaults.env, charters.grantSecrets(teamId, request.env).env),
    metadata: Object.entries(request.metadata).every(
      ([key, value]) => OPTION_KEY.test(key) || existing.metadata[key] === value,
    ),
    services: request.services.every((wanted) => existing.services.some((service) => has(service, wanted))),
    volumes: volumes
      .resolve(teamId, request.volumes)
      .every((wanted) => existing.volumes.some((mount) => has(mount, wanted))),
    lifecycle:
      (lifecycle.isPersistent || !request.lifecycle.isPersistent) &&
      (lifecycle.onTimeout !== "ended" || request.lifecycle.onTimeout === "ended") &&
      (lifecycle.wakes || !request.lifecycle.wakes) &&
      has(lifecycle, { idleTimeoutMs: request.lifecycle.idleTimeoutMs }),
  };
  const differing = Object.entries(agreements).flatMap(([what, agrees]) => (agrees ? [] : [what]));
  if (differing.length === 0) return;
  throw new GloveboxError(
    "already_exists",
    `The sandbox "${existing.name}" (${existing.id}) exists, and differs from this request in its ${differing.join(" and ")}. Leave that out, connect to it, or kill it first.`,
  );
}

/** Without what is undefined, at any depth. */
function asStored(value: object): object {
  return JSON.parse(JSON.stringify(value)) as object;
}
