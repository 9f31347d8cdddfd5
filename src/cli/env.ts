/** `glovebox env`. */
import type { Home } from "../home.ts";
import { ensureServer } from "./local-server.ts";

export async function printEnvironment(home: Home): Promise<void> {
  const { url, domain, apiKey } = await ensureServer(home);
  const variables = {
    E2B_API_URL: url,
    E2B_SANDBOX_URL: url,
    E2B_VOLUME_API_URL: url,
    E2B_DOMAIN: domain,
    E2B_API_KEY: apiKey,
  };
  for (const [name, value] of Object.entries(variables)) console.log(`export ${name}=${quote(value)}`);
}

/** Quotes only where a shell needs it, so that the lines also work in a `.env` file and with `$(glovebox env)`. */
function quote(value: string): string {
  return /^[\w:./-]+$/.test(value) ? value : `'${value.replaceAll("'", "'\\''")}'`;
}
