/** Reads what the gate recorded. */
import type { Sandbox } from "e2b";
import { until } from "../../support/deadlines.ts";
import type { TestServer } from "../../support/server.ts";

/** The `data` of each of a sandbox's events of one type, once there are at least `count` of them. */
export function eventsOf(server: TestServer, { sandboxId }: Sandbox, type: string, count = 1): Promise<any> {
  return until(`${count} ${type} events`, async () => {
    const { body } = await server.api("GET", `/sandboxes/${sandboxId}/events?limit=1000`);
    const found = body.filter((event: any) => event.type === type).map((event: any) => event.data);
    return found.length >= count && found;
  });
}
