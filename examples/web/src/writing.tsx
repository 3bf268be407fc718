import { useState } from "react";

type Messages = { message: string }[];
type Payload = { errors: Messages; conflicts?: Messages };

/** Runs mutations. A refusal comes in the payload and a broken request is thrown: both end up in `problem`. */
export function useWrite() {
  const [busy, setBusy] = useState(false);
  const [problem, setProblem] = useState<string>();

  /** Whether it went through. */
  async function write(request: Promise<{ data?: Record<string, Payload> }>) {
    setBusy(true);
    const faults: Messages = await request.then(
      ({ data }) => Object.values(data ?? {}).flatMap((each) => (each.conflicts?.length ? each.conflicts : each.errors)),
      (error: Error) => [error],
    );
    setBusy(false);
    setProblem(faults[0]?.message);
    return faults.length === 0;
  }

  return { write, busy, problem };
}

export function Problem({ text }: { text?: string | null }) {
  return text ? <p role="alert">{text}</p> : null;
}
