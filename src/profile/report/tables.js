// The tables of operators and of latencies.

// A column is a heading, a function from a row to its value, and for numbers a function to show that.
function sortableTable(section, columns, rows, sortedBy) {
  section.hidden = rows.length === 0;
  const table = section.querySelector("table");
  const head = add(add(table, "thead"), "tr");
  const body = add(table, "tbody");

  function fill() {
    body.replaceChildren();
    for (const row of rows) {
      const line = add(body, "tr");
      for (const [, valueOf, show] of columns) {
        const value = valueOf(row);
        const format = show ?? String;
        const text = value === null ? "N/A" : format(value);
        add(line, "td", show ? { class: "number" } : { title: text }, text);
      }
    }
  }

  for (const [heading, valueOf, show] of columns) {
    const cell = add(head, "th", { tabindex: 0, class: show ? "number" : "" }, heading);
    if (heading === sortedBy) cell.ariaSort = "descending";
    cell.onclick = () => {
      // A first click sorts numbers downwards and text upwards, and each further one turns that round.
      const descends = cell.ariaSort ? cell.ariaSort === "ascending" : Boolean(show);
      for (const other of head.children) other.removeAttribute("aria-sort");
      cell.ariaSort = descends ? "descending" : "ascending";
      const order = show
        ? (a, b) => (a ?? -1) - (b ?? -1)
        : (a, b) => (a ?? "").localeCompare(b ?? "", undefined, { numeric: true });
      rows.sort((a, b) => (descends ? -1 : 1) * order(valueOf(a), valueOf(b)));
      fill();
    };
    cell.onkeydown = (event) => {
      if (event.key === "Enter") cell.click();
    };
  }
  fill();
}

const kernelTime = summary.operators.reduce((sum, row) => sum + row.total_us, 0);
const perNanosecond = (amount, row) => (amount === null ? null : amount / row.total_us / 1e3);

sortableTable(find("#operators"), [
  ["Model", (row) => row.model],
  ["Nodes", (row) => row.name],
  ["Type", (row) => row.type],
  ["Kernel", (row) => row.kernel],
  ["Calls", (row) => row.calls, String],
  ["Total", (row) => row.total_us, time],
  ["Share", (row) => row.total_us / kernelTime, (share) => `${(100 * share).toFixed(1)}%`],
  ["Mean", (row) => row.mean_us, time],
  ["GFLOP/s", (row) => perNanosecond(row.flops, row), threeDigits],
  ["GB/s", (row) => perNanosecond(row.bytes, row), threeDigits],
  ["Of peak", (row) => row.of_peak, percent],
  ["Warm-up", (row) => row.warm_up_us, time],
  ["First output", (row) => row.output],
], [...summary.operators], "Total");

sortableTable(find("#latencies"), [
  ["Of", (row) => row.name],
  ["Count", (row) => row.count, String],
  ["p50", (row) => row.p50_us, time],
  ["p90", (row) => row.p90_us, time],
  ["p99", (row) => row.p99_us, time],
  ["Max", (row) => row.max_us, time],
], [...summary.latencies]);
