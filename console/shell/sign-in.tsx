import { type ReactNode, useEffect } from "react";
import { farewell } from "../api/session.ts";
import { signInWithKey } from "../api/sign-in.ts";
import { useStore } from "../store.ts";
import { Copyable } from "../ui/button.tsx";
import { Form } from "../ui/dialog.tsx";
import { Field } from "../ui/fields.tsx";
import { Brand } from "../ui/icon.tsx";
import { Notice } from "../ui/states.tsx";

export function SignIn(): ReactNode {
  const reason = useStore(farewell);
  useEffect(() => {
    document.title = "Sign in · Glovebox";
    document.querySelector("input")!.focus();
  }, []);
  return (
    <main className="sign-in">
      <Brand />
      <div className="card">
        <h1>Sign in</h1>
        {reason && <Notice tone="warn">{reason}</Notice>}
        <Form verb="Sign in" onSubmit={({ key }) => signInWithKey(key!)}>
          <Field
            label="API key"
            name="key"
            type="password"
            placeholder="e2b_…"
            hint="It is exchanged for a 12-hour session, and is not stored."
            required
          />
        </Form>
        <div className="other-way">
          <p>Or get a one-time link from your terminal:</p>
          <Copyable>glovebox console</Copyable>
        </div>
      </div>
    </main>
  );
}
