// Sorts tables, and downloads them as CSV.
function formatCsvCell(text) {
  // A spreadsheet would evaluate such text as a formula.
  if (/^\s*[=+\-@]/.test(text) && Number.isNaN(Number(text))) text = `'${text}`;
  return /[",;\r\n\t]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

function downloadCsv(name, rows) {
  const text = rows.map((cells) => `${cells.map((cell) => formatCsvCell(String(cell))).join(',')}\n`).join('');
  // Excel reads UTF-8 only after a byte order mark.
  const blob = new Blob([/\P{ASCII}/u.test(text) ? '\ufeff' : '', text], { type: 'text/csv' });
  createElement('a', { href: URL.createObjectURL(blob), download: `${name}.csv` }).click();
}

// Numbers start with the largest, and text with A. Empty cells stay last.
function sortTable(heading) {
  const table = heading.closest('table'), isText = heading.classList.contains('text');
  const isAscending = heading.ariaSort ? heading.ariaSort === 'descending' : isText;
  for (const other of heading.parentElement.cells) other.ariaSort = null;
  heading.ariaSort = isAscending ? 'ascending' : 'descending';
  const parseNumber = (text) => parseFloat(text.replace('inf', 'Infinity'));
  const compare = isText ? new Intl.Collator('en', { numeric: true }).compare : (a, b) => parseNumber(a) - parseNumber(b);
  const rows = [...table.tBodies[0].rows].sort((...pair) => {
    const [a, b] = pair.map((row) => row.cells[heading.cellIndex].textContent);
    return a && b ? (isAscending ? 1 : -1) * compare(a, b) : !a - !b;
  });
  setChildren(table.tBodies[0], rows);
}

for (const heading of document.querySelectorAll('.sortable th')) {
  heading.addEventListener('click', () => sortTable(heading));
}
for (const button of document.querySelectorAll('[data-download]')) {
  const table = getElement(button.dataset.download);
  button.addEventListener('click', () => downloadCsv(
    table.id, [...table.rows].map((row) => [...row.cells].map((cell) => cell.textContent))));
}
for (const id of ['shots', 'events']) {
  getElement(id).tBodies[0].addEventListener('click', ({ target }) => {
    if (!target.closest('a')) target.closest('tr')?.querySelector('a').click();
  });
}
