/** Declares `glovebox volume`. */
import { type Command, Option } from "commander";
import type { Home } from "../../home.ts";
import { positiveInteger } from "../flags.ts";
import type { TeamOptions } from "../team-client.ts";
import type { CreateVolumeOptions } from "../volume.ts";
import { teamCommand } from "./declare.ts";

const load = () => import("../volume.ts");

export function addVolumeCommands(program: Command, home: Home): void {
  const volume = program.command("volume").description("keep files that several sandboxes can mount");

  teamCommand(volume, "create <name>", "create a volume, and print its id", [
    "glovebox volume create data --size 2048",
    "glovebox volume create corpus --bucket s3://my-bucket/corpus",
  ])
    .addOption(
      new Option("--size <MiB>", "its limit (default: 10240)").argParser(positiveInteger).conflicts("bucket"),
    )
    .option("--bucket <url>", "s3://NAME/PREFIX, with the keys in your AWS_* variables")
    .option("--endpoint <url>", "the bucket's server (default: AWS_ENDPOINT_URL, or else AWS)")
    .option("--region <name>", "the bucket's region (default: AWS_REGION, or else us-east-1)")
    .action(async (name: string, options: CreateVolumeOptions) =>
      (await load()).createVolume(home, name, options),
    );

  teamCommand(volume, "ls", "list the volumes", ["glovebox volume ls"]).action(async (options: TeamOptions) =>
    (await load()).listVolumes(home, options),
  );

  teamCommand(volume, "rm <volume>", "remove a volume that no sandbox has mounted", [
    "glovebox volume rm data",
  ]).action(async (reference: string, options: TeamOptions) =>
    (await load()).removeVolume(home, reference, options),
  );
}
