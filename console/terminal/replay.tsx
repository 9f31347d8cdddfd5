/** What a sandbox's commands printed, with its timing. */
import { type ReactNode, useEffect, useRef, useState } from "react";
import { query, route, send } from "../api/client.ts";
import { ONCE, useQuery } from "../api/query.ts";
import { Button } from "../ui/button.tsx";
import { Menu } from "../ui/fields.tsx";
import { Scroller } from "../ui/layout.tsx";
import { Empty, Loaded } from "../ui/states.tsx";
import { type Cast, parseCast, Player } from "./player.ts";
import { openScreen } from "./screen.ts";

const SPEEDS = ["0.5", "1", "2", "4", "8"].map((speed): [string, string] => [speed, `${speed}×`]);
const TICK_MS = 40;

export default function Replay({ sandboxId, pid }: { sandboxId: string; pid?: number }): ReactNode {
  const path = route`/sandboxes/${sandboxId}/recording` + query({ pid });
  const cast = useQuery(path, ONCE, async (signal) => parseCast(await (await send(path, { signal })).text()));
  return (
    <Loaded query={cast}>
      {(data) =>
        data.frames.length > 0 ? (
          <Playback cast={data} />
        ) : (
          <Empty icon="play" title="Nothing was recorded">
            The team had recording off, or the recording has been deleted.
          </Empty>
        )
      }
    </Loaded>
  );
}

function Playback({ cast }: { cast: Cast }): ReactNode {
  const box = useRef<HTMLDivElement>(null);
  const player = useRef<Player>(null);
  const [position, setPosition] = useState(0);
  const [isPaused, setPaused] = useState(false);
  const [speed, setSpeed] = useState("1");
  const isOver = position >= cast.seconds;
  const isPlaying = !isPaused && !isOver;

  useEffect(() => {
    const screen = openScreen(box.current!, { disableStdin: true, cursorInactiveStyle: "none" });
    // Tab and Escape belong to the dialog.
    screen.attachCustomKeyEventHandler(() => false);
    player.current = new Player(screen, cast);
    return () => screen.dispose();
  }, [cast]);

  useEffect(() => void player.current!.show(position), [cast, position]);

  useEffect(() => {
    if (!isPlaying) return undefined;
    let last = performance.now();
    const timer = setInterval(() => {
      const now = performance.now();
      const step = (Number(speed) * (now - last)) / 1000;
      last = now;
      setPosition((at) => Math.min(cast.seconds, at + step));
    }, TICK_MS);
    return () => clearInterval(timer);
  }, [cast, isPlaying, speed]);

  function seek(percent: number): void {
    setPaused(!isPlaying);
    setPosition((percent / 100) * cast.seconds);
  }

  function toggle(): void {
    if (isOver) setPosition(0);
    setPaused(isPlaying);
  }

  return (
    <div className="replay">
      <div className="toolbar">
        <Button label={isPlaying ? "Pause" : "Play"} icon={isPlaying ? "pause" : "play"} onPress={toggle} />
        <input
          type="range"
          aria-label="Position"
          aria-valuetext={`${position.toFixed(1)} seconds`}
          value={cast.seconds > 0 ? (100 * position) / cast.seconds : 100}
          onChange={({ target }) => seek(target.valueAsNumber)}
        />
        <span className="faint figure">
          {position.toFixed(1)} / {cast.seconds.toFixed(1)} s
        </span>
        <Menu label="Speed" value={speed} choices={SPEEDS} onChange={setSpeed} />
      </div>
      <Scroller label="Recorded screen" className="screen">
        <div ref={box} />
      </Scroller>
    </div>
  );
}
