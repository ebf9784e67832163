// DOM and formatting helpers. Elements are built from nodes, never from markup, so that class names and paths stay text.
const getById = (id) => document.getElementById(id);
const queryAll = (selector, root = document) => [...root.querySelectorAll(selector)];

function updateElement(element, attributes, ...children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  for (const child of children.flat()) element.append(child);
  return element;
}

const createHtml = (tag, attributes = {}, ...children) =>
  updateElement(document.createElement(tag), attributes, ...children);
const createSvg = (tag, attributes = {}, ...children) =>
  updateElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, ...children);

function replaceContent(element, attributes, ...children) {
  element.replaceChildren();
  return updateElement(element, attributes, ...children);
}

// Convert the position of a pointer `event` to the coordinate system of the SVG `element`.
const getEventPoint = (element, event) =>
  new DOMPoint(event.clientX, event.clientY).matrixTransform(element.getScreenCTM().inverse());
const clamp = (value, minimum, maximum) => Math.min(Math.max(value, minimum), maximum);

const compareNames = new Intl.Collator("en", { numeric: true }).compare;
const formatInteger = new Intl.NumberFormat("en").format;
const formatGeneral = (value) => String(Number(value.toPrecision(6)));
const formatCount = (count, noun, pluralSuffix = "s") => `${formatInteger(count)} ${noun}${count === 1 ? "" : pluralSuffix}`;
const truncateText = (text, maxLength) =>
  [...text].length > maxLength ? [...text].slice(0, maxLength - 1).join("") + "…" : text;
