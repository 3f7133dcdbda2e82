// One step's requests: only the latest counts, it shows its progress, and its error stands beside
// the control that caused it.

import { post, Problem } from "./api.js";
import { byId, element } from "./dom.js";
import { percent } from "./numbers.js";

const PATIENCE_MS = 200;

export class Errand {
  #name;
  #status;
  #controller = new AbortController();

  constructor(name) {
    this.#name = name;
    this.#status = byId(`${name}-status`);
  }

  /** Resolves to the answer, or to null. `blame` finds the control at fault for a problem. */
  async run(request, blame = () => null) {
    this.cancel();
    const { signal } = this.#controller;
    const [bar, words] = [element("progress"), element("span", {}, "Working…")];
    const progress = element("label", { className: "progress" }, words, bar);
    const timer = setTimeout(() => this.#status.append(progress), PATIENCE_MS);
    const report = (share) => {
      words.textContent = share < 1 ? `Uploading, ${percent(share)}` : "Working…";
      if (share < 1) bar.value = share;
      else bar.removeAttribute("value");
    };
    try {
      const answer = await post(request, signal, report);
      return signal.aborted ? null : answer;
    } catch (error) {
      if (signal.aborted) return null;
      if (!(error instanceof Problem)) throw error;
      this.#complain(error.message, blame(error));
      return null;
    } finally {
      clearTimeout(timer);
      progress.remove();
    }
  }

  cancel() {
    this.#controller.abort();
    this.#controller = new AbortController();
    byId(this.#errorId)?.remove();
    const control = document.querySelector(`[aria-errormessage="${this.#errorId}"]`);
    control?.removeAttribute("aria-errormessage");
    control?.removeAttribute("aria-invalid");
  }

  get #errorId() {
    return `${this.#name}-error`;
  }

  #complain(detail, control) {
    const message = element("span", { id: this.#errorId, className: "error" }, detail);
    message.setAttribute("role", "alert");
    if (!control) return this.#status.append(message);
    control.after(message);
    control.setAttribute("aria-invalid", "true");
    control.setAttribute("aria-errormessage", this.#errorId);
    control.closest("details")?.setAttribute("open", "");
    control.focus();
  }
}

/** The control of a form that a problem points at, or names as an option. */
export function controlNamed(form, problem) {
  const isNamed = ({ name }) =>
    problem.errors.some(({ pointer }) => pointer === `/${name}`) ||
    problem.message.includes(`\`${name}\``);
  return [...form.elements].find((control) => control.name && isNamed(control));
}
