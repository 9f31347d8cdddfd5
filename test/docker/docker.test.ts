/** Docker in a VM, on the built-in template. */
import { expect } from "vitest";
import { networkTest } from "../network/harness/fixtures.ts";
import { eventsOf } from "../network/harness/ledger.ts";
import { only } from "../network/harness/rules.ts";
import { attempt, sh } from "../support/shell.ts";

const test = networkTest(() => ({ pool: 0 }));

/** No registry is in reach, so the image is empty, and borrows the sandbox's programs. */
const MAKE_IMAGE =
  "mkdir empty && ln -s usr/lib usr/lib64 empty && tar -C empty -c . | docker import - empty";
const CURL = "docker run --rm -v /usr:/usr:ro empty curl -sS --fail";

test("a container's traffic goes through the gate, and its image outlives a pause", async ({
  network,
  server,
  create,
}) => {
  const [listed, other] = [await network.site(), await network.site()];
  const sandbox = await create({ template: "docker", network: only(listed.name) });
  await sh(sandbox, MAKE_IMAGE);

  expect(await sh(sandbox, `${CURL} http://${listed.name}`)).toContain(listed.greeting);
  expect((await attempt(sandbox, `${CURL} http://${other.address}`)).stderr).toContain("403");
  expect(other.connections).toEqual([]);
  await expect
    .poll(async () => JSON.stringify(await eventsOf(server, sandbox, "network.connection", 2)))
    .toContain(other.address);

  await sandbox.pause();
  await sandbox.connect();
  expect(await sh(sandbox, `${CURL} http://${listed.name}`)).toContain(listed.greeting);
});
