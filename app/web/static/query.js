// An answer is only ever had by presenting its request, so that none can outlive its question.

import { post, Problem } from "./api.js";
import { update } from "./state.js";

const KEPT_ANSWERS = 12;
const GRACE_MS = 2000; // to hang up costs the service a worker, so a quick request may finish

export const isSame = (one, other) =>
  one?.file === other?.file && JSON.stringify(one) === JSON.stringify(other);

/** One step's requests, of which only the latest counts. */
export class Query {
  #current = {};
  #controller = null;
  #answered = [];

  /**
   * Gives {request, isPending, uploaded, answer, problem, retry, earlier}, or {} without a request.
   * `earlier` is the last answer about the same file.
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
    const report = (share) => ((outcome.uploaded = share), update());
    try {
      await new Promise((resolve) => setTimeout(resolve, outcome.request.delay));
      if (outcome !== this.#current) return;
      outcome.answer = await post(outcome.request, signal, report);
      this.#answered = [outcome, ...this.#answered].slice(0, KEPT_ANSWERS);
    } catch (error) {
      if (signal.aborted) return;
      if (!(error instanceof Problem)) throw error;
      outcome.problem = error;
      outcome.retry = () => ((this.#current = {}), update());
    }
    outcome.isPending = false;
    update();
  }
}
