// Each kernel's FLOPs per byte and per second, under the limits that the machine's peaks set.
function drawRoofline(dots, { gflops, gigabytes_per_second: bandwidth }) {
  const left = 52;
  const right = 530;
  const top = 14;
  const bottom = 270;
  const svg = add(find("#roofline"), "svg", { viewBox: "0 0 550 310" });

  // Logarithmic, over whole powers of ten.
  function axis(values, from, to, drawTick) {
    const low = Math.floor(Math.log10(Math.min(...values)));
    const high = Math.floor(Math.log10(Math.max(...values))) + 1;
    const place = (value) => from + ((Math.log10(value) - low) / (high - low)) * (to - from);
    for (let power = low; power <= high; power++) drawTick(place(10 ** power), Number(`1e${power}`));
    return { place, least: 10 ** low, most: 10 ** high };
  }

  // The FLOPs per byte at which memory stops being the limit.
  const ridge = gflops / bandwidth;
  const x = axis([ridge, ...dots.map((dot) => dot.intensity)], left, right, (at, label) => {
    add(svg, "line", { class: "grid", x1: at, x2: at, y1: top, y2: bottom });
    add(svg, "text", { class: "quiet", x: at, y: bottom + 15, "text-anchor": "middle" }, label);
  });
  const y = axis([gflops, x.least * bandwidth, ...dots.map((dot) => dot.rate)], bottom, top, (at, label) => {
    add(svg, "line", { class: "grid", x1: left, x2: right, y1: at, y2: at });
    add(svg, "text", { class: "quiet", x: left - 6, y: at + 4, "text-anchor": "end" }, label);
  });
  add(svg, "text", { x: (left + right) / 2, y: 304, "text-anchor": "middle" }, "FLOPs per byte");
  add(svg, "text", { transform: "translate(12 142) rotate(-90)", "text-anchor": "middle" }, "GFLOP/s");
  add(svg, "path", {
    class: "roof",
    d: `M${left} ${y.place(x.least * bandwidth)} L${x.place(ridge)} ${y.place(gflops)} H${right}`,
  });
  for (const { row, intensity, rate } of dots) {
    const r = Math.max(2, 26 * Math.sqrt(row.total_us / kernelTime) * Math.min(1, dots.length / 6));
    const dot = add(svg, "circle", { class: "dot", cx: x.place(intensity), cy: y.place(rate), r });
    add(dot, "title", {}, `${row.name} (${row.type}): ${threeDigits(rate)} GFLOP/s, ${time(row.total_us)}`);
  }
}

// There is one roof, so a profile with a GPU shows only its kernels.
const dots = summary.operators
  .filter((row) => row.on_gpu || !summary.gpu_peak)
  .filter((row) => row.flops > 0 && row.bytes > 0 && row.total_us > kernelTime / 2000)
  .map((row) => ({ row, intensity: row.flops / row.bytes, rate: perNanosecond(row.flops, row) }));
find("#roofline").hidden = dots.length === 0;
if (dots.length > 0) drawRoofline(dots, summary.gpu_peak ?? summary.peak);
