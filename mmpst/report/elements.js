// Builds elements. Text is only ever appended as text, since shot names are the user's.
const getElement = (id) => document.getElementById(id);

function fillElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

const createElement = (tag, attributes, ...children) => fillElement(document.createElement(tag), attributes, children);
const createSvgElement = (tag, attributes, ...children) => fillElement(
  document.createElementNS('http://www.w3.org/2000/svg', tag), attributes, children);

// Spreading tens of thousands of children into one call overflows the stack.
function setChildren(parent, children) {
  parent.replaceChildren();
  for (const child of children) parent.append(child);
}

function createRow(cells, textColumns) {
  return createElement('tr', {}, ...cells.map(
    (cell, column) => createElement('td', textColumns.includes(column) ? { class: 'text' } : {}, cell)));
}

// The fragment holds the viewer's state, so the sections have buttons instead of anchors.
for (const heading of document.querySelectorAll('h2')) {
  const button = createElement('button', {}, heading.textContent);
  button.addEventListener('click', () => {
    heading.tabIndex = -1;
    heading.focus({ preventScroll: true });
    heading.parentElement.scrollIntoView();
  });
  document.querySelector('nav').append(button);
}
