// Requests to the service. A request is {path, fields, file?, accept?, wantsText?, delayMs?}.

import { byId } from "./dom.js";

const JSON_TYPE = "application/json";

let key = null; // the API key lives in this module's memory and nowhere else

export const hasKey = () => key !== null;

export class Problem extends Error {
  constructor({ detail, ...members }) {
    super(detail);
    Object.assign(this, { errors: [] }, members);
  }

  /** The column in doubt, if it is this option that would settle the doubt. */
  columnFor(option) {
    return this.errors.find(({ pointer }) => pointer === `/${option}`)?.column;
  }

  /** Whether the request itself is at fault, so that sending it again would not help. */
  get isRefusal() {
    return [400, 413, 415, 422].includes(this.status);
  }
}

/** A form holds text, so a list or an object goes as JSON. */
export const formValue = (value) => (typeof value === "string" ? value : JSON.stringify(value));

/** Resolves to the parsed answer, or if the request accepts another type, to a Blob or text. */
export async function post(request, signal, onProgress) {
  let reply = await exchange(request, signal, onProgress);
  while (reply.status === 401 && (await askForKey())) {
    reply = await exchange(request, signal, onProgress);
  }
  if (reply.status !== 200) throw await problemOf(reply);
  if (request.accept && !request.wantsText) return reply.response;
  const text = await reply.response.text();
  return request.accept ? text : JSON.parse(text);
}

// XMLHttpRequest, because fetch does not report the progress of an upload.
function exchange({ path, fields, file, accept = JSON_TYPE }, signal, onProgress) {
  return new Promise((resolve, reject) => {
    signal.throwIfAborted();
    const request = new XMLHttpRequest();
    request.open("POST", path);
    request.responseType = "blob";
    request.setRequestHeader("Accept", accept);
    if (hasKey()) request.setRequestHeader("Authorization", authorization());
    if (!file) request.setRequestHeader("Content-Type", JSON_TYPE);
    request.upload.onprogress = ({ loaded, total }) => onProgress(loaded / total);
    request.onload = () => resolve(request);
    request.onabort = () => reject(signal.reason);
    request.onerror = () => {
      const other = file ? ", or the file may have changed since you chose it" : "";
      const detail = `The request did not get through. The service may be down${other}.`;
      reject(new Problem({ detail }));
    };
    signal.addEventListener("abort", () => request.abort());
    request.send(file ? form(fields, file) : JSON.stringify(fields));
  });
}

function form(fields, file) {
  const body = new FormData();
  for (const [name, value] of Object.entries(fields)) body.append(name, formValue(value));
  body.append("file", file);
  return body;
}

async function problemOf({ status, response }) {
  if (status === 401) return new Problem({ detail: "This service needs an API key." });
  if (response.type === "application/problem+json") {
    return new Problem(JSON.parse(await response.text()));
  }
  return new Problem({ detail: `The request failed with status ${status}.` }); // as from a proxy
}

/** A header holds bytes, so the key goes as its UTF-8. */
const authorization = () => `Bearer ${String.fromCharCode(...new TextEncoder().encode(key))}`;

/** Resolves to whether the user gave one. */
function askForKey() {
  const dialog = byId("key-dialog");
  if (!dialog.open) {
    byId("key-refused").hidden = !hasKey();
    byId("key").value = dialog.returnValue = "";
    dialog.showModal();
  }
  return new Promise((resolve) => {
    const settle = () => {
      const isGiven = dialog.returnValue === "use";
      key = isGiven ? byId("key").value.trim() : null;
      resolve(isGiven);
    };
    dialog.addEventListener("close", settle, { once: true });
  });
}
