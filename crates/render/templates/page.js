// Sorts and filters the rows that the page already has. It makes no element, and writes no markup.

const filter = /** @type {HTMLInputElement} */ (document.getElementById("filter"));
const collator = new Intl.Collator("en", { numeric: true });

/**
 * @param {HTMLElement} section
 * @returns {(words: string[]) => void} Shows the rows that hold every word.
 */
function manage(section) {
  const body = /** @type {HTMLTableSectionElement} */ (section.querySelector("tbody"));
  const status = /** @type {HTMLElement} */ (section.querySelector("[role=status]"));
  const more = /** @type {HTMLButtonElement} */ (section.querySelector(".more"));
  const headers = [...section.querySelectorAll("th")];
  const step = Number(section.dataset.rows);
  const rows = [...body.rows].map((row) => {
    const cells = [...row.cells];
    const text = [row.dataset.tags, ...cells.map((cell) => cell.textContent)].join(" ");
    return { row, cells, text: text.toLowerCase() };
  });
  let matches = rows;
  let limit = step;

  /** @returns {void} */
  function show() {
    const shown = matches.slice(0, limit).map(({ row }) => row);
    shown.forEach((row) => (row.hidden = false));
    body.replaceChildren(...shown);
    status.textContent = shown.length < rows.length ? `${shown.length} of ${rows.length}` : `${rows.length}`;
    more.hidden = matches.length <= limit;
  }

  headers.forEach((header, column) => {
    header.querySelector("button")?.addEventListener("click", () => {
      const sign = header.ariaSort === "ascending" ? -1 : 1;
      headers.forEach((other) => other.removeAttribute("aria-sort"));
      header.ariaSort = sign > 0 ? "ascending" : "descending";
      for (const list of new Set([rows, matches])) {
        list.sort(({ cells: { [column]: a } }, { cells: { [column]: b } }) => {
          const byRank = Number(a.dataset.rank) - Number(b.dataset.rank);
          return sign * (Number.isNaN(byRank) ? collator.compare(a.textContent, b.textContent) : byRank);
        });
      }
      show();
    });
  });
  more.addEventListener("click", () => {
    limit += step * 5;
    show();
  });
  return (words) => {
    matches = rows.filter(({ text }) => words.every((word) => text.includes(word)));
    limit = step;
    show();
  };
}

const listings = [.../** @type {NodeListOf<HTMLElement>} */ (document.querySelectorAll(".listing"))].map(manage);

/** @returns {void} */
function narrow() {
  const words = filter.value.toLowerCase().split(/\s+/);
  listings.forEach((listing) => listing(words));
  for (const chain of document.querySelectorAll("details")) {
    const title = chain.firstElementChild?.textContent.toLowerCase() ?? "";
    chain.hidden = !words.every((word) => title.includes(word));
  }
}

filter.addEventListener("input", narrow);
document.querySelector(".map")?.addEventListener("click", ({ target }) => {
  if (target instanceof HTMLSpanElement) {
    filter.value = filter.value === target.textContent ? "" : target.textContent;
    narrow();
  }
});
document.addEventListener("keydown", (event) => {
  if (event.key === "/" && event.target !== filter) {
    event.preventDefault();
    filter.focus();
  }
});
narrow();
