// Adds sorting and a filter to long tables. The page is complete without it.
const LONG = 12;
const names = new Intl.Collator(undefined, { numeric: true });

function value(text) {
  const plain = text.replace(/[,%<]/g, "").replaceAll("\u2212", "-").replace("\u221e", "Infinity");
  return plain.trim() ? Number(plain) : NaN;
}

function sortBy(heading, body) {
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of heading.parentNode.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const keyed = [...body.rows].map((row) => {
    const text = row.cells[heading.cellIndex].textContent;
    return { row, text, number: value(text) };
  });
  // Cells with no number come last in both directions.
  keyed.sort((a, b) => isNaN(a.number) - isNaN(b.number)
    || sign * (isNaN(a.number) ? names.compare(a.text, b.text) : a.number - b.number));
  body.replaceChildren();
  for (const { row } of keyed) body.append(row);
}

for (const table of document.querySelectorAll("table")) {
  const body = table.tBodies[0];
  if (body.rows.length <= LONG) continue;
  const headings = table.tHead.rows[0].cells;
  for (const heading of headings) {
    const button = document.createElement("button");
    button.append(...heading.childNodes);
    button.onclick = () => sortBy(heading, body);
    heading.append(button);
  }
  const filter = document.createElement("input");
  filter.type = "search";
  filter.placeholder = filter.ariaLabel = `Filter by ${headings[0].textContent.toLowerCase()}`;
  filter.oninput = () => {
    const wanted = filter.value.toLowerCase();
    for (const row of [...body.rows]) row.hidden = !row.cells[0].textContent.toLowerCase().includes(wanted);
  };
  const tools = document.createElement("div");
  tools.className = "tools";
  tools.append(filter, `${body.rows.length.toLocaleString("en")} rows. Click a heading to sort.`);
  table.parentNode.before(tools);
}
