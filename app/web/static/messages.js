// Progress, warnings and errors. An error stands beside the control that can settle it.

import { button, byId, element, fill, hasChanged } from "./dom.js";
import { percent } from "./numbers.js";

/** The service's words to a program, and the page's. A test finds each pattern in the service. */
const REWORDINGS = [
  [/In `levels`, list one.*/, "Join them or keep them apart."],
  [/, or list every level in `levels`/, ""],
  [/, or give \[\] to keep every number/, ""],
  [/, (make it a random.*), or fit each level with \/fit-many and `by`/, ", or $1"],
  [/, so send it to \/fit-many/, ""],
  [/, and \/predict for fitted values/, ""],
  [/with `reference`\./, "under the formula."],
  [/beside the formula, as `reference.*/, "under the formula."],
  [/The `reference`/, "The reference level"],
  [/`covariance: "(\w+)"`/, "`covariance` set to $1"],
  [/`lags: (\d+)`/, "$1 lags"],
  [/as `cluster`/, "as the `cluster`"],
  [/\w+ allows (for uneven noise only)/, "Robust errors allow $1"],
  [/`std_error`/, "standard error"],
  [/`anderson_rubin`(?: in the fit's `instruments`)?/, "Anderson and Rubin’s interval"],
  [/To allow for every variance.*/, "The column “Positive” allows for every likely variance."],
  [/\b(is|are) null\b/, "$1 not given"],
];
const SERVER_SETTING = / \(LEASTWISE_\w+\)/;
const OPTION = /`([a-z_]+)(?:: [^`]*)?`/;
const ENDPOINT = /\s\/[a-z]{3}/;

/** The control that is marked as standing for one of the service's options, or has its name. */
const controlFor = (option) =>
  document.querySelector(`#inputs [data-option=${option}]`) ?? readingControl(option);

const readingControl = (name) => byId("reading").elements.namedItem(name);

const unfold = (control) => control.closest("details")?.setAttribute("open", "");

/** Leads to the control that a step's error stands beside, or else to the error. */
export function goToError(step) {
  document.querySelector(`[aria-errormessage="${step}-error"]`)?.focus();
  byId(`${step}-error`)?.scrollIntoView({ block: "nearest" });
}

/** The name of an option leads to its control. Advice that no control can follow is left out. */
function inPageWords(message) {
  const reworded = REWORDINGS.reduce((text, change) => text.replace(...change), message);
  const [finding, ...advice] = reworded.replace(SERVER_SETTING, "").split(/(?<=\.) /);
  // Split by OPTION, a text has the options' names in its odd places.
  const canBeFollowed = (sentence) =>
    !ENDPOINT.test(sentence) &&
    sentence.split(OPTION).every((part, place) => place % 2 === 0 || controlFor(part));
  const parts = [finding, ...advice.filter(canBeFollowed)].join(" ").split(OPTION);
  return parts.map((part, place) => {
    const control = place % 2 && controlFor(part);
    if (!control) return part;
    const follow = () => {
      unfold(control);
      control.focus();
    };
    return button(control.labels[0].firstChild.data.trim(), follow, "link");
  });
}

export const warning = ({ message }) => element("li", {}, ...inPageWords(message));

/** The control under "How to read the file", or the sheet's, that a problem points at. */
export function readingAtFault(problem) {
  const controls = problem?.errors.map(({ pointer }) => readingControl(pointer.slice(1)));
  return controls?.find((control) => control?.closest("[hidden]") === null);
}

/**
 * Shows a request's progress or error in the element `${step}-status`. A refusal goes beside
 * `control` instead, with the buttons that `remedies` builds.
 */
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
  unfold(culprit);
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
