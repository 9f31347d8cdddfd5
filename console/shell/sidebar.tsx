import type { ReactNode } from "react";
import { STEADY, useQuery } from "../api/query.ts";
import { switchTeam, useSession } from "../api/session.ts";
import { signOut } from "../api/sign-in.ts";
import type { Team } from "../api/types.ts";
import { shortId } from "../format.ts";
import { useStore } from "../store.ts";
import { Button } from "../ui/button.tsx";
import { Menu } from "../ui/fields.tsx";
import { Brand, Icon } from "../ui/icon.tsx";
import { Link, navigate } from "../ui/router.tsx";
import { Text } from "../ui/text.tsx";
import { GROUPS } from "./sections.ts";
import { theme, toggleTheme } from "./theme.ts";

export function Sidebar({ current, team }: { current: string; team: Team | undefined }): ReactNode {
  const { role, keyName, keyID } = useSession();
  const isOperator = role === "operator";
  const isDark = useStore(theme) === "dark";
  return (
    <header className="sidebar">
      <Brand />
      <div className="team">
        {isOperator ? <TeamSwitcher current={current} /> : <Text>{team?.name ?? ""}</Text>}
      </div>
      <nav aria-label="Main">
        {Object.entries(GROUPS).map(([group, sections]) => (
          <div key={group}>
            <span>{group}</span>
            {sections
              .filter(({ isForOperator }) => isOperator || !isForOperator)
              .map(({ path, title, icon }) => (
                <Link key={path} to={`/${path}`} isCurrent={path === current}>
                  <Icon name={icon} />
                  {title}
                </Link>
              ))}
          </div>
        ))}
        <a href="/docs" target="_blank" rel="noreferrer">
          <Icon name="book" />
          API reference
        </a>
      </nav>
      <div className="account">
        <div>
          <Text>{isOperator ? "Operator" : (keyName ?? shortId(keyID))}</Text>
          <small>{isOperator ? "all teams" : role}</small>
        </div>
        <Button
          label={isDark ? "Use the light theme" : "Use the dark theme"}
          icon={isDark ? "sun" : "moon"}
          look="icon"
          onPress={toggleTheme}
        />
        <Button label="Sign out" icon="leave" look="icon" onPress={signOut} />
      </div>
    </header>
  );
}

function TeamSwitcher({ current }: { current: string }): ReactNode {
  const { teamID } = useSession();
  const teams = useQuery<Team[]>("/control/teams", STEADY).data ?? [];
  const choices = teams
    .filter((team) => !team.status.startsWith("delet") || team.teamID === teamID)
    .map((team): [string, string] => [
      team.teamID,
      team.sandboxes ? `${team.name} (${team.sandboxes})` : team.name,
    ]);
  const choose = (chosen: string): void => {
    navigate(`/${current}`);
    switchTeam(chosen);
  };
  return <Menu label="Team" value={teamID} choices={choices} onChange={choose} />;
}
