// A collapsible section of the form. It stays open when the form is rendered again.

import { createElement } from "./dom.js";
import { draft, saveDraft } from "./state.js";

export function createSection(name, summary, ...children) {
  const details = createElement("details", { open: name in draft.openSections }, createElement("summary", { id: `section-${name}` }, summary), children);
  details.ontoggle = () => {
    if (details.open) draft.openSections[name] = true;
    else delete draft.openSections[name];
    saveDraft();
  };
  return details;
}
