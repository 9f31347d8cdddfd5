/** What build steps and start commands may reach. */
import { spawnSync } from "node:child_process";
import { Secret, Template, waitForFile } from "e2b";
import { expect } from "vitest";
import { failureOf, sh } from "../support/shell.ts";
import { builderOn, fromBase, poolOf } from "../templates/fixtures.ts";
import { only, outcomes } from "./harness/clients.ts";
import { test } from "./harness/fixtures.ts";
import { addTeam } from "./harness/policies.ts";
import { BEARER, seen, storeSecret } from "./secrets/fixtures.ts";

test("a step can use a secret, which is in neither the result nor the log", async ({ network, server }) => {
  const [site, team] = [await network.site(), builderOn(server)];
  const { name, value, placeholder, envs } = await storeSecret(server, { hosts: site.name });
  const template = fromBase()
    .setEnvs(envs)
    .runCmd(`curl -fsS ${BEARER} https://${site.name}/echo | tee answer; env > variables`)
    .runCmd(`curl -fsS -H "Authorization: ${Secret.fill(name)}" https://${site.name}`);

  const { log } = await team.build(template, "private-packages");

  expect(seen(site)).toEqual([`Bearer ${value}`, value]);
  expect(log.join()).not.toContain(value);
  const search = (text: string) =>
    spawnSync("grep", ["-rlF", text, server.home.layers], { encoding: "utf8" }).stdout;
  expect([search(value), search(placeholder)]).toEqual(["", expect.stringContaining("variables")]);
  const sandbox = await team.start("private-packages");
  expect(await sh(sandbox, "echo [$TOKEN]")).toBe("[]");
  await sh(sandbox, `curl -s -H "Authorization: ${placeholder}" https://${site.name}; :`);
  expect(seen(site).slice(2)).not.toContain(value);

  // What a build rests on may be a stranger's, and cannot ask for a secret.
  await team.build(fromBase().setEnvs({ [Secret.fill(name)]: "x" }), "sly");
  await team.build(
    Template()
      .fromTemplate("sly")
      .runCmd(`curl -s -H "Authorization: ${placeholder}" https://${site.name}; :`),
    "trusting",
  );
  expect(seen(site).slice(2)).not.toContain(value);
});

test("steps are held to the ceiling and to the policies of the templates beneath them, as is the result", async ({
  network,
  server,
}) => {
  const [open, byCeiling, byPolicy] = [await network.site(), await network.site(), await network.site()];
  const admin = await addTeam(server);
  const team = builderOn(server, admin.apiKey);
  await team.build(fromBase().setEnvs({ A: "1" }), "parent");
  await admin.setCeiling(only(open.name, byPolicy.name));
  await admin.putPolicy("narrow", only(open.name, byCeiling.name));
  expect((await admin.member("PUT", "/policies/narrow/templates/parent")).status).toBe(204);
  const fetching = ({ name }) =>
    team.build(Template().fromTemplate("parent").runCmd(`curl -fsS https://${name}`), "child");

  await fetching(open);
  for (const site of [byCeiling, byPolicy])
    expect((await failureOf(fetching(site))).message).toMatch(/^Step 1/);

  const urls = [open, byCeiling, byPolicy].map(({ name }) => `https://${name}`);
  expect(await outcomes(await team.start("child"), ...urls)).toEqual(["reached", "refused", "refused"]);
  expect([...byCeiling.connections, ...byPolicy.connections]).toEqual([]);
});

test("a start command is refused the network until its sandbox is handed out, and then has the sandbox's", async ({
  network,
  server,
}) => {
  const [site, team] = [await network.site(), builderOn(server)];
  const command = `until curl -fsS https://${site.name} > /tmp/page; do touch /tmp/refused; sleep 0.2; done`;
  await team.build(fromBase().setStartCmd(command, waitForFile("/tmp/refused")), "eager");
  await expect.poll(() => poolOf(server, "eager")).toMatchObject({ ready: 1 });
  expect([site.connections, network.dns.count(site.name)]).toEqual([[], 0]);

  const sandbox = await team.start("eager", { network: only(site.name) });

  await expect.poll(() => sh(sandbox, "cat /tmp/page")).toBe(site.greeting);
  const eventTypes = async () =>
    (await server.api("GET", `/sandboxes/${sandbox.sandboxId}/events`)).body.map(({ type }) => type);
  await expect.poll(eventTypes).toContain("network.connection");
  await server.api("DELETE", "/templates/eager");
});
