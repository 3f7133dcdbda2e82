// Progress, warnings and errors. An error stands beside the control that can settle it.

import { button, byId, element, fill, hasChanged } from "./dom.js";
import { percent } from "./numbers.js";

const READING_OPTION = /`(decimal|date_order|sheet|encoding|missing_values|summary_rows)`/;

const readingControl = (name) => byId("reading").elements.namedItem(name);

function reveal(control) {
  control.closest("details")?.setAttribute("open", "");
  control.focus();
}

/** The service names an option where the page has a control, so the name leads to that control. */
function withLinks(message) {
  return message.split(READING_OPTION).map((part, place) => {
    if (place % 2 === 0) return part;
    const control = readingControl(part);
    return button(control.labels[0].firstChild.data.trim(), () => reveal(control), "link");
  });
}

/** For labels that are spelt alike, the service names an option where the page has two choices. */
const advice = ({ message }) =>
  withLinks(message.replace(/In `levels`.*/, "Join them or keep them apart, and fit again."));

export const warning = ({ message }) => element("li", {}, ...withLinks(message));

/** The control for the way of reading that a problem points at. */
export function blameReading(problem) {
  const controls = problem?.errors.map(({ pointer }) => readingControl(pointer.slice(1)));
  return controls?.find((control) => control?.closest("[hidden]") === null);
}

/** Shows how a step's request is getting on. `remedies` builds buttons that settle its refusal. */
export function showStatus(step, outcome, control, remedies = () => []) {
  const { isPending, uploaded, problem } = outcome;
  const status = byId(`${step}-status`);
  const culprit = (problem?.isRefusal && control) || null;
  if (!hasChanged(status, [isPending, uploaded, problem, culprit])) return;
  const id = `${step}-error`;
  byId(id)?.remove();
  markInvalid(document.querySelector(`[aria-errormessage="${id}"]`), null);
  if (!isPending) status.replaceChildren();
  if (isPending) showProgress(status, uploaded);
  if (!problem) return;
  const actions = problem.isRefusal ? remedies() : [button("Try again", outcome.retry)];
  const message = element(
    "div",
    { id, className: "error", role: "alert" },
    element("p", {}, ...advice(problem)),
    element("div", { className: "actions" }, ...actions),
  );
  if (!culprit) return status.append(message);
  (culprit.closest("label, fieldset.doubt") ?? culprit).after(message);
  markInvalid(culprit, id);
  reveal(culprit);
}

function markInvalid(control, id) {
  if (!control) return;
  control.ariaInvalid = id && "true";
  if (id) control.setAttribute("aria-errormessage", id);
  else control.removeAttribute("aria-errormessage");
}

function showProgress(status, share) {
  if (!status.firstChild) status.append(element("label", { className: "progress" }));
  const isUploading = share < 1;
  status.firstChild.replaceChildren(
    isUploading ? `Uploading, ${percent(share)}` : "Working…",
    element("progress", isUploading ? { value: share } : {}),
  );
}
