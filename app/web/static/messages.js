// Progress, warnings and errors. An error stands beside the control that can settle it.

import { button, byId, element, fill, hasChanged } from "./dom.js";
import { percent } from "./numbers.js";

/** The service's advice to a program, and the same for someone who has the page's controls. */
const REWORDINGS = [
  [/In `levels`, list one.*/, "Join them or keep them apart."],
  [/, or give \[\] to keep every number/, ""],
  [/, or fit each level with \/fit-many and `by`/, ""],
  [/, so send it to \/fit-many/, ""],
  [/with `levels`\./, "below the formula."],
  [/The `reference`/, "The reference level"],
  [/`covariance: "(\w+)"`/, "`covariance` set to $1"],
  [/`lags: (\d+)`/, "$1 lags"],
  [/, and \/predict for fitted values/, ""],
  [/`std_error`/, "standard error"],
  [/Use fewer random effects.*/, "Use fewer random effects."],
  [/To allow for every variance.*/, "The column “Positive” allows for every likely variance."],
];
const OPTION = /`([a-z_]+)(?:: [^`]*)?`/;
const ENDPOINT = /\s\/[a-z]{3}/;

/** The control that is marked as standing for one of the service's options, or has its name. */
const controlFor = (option) =>
  document.querySelector(`#inputs [data-option=${option}]`) ?? readingControl(option);

const readingControl = (name) => byId("reading").elements.namedItem(name);

const open = (control) => control.closest("details")?.setAttribute("open", "");

/** Leads to the control that a step's error stands beside, or else to the error. */
export function goToError(step) {
  document.querySelector(`[aria-errormessage="${step}-error"]`)?.focus();
  byId(`${step}-error`)?.scrollIntoView({ block: "nearest" });
}

/** The name of an option leads to its control. Advice that no control can follow is left out. */
function inPageWords(message) {
  const reworded = REWORDINGS.reduce((text, change) => text.replace(...change), message);
  const [finding, ...advice] = reworded.split(/(?<=\.) /);
  const canBeFollowed = (sentence) =>
    !ENDPOINT.test(sentence) &&
    sentence.split(OPTION).every((part, place) => place % 2 === 0 || controlFor(part));
  const parts = [finding, ...advice.filter(canBeFollowed)].join(" ").split(OPTION);
  return parts.map((part, place) => {
    const control = place % 2 && controlFor(part);
    if (!control) return part;
    const follow = () => (open(control), control.focus());
    return button(control.labels[0].firstChild.data.trim(), follow, "link");
  });
}

export const warning = ({ message }) => element("li", {}, ...inPageWords(message));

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
    element("p", {}, ...inPageWords(problem.message)),
    element("div", { className: "actions" }, ...actions),
  );
  if (!culprit) return status.append(message);
  (culprit.closest("label, fieldset.doubt") ?? culprit).after(message);
  markInvalid(culprit, id);
  open(culprit);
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
