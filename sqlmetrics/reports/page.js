const charts = [...document.querySelectorAll(".chart")].map((container) =>
  vegaEmbed(container, JSON.parse(container.nextElementSibling.textContent), {
    mode: "vega-lite",
    renderer: "svg",
    actions: false,
  }),
);
Promise.all(charts).then(() => {
  document.querySelectorAll(".role-axis-label").forEach(hideOverlappingLabel);
  document.body.dataset.renderedCharts = charts.length;
});

// Vega keeps at least two labels of an axis, even if they overlap on a narrow screen.
function hideOverlappingLabel(axis) {
  const labels = axis.querySelectorAll('text:not([opacity="0"])');
  if (labels.length !== 2) return;
  const [a, b] = [...labels].map((label) => label.getBoundingClientRect());
  if (a.right > b.left && a.top === b.top) labels[1].setAttribute("opacity", 0);
}

// Sort a table by the column of `header`, toggling the direction. Missing values always sort last.
function sortByColumn(header) {
  const body = header.closest("table").tBodies[0];
  const sign = header.ariaSort === "ascending" ? -1 : 1;
  for (const other of header.parentElement.children) other.ariaSort = null;
  header.ariaSort = sign > 0 ? "ascending" : "descending";
  const getSortKey = (row) => {
    const cell = row.cells[header.cellIndex];
    return "value" in cell.dataset ? parseFloat(cell.dataset.value) : cell.textContent;
  };
  const compareKeys = (a, b) =>
    Number.isNaN(a) - Number.isNaN(b) ||
    sign * (typeof a === "number" ? a - b : a.localeCompare(b, "en", { numeric: true }));
  body.append(...[...body.rows].sort((a, b) => compareKeys(getSortKey(a), getSortKey(b))));
}

for (const header of document.querySelectorAll("th")) {
  header.addEventListener("click", () => sortByColumn(header));
}
