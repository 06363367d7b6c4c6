// A root's calls by duration, on a logarithmic axis.

const HISTOGRAM = {height: 170, top: 16, bottom: 20, left: 48, right: 22};
const BINS = 48;

// Where the error is larger than the figure, only an upper bound is worth showing.
function latency(ns, root) {
    return root.latencyError > ns ? `<${duration(ns + root.latencyError)}` : duration(ns, root.latencyError);
}

// `start`, `span` and `step` are in powers of ten.
function binned(latencies) {
    const power = ([ns]) => Math.log10(Math.max(ns, 1));
    const least = power(latencies[0]), most = power(latencies.at(-1));
    const span = Math.max(most - least, 1.5) * 1.1, step = span / BINS;
    const start = (least + most - span) / 2, counts = new Array(BINS).fill(0);

    for (const bucket of latencies)
        counts[Math.floor((power(bucket) - start) / step)] += bucket[1];
    return {start, span, step, counts};
}

function roundDurations(start, span) {
    const ticks = [];

    for (let power = Math.max(Math.floor(start), 0); power < start + span; power++)
        ticks.push(...(span < 2 ? [1, 2, 5] : span < 4 ? [1, 3] : [1]).map(digit => digit * 10 ** power));
    return ticks.filter(ns => Math.log10(ns) >= start && Math.log10(ns) <= start + span);
}

function drawLatency(root, isEstimated) {
    const svg = byId("histogram"), {top, bottom, left, right} = HISTOGRAM;
    const height = Math.max(HISTOGRAM.height, byId("bands").clientHeight);
    const {start, span, step, counts} = binned(root.latencies);
    const width = svg.clientWidth - left - right, floor = height - bottom, tallest = Math.max(...counts);
    const xOf = ns => left + Math.max((Math.log10(Math.max(ns, 1)) - start) / span, 0) * width;
    const bar = (calls, bin) => {
        // A single slow call must still show.
        const tall = Math.max(calls / tallest * (floor - top), 2);
        const [from, to] = [bin, bin + 1].map(edge => duration(10 ** (start + edge * step)));

        return calls > 0 && shape(
            "rect", {x: left + bin * width / BINS, y: floor - tall, width: width / BINS * 0.85, height: tall},
            shape("title", {}, `${from} to ${to}: ${estimate(calls, isEstimated)}`));
    };

    svg.replaceChildren();
    filled(svg, {height}, [
        ...[[floor, "0"], [top, estimate(tallest, isEstimated)]].map(([y, text]) => [
            shape("line", {x1: left, x2: left + width, y1: y, y2: y}),
            shape("text", {x: left - 5, y: y + 4, "text-anchor": "end"}, text),
        ]),
        ...roundDurations(start, span).map(ns => [
            shape("line", {x1: xOf(ns), x2: xOf(ns), y1: top, y2: floor + 4}),
            shape("text", {x: xOf(ns), y: height - 3, "text-anchor": "middle"}, duration(ns).replace(/\.0+ /, " ")),
        ]),
        counts.map(bar),
        ...[["p50", -13], ["p99", 13]].map(([name, dx]) => [
            shape("line", {class: "marker", x1: xOf(root[name]), x2: xOf(root[name]), y1: top - 3, y2: floor}),
            shape("text", {class: "marker", x: xOf(root[name]), y: top - 5, dx, "text-anchor": "middle"}, name),
        ]),
    ]);
    byId("latency-caption").textContent =
        `${isEstimated ? "estimated from " : ""}${counted(root.timedCalls, "timed call")}, by duration` +
        (root.latencyError > root.p50 / 10 ? `; each may be off by ${duration(root.latencyError)}` : "");
}
