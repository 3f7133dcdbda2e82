// Sends requests and remembers their answers. An answer is looked up by its request, so the screen
// can never show one for a question that has since changed.

import { post, Problem } from "./api.js";
import { update } from "./state.js";

const KEPT_ANSWERS = 12;
// The service restarts a worker whose request is aborted, so an outdated one gets time to finish.
const GRACE_MS = 2000;

export const isSame = (one, other) =>
  one?.file === other?.file && JSON.stringify(one) === JSON.stringify(other);

/** One step's requests, of which only the latest counts. */
export class Query {
  #current = {};
  #controller = null;
  #answered = [];

  /**
   * Gives the outcome so far: {request, isPending, uploaded, answer, problem, retry, earlier},
   * or {} for no request. `uploaded` is a share. `earlier` is the last answer about the same file.
   */
  ask(request) {
    if (isSame(request || undefined, this.#current.request)) return this.#current;
    const outdated = this.#controller;
    setTimeout(() => outdated?.abort(), GRACE_MS);
    if (!request) return (this.#current = {});
    this.#answered = this.#answered.filter((old) => old.request.file === request.file);
    const known = this.#answered.find((old) => isSame(old.request, request));
    if (known) return (this.#current = known);
    const earlier = this.#current.answer ?? this.#current.earlier;
    const isRelated = this.#current.request?.file === request.file;
    this.#current = { request, isPending: true, earlier: isRelated ? earlier : undefined };
    this.#send(this.#current);
    return this.#current;
  }

  async #send(outcome) {
    const { signal } = (this.#controller = new AbortController());
    const report = (share) => {
      outcome.uploaded = share;
      update();
    };
    try {
      await new Promise((resolve) => setTimeout(resolve, outcome.request.delayMs));
      if (outcome !== this.#current) return;
      outcome.answer = await post(outcome.request, signal, report);
      this.#answered = [outcome, ...this.#answered].slice(0, KEPT_ANSWERS);
    } catch (error) {
      if (signal.aborted) return;
      if (!(error instanceof Problem)) throw error;
      outcome.problem = error;
      outcome.retry = () => {
        this.#current = {};
        update();
      };
    }
    outcome.isPending = false;
    update();
  }
}
