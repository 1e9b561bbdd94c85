/** Requests to the server. The page's own path holds the token, so every URL is relative. */

import type { Command, Project, Status } from "./protocol";
import { disconnection, notice, pendingCommandCount, project, review, showNotice, status } from "./store";

const RETRY_DELAY_MS = 2000;
const UNPROCESSABLE_CONTENT = 422;
const SERVICE_UNAVAILABLE = 503;

/** The server refused a request, or failed at it. `message` says why. */
export class RequestError extends Error {}

let lastCommand: Promise<unknown> = Promise.resolve();

export async function sendRequest(name: string, body?: object): Promise<Response> {
  let response: Response;
  try {
    response = await fetch(`api/${name}`, body && { method: "POST", body: JSON.stringify(body) });
  } catch (error) {
    disconnection.value ??= "";
    throw error;
  }
  if (response.ok) return response;
  if (response.status === UNPROCESSABLE_CONTENT) throw new RequestError((await response.json()).error);
  if (response.status === SERVICE_UNAVAILABLE) disconnection.value = (await response.json()).error;
  // A restarted server has another token.
  else if (response.status === 403) disconnection.value ??= "";
  throw new RequestError(`The server answered with the status ${response.status}. Its terminal has the details.`);
}

/** Follow the server's status, which is how the edits of other tabs arrive. It never returns. */
export async function pollStatus(): Promise<never> {
  for (;;) {
    try {
      project.value ??= (await (await sendRequest("project")).json()) as Project;
      const version = disconnection.value === null ? (status.value?.version ?? -1) : -1;
      acceptStatus(await (await sendRequest("status", { version })).json());
      disconnection.value = null;
    } catch {
      await new Promise((resolve) => setTimeout(resolve, RETRY_DELAY_MS));
    }
  }
}

/**
 * Send a command after the earlier ones. A function is called when its turn comes, and so sees their results.
 *
 * @returns Null once the edit is on disk, or else the reason why it was not made.
 */
export function tryCommand(command: Command | (() => Command)): Promise<string | null> {
  pendingCommandCount.value += 1;
  const result = lastCommand.then(async () => {
    try {
      acceptStatus(await (await sendRequest("command", typeof command === "function" ? command() : command)).json());
      return null;
    } catch (error) {
      return error instanceof RequestError ? error.message : "The server did not answer, so the edit may not be saved.";
    } finally {
      pendingCommandCount.value -= 1;
    }
  });
  lastCommand = result;
  return result;
}

/** Send a command, and display the reason if it is refused. */
export async function runCommand(command: Command | (() => Command)): Promise<void> {
  notice.value = null;
  const refusal = await tryCommand(command);
  if (refusal !== null) showNotice(refusal, true);
}

/** Answer the question on display with a class code, or skip it with null. */
export function answerQuestion(code: number | null): void {
  const current = review.value;
  if (current && current.index < current.points.length) void runCommand({ type: "answer", index: current.index, code });
}

function acceptStatus(next: Status): void {
  const previous = status.value;
  if (previous && next.version < previous.version) return;
  status.value = next;
  if (next.error && next.error !== previous?.error) showNotice(next.error, true);
  const isExporting = ({ activities }: Status) => activities.some(({ name }) => name === "Exporting");
  if (previous && isExporting(previous) && !isExporting(next) && !next.error) {
    showNotice(`Exported to ${project.value?.destination}. ${next.export.summary}`);
  }
}
