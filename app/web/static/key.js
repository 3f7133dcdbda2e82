// The API key, which lives in this module's memory and nowhere else.

import { byId } from "./dom.js";

let key = null;

export const hasKey = () => key !== null;

/** A header holds bytes, so the key goes as its UTF-8. */
export const authorization = () =>
  `Bearer ${String.fromCharCode(...new TextEncoder().encode(key))}`;

/** Resolves to whether the user gave one. */
export function askForKey() {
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
