// A table of class "sortable" sorts by any column. An input with data-filters="ID" searches the row headings of that table.
function sortTable(table, columnIndex, isAscending) {
  const sign = isAscending ? 1 : -1;
  const compareCells = (firstCell, secondCell) => {
    const [firstValue, secondValue] = [firstCell.dataset.value, secondCell.dataset.value];
    if (firstValue === undefined) return sign * compareNames(firstCell.textContent, secondCell.textContent);
    // Cells with an empty value sort last in both directions.
    return firstValue && secondValue ? sign * (firstValue - secondValue) : !firstValue - !secondValue;
  };
  const headings = [...table.tHead.rows[0].cells];
  for (const heading of headings) heading.removeAttribute("aria-sort");
  headings[columnIndex].setAttribute("aria-sort", isAscending ? "ascending" : "descending");
  for (const body of table.tBodies) {
    replaceContent(body, {}, [...body.rows].sort((a, b) => compareCells(a.cells[columnIndex], b.cells[columnIndex])));
  }
}

for (const heading of queryAll("table.sortable thead th")) {
  replaceContent(heading, {}, createHtml("button", {}, [...heading.childNodes]));
  heading.onclick = () => {
    const previousOrder = heading.getAttribute("aria-sort");
    const isAscending = previousOrder ? previousOrder === "descending" : heading.classList.contains("text");
    sortTable(heading.closest("table"), heading.cellIndex, isAscending);
  };
}

for (const input of queryAll("input[data-filters]")) {
  input.oninput = () => {
    const query = input.value.trim().toLowerCase();
    for (const row of queryAll("tbody tr", getById(input.dataset.filters))) {
      row.hidden = !(row.querySelector("th")?.textContent ?? "").toLowerCase().includes(query);
    }
  };
}
