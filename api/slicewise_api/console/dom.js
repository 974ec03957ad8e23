// DOM helpers. Text only ever becomes a text node, so user data cannot inject markup.

export const getElement = (id) => document.getElementById(id);

// A child may be a nested list. One that is false, null or undefined is omitted.
export const listNodes = (children) => children.flat(Infinity).filter((child) => child || child === 0);

export function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...listNodes(children));
  return element;
}

// Replaces the children, and gives the focus back to the control with the same id.
export function replaceContent(element, ...children) {
  const { id, selectionStart, selectionEnd } = document.activeElement ?? {};
  element.replaceChildren(...listNodes(children));
  const control = id && getElement(id);
  if (!control || control === document.activeElement) return;
  control.focus({ preventScroll: true });
  if (control.closest(".choices")) control.scrollIntoView({ block: "nearest" });
  if (Number.isInteger(selectionStart)) control.setSelectionRange(selectionStart, selectionEnd);
}

export const createText = (text, className = "") => createElement("p", { className }, text);
export const createError = (text) => createElement("p", { className: "error", role: "alert" }, text);
export const createLink = (text, href) => createElement("a", { href }, text);
export const createHeading = (text) => createElement("h1", { tabIndex: -1 }, text);
export const createButtonRow = (...buttons) => createElement("div", { className: "buttons" }, buttons);

// An error from `action` is shown after the button.
export function createButton(text, action, properties = {}) {
  const button = createElement("button", { type: "button", ...properties }, text);
  button.onclick = () => Promise.try(action).catch((error) => button.after(createError(error.message)));
  return button;
}

export function createLabel(text, control, properties = {}) {
  control.ariaLabel = text;
  return createElement("label", properties, text, control);
}

// Each option is a string or a [value, label] pair.
export function createSelect(id, options, selectedValue, onSelect) {
  const pairs = options.map((option) => (Array.isArray(option) ? option : [option, option]));
  const nodes = pairs.map(([value, label]) => new Option(label, value, false, value === selectedValue));
  return createElement("select", { id, onchange: (event) => onSelect(event.target.value) }, nodes);
}

export function createCheckboxes(id, legend, pairs, selectedValues, onSelect) {
  const selection = new Set(selectedValues);
  const checkboxes = pairs.map(([value, label], index) => {
    const onchange = ({ target }) => onSelect(pairs.map(([other]) => other).filter((other) => (other === value ? target.checked : selection.has(other))));
    return createElement("label", {}, createElement("input", { type: "checkbox", id: `${id}-${index}`, checked: selection.has(value), onchange }), label);
  });
  return createElement("fieldset", { id, tabIndex: -1, className: "wide" }, createElement("legend", {}, legend), createElement("div", { className: "choices" }, checkboxes));
}

export function createTable(header, rows, caption) {
  const createRow = (tag, cells) => createElement("tr", {}, cells.map((cell) => createElement(tag, {}, cell)));
  const table = createElement("table", {}, caption && createElement("caption", {}, caption), createRow("th", header), rows.map((row) => createRow("td", row)));
  return createElement("div", { className: "scroll", tabIndex: 0 }, table);
}

export function createFacts(entries, id = "") {
  const items = entries.map(([name, value]) => createElement("div", {}, createElement("dt", {}, name), createElement("dd", {}, value)));
  return createElement("dl", { id }, items);
}
