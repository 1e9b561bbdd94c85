/** What the page says to the user: notices, hints, a review's questions and the loss of the server. */

import { X } from "lucide-preact";
import { useEffect } from "preact/hooks";
import { answerQuestion, runCommand } from "../connection";
import * as store from "../store";
import { createAssignment, Dialog, IconButton } from "./widgets";

const NOTICE_DURATION_MS = 12_000;

export function Notice() {
  const notice = store.notice.value;
  useEffect(() => {
    const timer = notice?.isError ? undefined : setTimeout(createAssignment(store.notice, null), NOTICE_DURATION_MS);
    return () => clearTimeout(timer);
  }, [notice]);
  if (!notice?.text) return null;
  return (
    <div class={`floating notice ${notice.isError ? "error" : ""}`} role={notice.isError ? "alert" : "status"}>
      <p>{notice.text}</p>
      <IconButton icon={X} label="Dismiss" onClick={createAssignment(store.notice, null)} />
    </div>
  );
}

export function StartupHint() {
  const status = store.status.value;
  if (!status?.model || status.model.can_predict || store.review.value) return null;
  const text =
    status.classes.length < 2
      ? "Add at least two classes in the list."
      : "Teach at least two classes everywhere: select each, and click a few of its points.";
  return <p class="floating hint">{text}</p>;
}

export function ReviewBar() {
  const review = store.review.value;
  if (!review) return null;
  const isFinished = review.index >= review.points.length;
  const name = review.kind === "check" ? "Check" : "Suggestion";
  return (
    <section class="floating review-bar" aria-label="Review">
      <p>
        <strong>{isFinished ? "All answered" : `${name} ${review.index + 1} of ${review.points.length}`}</strong>
        {!isFinished && <span>Choose the class of the ringed point.</span>}
      </p>
      <button
        type="button"
        title="Withdraw the last answer (←)"
        disabled={!review.index}
        onClick={() => runCommand({ type: "withdraw_answer" })}
      >
        Back
      </button>
      <button type="button" title="Skip this point (→)" disabled={isFinished} onClick={() => answerQuestion(null)}>
        Skip
      </button>
      <button type="button" class={isFinished ? "primary" : ""} onClick={() => runCommand({ type: "end_review" })}>
        Done
      </button>
    </section>
  );
}

export function Disconnection() {
  const reason = store.disconnection.value;
  if (reason === null) return null;
  return (
    <Dialog title="The server has stopped">
      {reason && <p class="refusal">{reason}</p>}
      <p>
        Every edit that this page has shown is saved{store.project.value && ` in ${store.project.value.directory}`}. To
        continue, run the same <code>randla-ssl label</code> command again, and open the address that it prints.
      </p>
    </Dialog>
  );
}
