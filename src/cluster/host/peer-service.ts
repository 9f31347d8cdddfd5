/** Answers the replicas: their own calls, and the requests that they pass on. */
import { hash } from "node:crypto";
import type { RequestListener, ServerResponse } from "node:http";
import { finished } from "node:stream";
import { sendJson } from "../../api/http.ts";
import { GloveboxError, invalid, onTheMove, serverStopping } from "../../errors.ts";
import { type Call, MISDIRECTED_HEADER } from "../peers/envelope.ts";
import type { PeerHandler } from "../peers/port.ts";
import type { Drain, Movers } from "./drain.ts";
import type { HostParts } from "./parts.ts";

const NEW_WORK = /^(\/v2)?\/(sandboxes|volumes)(\?|$)/;

export function servePeers(
  parts: HostParts,
  movers: Movers,
  drain: Drain,
  api: RequestListener,
  isDraining: () => boolean,
): PeerHandler {
  const { sandboxes, metering, ledger } = parts;

  async function answer(call: Call): Promise<object | void> {
    if (call.name.startsWith("receive") && isDraining()) throw onTheMove("It");
    switch (call.name) {
      case "receiveSandbox":
        return movers.sandboxes.receive(call.id).finally(drain.expectArrival());
      case "releaseSandbox":
        return movers.sandboxes.release(call.id);
      case "receiveVolume":
        return movers.volumes.receive(call.id).finally(drain.expectArrival());
      case "releaseVolume":
        return movers.volumes.release(call.id);
      case "hasSandbox": {
        const sandbox = sandboxes.all().find(({ id }) => hash("sha256", id) === call.sha256);
        if (sandbox) return { id: sandbox.id, teamId: sandbox.teamId };
        throw new GloveboxError("not_found", "This host has no such sandbox.");
      }
      case "settle":
        await Promise.all([metering.settle(call.teamId), ledger.lastId()]);
        return;
      default:
        throw invalid(`This host does not know the call "${call.name}". Upgrade it.`);
    }
  }

  return async ({ call, sandboxId, volumeId }, request, response) => {
    if (call) return sendJson(response, 200, (await answer(call)) ?? {});
    if (sandboxId && !(await movers.sandboxes.has(sandboxId))) return misdirected(response);
    if (!sandboxId && NEW_WORK.test(request.url!)) {
      if (isDraining()) throw serverStopping();
      finished(response, drain.expectArrival());
    }
    if (volumeId) {
      const release = movers.volumes.admit(volumeId);
      if (!release) return misdirected(response);
      finished(response, () => release());
    }
    api(request, response);
  };
}

function misdirected(response: ServerResponse): void {
  response.writeHead(421, { [MISDIRECTED_HEADER]: "true", "content-length": 0 }).end();
  response.req.resume();
}
