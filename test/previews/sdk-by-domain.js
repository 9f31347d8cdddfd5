/** Uses the SDK with nothing set but its domain and key. Every name resolves to this machine. */
import dns from "node:dns";
import { Sandbox } from "e2b";

const { lookup } = dns;
dns.lookup = (name, ...rest) => lookup("127.0.0.1", ...rest);

const sandbox = await Sandbox.create();
const { stdout } = await sandbox.commands.run("echo by name | tee a.txt");
const downloaded = await (await fetch(await sandbox.downloadUrl("a.txt"))).text();
const routed = await Sandbox.connect(sandbox.sandboxId, {
  sandboxUrl: `https://sandbox.${process.env.E2B_DOMAIN}`,
});
const read = await routed.files.read("a.txt");
const closed = await (await fetch(`https://${sandbox.getHost(3999)}`)).json();
await sandbox.kill();
console.log(JSON.stringify([stdout, downloaded, read, closed.error_code]));
