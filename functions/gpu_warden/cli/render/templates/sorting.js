for (const heading of document.querySelectorAll("th")) {
  heading.addEventListener("click", () => sortBy(heading));
}

function sortBy(heading) {
  const isNumber = heading.classList.contains("n");
  const first = isNumber ? "descending" : "ascending";
  const second = isNumber ? "ascending" : "descending";
  const order = heading.ariaSort === first ? second : first;
  for (const other of heading.parentElement.cells) other.ariaSort = null;
  heading.ariaSort = order;

  const body = heading.closest("table").tBodies[0];
  const rows = [...body.rows].map((row) => ({ row, text: row.cells[heading.cellIndex].textContent }));
  const sign = order === "ascending" ? 1 : -1;
  rows.sort((a, b) => (isNumber ? byAmount(a.text, b.text, sign) : sign * a.text.localeCompare(b.text)));
  for (const { row } of rows) body.append(row);
}

// What is unknown comes last in both directions.
function byAmount(first, second, sign) {
  const a = amount(first);
  const b = amount(second);
  return isNaN(a) || isNaN(b) ? isNaN(a) - isNaN(b) : sign * (a - b);
}

function amount(text) {
  const minutes = { d: 1440, h: 60, m: 1 };
  const parts = [...text.matchAll(/(\d+)([dhm])\b/g)];
  if (parts.length) return parts.reduce((sum, [, count, unit]) => sum + count * minutes[unit], 0);
  return parseFloat(text.replace(/[$,]/g, ""));
}
