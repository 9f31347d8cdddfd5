/** What the soak's clients do. Each story checks what it was told, and removes what it made. */
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { PassThrough, Readable } from "node:stream";
import { buffer, text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { Template } from "e2b";
import { RefusedError } from "../../src/client/http.ts";
import { route } from "../../src/client/paths.ts";
import type { Opened, SandboxClient } from "../../src/client/sandbox.ts";
import { ALL_TRAFFIC, INTERPRETER_PORT } from "../../src/e2b-constants.ts";
import { until } from "../../test/support/deadlines.ts";
import { killRuntime } from "../../test/support/host.ts";
import { WEB_SERVER } from "../../test/support/lifecycle.ts";
import type { Caller } from "./caller.ts";

export interface Scene {
  caller: Caller;
  /** A name in the mock network. */
  site: string;
  /** New for each story. */
  mark: string;
  /** A seeded number from 0 to 1. */
  chance: number;
}

type Story = (scene: Scene) => Promise<void>;

async function marked({ caller, mark }: Scene, fields?: object): Promise<SandboxClient> {
  const sandbox = await caller.create(fields);
  await caller.write(sandbox, "mark", mark);
  return sandbox;
}

async function finish({ caller, mark }: Scene, ...sandboxes: SandboxClient[]): Promise<void> {
  for (const sandbox of sandboxes) {
    await caller.expectOutput(sandbox, "cat mark", mark);
    await caller.kill(sandbox);
  }
}

async function untilEnded({ caller }: Scene, { id }: SandboxClient): Promise<void> {
  const hasEnded = (): Promise<boolean> =>
    caller.call("GET", `/sandboxes/${id}`).then(
      () => false,
      (error: unknown) =>
        error instanceof RefusedError && error.reason === 404 ? true : Promise.reject(error),
    );
  await until(`${id} to end`, async () => (await hasEnded()) || sleep(100, false));
}

/** Each with its weight in the mix. */
export const STORIES: Record<string, [weight: number, tell: Story]> = {
  command: [
    600,
    async ({ caller, mark }) => {
      const sandbox = await caller.create();
      await caller.expectOutput(sandbox, `echo ${mark}`, mark);
      await caller.kill(sandbox);
    },
  ],

  file: [100, async (scene) => finish(scene, await marked(scene))],

  pause: [
    50,
    async (scene) => {
      const sandbox = await marked(scene);
      await scene.caller.pause(sandbox, scene.chance < 0.5);
      await scene.caller.resume(sandbox);
      await finish(scene, sandbox);
    },
  ],

  snapshot: [
    15,
    async (scene) => {
      const [{ caller, chance }, source] = [scene, await marked(scene)];
      const path = `/sandboxes/${source.id}`;
      const { snapshotID } = await caller.call<{ snapshotID: string }>("POST", `${path}/snapshots`, {
        durable: chance < 0.3,
      });
      await caller.write(source, "mark", "later");
      const copy = await caller.create({ templateID: snapshotID });
      await caller.call("POST", `${path}/rollback`, { snapshotID });
      await caller.remove(route`/snapshots/${snapshotID}`);
      await finish(scene, source, copy);
    },
  ],

  fork: [
    15,
    async (scene) => {
      const [{ caller }, source] = [scene, await marked(scene)];
      const copies = await caller.call<{ sandbox: Opened }[]>("POST", `/sandboxes/${source.id}/fork`, {
        count: 2,
        timeout: 600,
      });
      await finish(scene, source, ...copies.map(({ sandbox }) => caller.adopt(sandbox)));
    },
  ],

  volume: [
    10,
    async (scene) => {
      const { caller, mark } = scene;
      await caller.call("POST", "/volumes", { name: mark, sizeMB: 16 }, 409);
      const volumeMounts = [{ name: mark, path: "/data" }];
      const writer = await caller.create({ volumeMounts });
      await caller.write(writer, "/data/mark", mark);
      await caller.kill(writer);
      const reader = await caller.create({ volumeMounts });
      await caller.expectOutput(reader, "cat /data/mark", mark);
      await caller.kill(reader);
      await caller.remove(`/volumes/${mark}`);
    },
  ],

  secret: [
    25,
    async (scene) => {
      const { caller, site, mark } = scene;
      await caller.call("POST", "/secrets", { name: mark, value: randomUUID(), hosts: [site] }, 409);
      const envVars = { TOKEN: `\${e2b.secrets.${mark}}` };
      const sandbox = await marked(scene, { envVars, network: { allowOut: [site], denyOut: [ALL_TRAFFIC] } });
      const status = (url: string): string =>
        `curl -so /dev/null -w '%{http_code}' -H "X-Key: $TOKEN" ${url}`;
      await caller.expectOutput(
        sandbox,
        `${status(`https://${site}/echo`)}; ${status("http://other.test")}`,
        "200403",
      );
      await caller.remove(`/secrets/${mark}`);
      await finish(scene, sandbox);
    },
  ],

  key: [
    10,
    async ({ caller }) => {
      const { keyID, apiKey } = await caller.call<{ keyID: string; apiKey: string }>("POST", "/keys", {});
      const sandbox = await caller.create({}, apiKey);
      await caller.remove(`/keys/${keyID}`);
      await caller.expectRefusal(() => sandbox.stat("/tmp"), "A revoked key's token");
      await caller.kill(sandbox);
    },
  ],

  preview: [
    20,
    async (scene) => {
      const [{ caller }, sandbox] = [scene, await marked(scene)];
      await caller.call("PUT", `/sandboxes/${sandbox.id}/services/web`, { command: WEB_SERVER });
      const visit = (): Promise<string> =>
        sandbox.send("/", { method: "GET", headers: { "e2b-sandbox-port": 3000 } }).then(text);
      await until("the app", async () => (await visit().catch(() => "")) === "hello");
      await finish(scene, sandbox);
    },
  ],

  isolate: [
    25,
    async ({ caller, mark }) => {
      const sandbox = await caller.create({ metadata: { "glovebox.lane": "isolate" } });
      await caller.write(sandbox, "mark", mark);
      const headers = { "e2b-sandbox-port": INTERPRETER_PORT, "content-type": "application/json" };
      const body = JSON.stringify({
        code: 'require("fs").readFileSync("mark", "utf8")',
        language: "javascript",
      });
      const answer = await caller.crashes.despite(() =>
        sandbox.send("/execute", { method: "POST", headers, body }).then(text),
      );
      if (!answer.includes(mark)) throw new Error(`A cell in ${sandbox.id} gave ${answer}.`);
      await caller.kill(sandbox);
    },
  ],

  changes: [
    15,
    async (scene) => {
      const { caller, site, mark } = scene;
      await caller.call("PUT", `/policies/${mark}`, { allowOut: [site], denyOut: [ALL_TRAFFIC] });
      const sandbox = await marked(scene, { metadata: { "glovebox.policy": mark } });
      const path = `/sandboxes/${sandbox.id}`;
      await caller.call("PATCH", `${path}/resources`, { cpuCount: 1, memoryMB: 256 });
      await caller.call("PUT", `${path}/network`, { denyOut: [ALL_TRAFFIC] });
      await caller.call("POST", `${path}/links`, { port: 3000 });
      await caller.expectOutput(
        sandbox,
        `nproc; curl -so /dev/null -w '%{http_code}' http://${site}`,
        "1\n403",
      );
      await finish(scene, sandbox);
      await caller.remove(`/policies/${mark}`);
    },
  ],

  "export and import": [
    5,
    async (scene) => {
      const [{ caller, mark }, source] = [scene, await marked(scene)];
      await caller.call("POST", `/sandboxes/${source.id}/snapshots`, { name: mark });
      await caller.crashes.despite(async () => {
        const file = await caller.api.send("GET", `/snapshots/${mark}/export?template=false`).then(buffer);
        await caller.api
          .send("POST", `/snapshots/import?name=${mark}-copy`, Readable.from([file]))
          .then(text);
      });
      await finish(scene, source, await caller.create({ templateID: `${mark}-copy` }));
      for (const name of [mark, `${mark}-copy`]) await caller.remove(`/snapshots/${name}`);
    },
  ],

  webhook: [
    2,
    async (scene) => {
      const { caller, site, mark } = scene;
      const hook = { name: mark, url: `https://${site}/echo`, signatureSecret: randomUUID() };
      await caller.call("POST", "/events/webhooks", hook);
      await finish(scene, await marked(scene));
      // A crash may have left two.
      for (const { id, name } of await caller.call<{ id: string; name: string }[]>("GET", "/events/webhooks"))
        if (name === mark) await caller.remove(`/events/webhooks/${id}`);
    },
  ],

  "dropped streams": [
    40,
    async (scene) => {
      const [{ caller, chance }, sandbox] = [scene, await marked(scene)];
      await caller.crashes.despite(async () => {
        const argv = ["head", "-c", "2000000", "/dev/urandom"];
        for await (const { data } of sandbox.start({
          argv,
          terminal: chance < 0.3 ? { cols: 80, rows: 24 } : undefined,
        }))
          if (data) break;
        const download = await sandbox.download("/usr/bin/python3");
        await once(download, "data").finally(() => download.destroy());
      });
      const body = new PassThrough();
      const upload = sandbox.upload("half", body).catch(() => undefined);
      body.write(Buffer.alloc(100_000));
      await sleep(20 * chance);
      body.destroy(new Error("the client went away"));
      await upload;
      await finish(scene, sandbox);
    },
  ],

  "killed from outside": [
    25,
    async (scene) => {
      const isKept = scene.chance < 0.3;
      const [{ caller }, sandbox] = [scene, await marked(scene, { autoPause: isKept })];
      await caller.expectOutput(sandbox, "sync mark", "");
      killRuntime(sandbox.id);
      if (!isKept) return untilEnded(scene, sandbox);
      const isPaused = async (): Promise<boolean> =>
        (await caller.call<{ state: string }>("GET", `/sandboxes/${sandbox.id}`)).state === "paused";
      await until(`${sandbox.id} to be stored`, isPaused);
      await caller.resume(sandbox);
      await finish(scene, sandbox);
    },
  ],

  timeout: [10, async (scene) => untilEnded(scene, await scene.caller.create({ timeout: 1 }))],

  template: [
    1,
    async (scene) => {
      const { caller, mark } = scene;
      const recipe = Template().fromBaseImage().runCmd(`printf ${mark} > /home/user/mark`);
      await caller.crashes.despite(() =>
        Template.build(recipe, mark, { ...caller.crashes.server.sdk, apiKey: caller.apiKey }),
      );
      await finish(scene, await caller.create({ templateID: mark }));
      await caller.remove(`/templates/${mark}`);
    },
  ],
};
