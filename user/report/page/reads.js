// A band for each object that is read most: time runs to the right, and addresses upwards.

const MOST_BANDS = 6;
const BANDS_HEIGHT = 150, LOWEST_BAND = 38;
const WIDEST_GAP = 1 << 20;

// Objects of the same name share a band, since a sample holds only the name.
function readBands(data) {
    const bands = new Map();

    for (const [index, kind, size, reads] of data.objects) {
        const name = stringAt(data, index);
        const band = bands.get(name) || {name, kind: stringAt(data, kind), size: 0, reads: 0, samples: []};

        band.size = Math.max(band.size, size);
        band.reads += reads;
        bands.set(name, band);
    }
    for (const [index, time, address] of data.readSamples) {
        const band = bands.get(stringAt(data, index));

        if (band)
            band.samples.push({time, address});
    }
    return [...bands.values()].filter(band => band.reads).sort((a, b) => b.reads - a.reads);
}

// Gives each sample a height from 0 to 1. A gap between distant regions would squash them, so it is closed.
function spreadOut(band) {
    const sorted = band.samples.sort((a, b) => a.address - b.address), widest = Math.max(band.size, WIDEST_GAP);
    let extent = 0;

    sorted.forEach((sample, i) => {
        const gap = i ? sample.address - sorted[i - 1].address : 0;

        extent += gap > widest ? 4096 : gap;
        sample.height = extent;
    });
    for (const sample of sorted)
        sample.height = extent ? sample.height / extent : 0.5;
}

class Reads {
    constructor(data) {
        const {trace} = data, all = readBands(data);

        this.bands = all.slice(0, MOST_BANDS);
        this.end = data.readSamples.reduce((latest, [, time]) => Math.max(latest, time), trace.duration);
        byId("reads").hidden = !all.length;
        byId("reads-caption").textContent = "address over time; " +
            (data.readSamples.length < trace.reads ? `${count(data.readSamples.length)} of ` : "") +
            counted(trace.reads, trace.readSource === "exact" ? "read" : `${trace.readSource} sample`);
        filled(byId("bands"), {}, [
            listed({count: all.length, shown: this.bands}, band => this.buildBand(band, trace)),
        ]);
        byId("bands").insertBefore(
            element("div", {class: "band quiet"}, element("span", {}),
                    element("div", {class: "axis"}, ["0", duration(this.end / 2), duration(this.end)].map(quiet))),
            byId("bands").children[this.bands.length] || null);
    }

    buildBand(band, trace) {
        const share = mark(trace.readSource !== "exact") + percent(band.reads, trace.reads);

        spreadOut(band);
        band.canvas = element("canvas", {role: "img", "aria-label": `Reads of ${band.name} over time`});
        band.canvas.addEventListener("mousemove", event => this.point(band, event));
        return element(
            "div", {class: "band"},
            element("div", {title: band.name}, element("p", {}, code(band.name)),
                    element("p", {class: "quiet"}, `${share.replace("~<", "<")} · ${band.kind}`,
                            band.size && `, ${bytes(band.size)}`)),
            band.canvas);
    }

    // Names the nearest read.
    point(band, {offsetX, offsetY}) {
        const distance = sample => Math.hypot(sample.x - offsetX, sample.y - offsetY);
        const nearest = band.samples.reduce((a, b) => distance(b) < distance(a) ? b : a, band.samples[0]);

        band.canvas.title = nearest ? `0x${nearest.address.toString(16)} at ${duration(nearest.time)}` : "";
    }

    draw() {
        const reads = this.bands.reduce((sum, band) => sum + band.reads, 0);
        const spare = Math.max(BANDS_HEIGHT - LOWEST_BAND * this.bands.length, LOWEST_BAND);

        this.bands.forEach((band, index) => {
            const height = LOWEST_BAND + Math.round(spare * band.reads / reads);
            const pen = blankCanvas(band.canvas, height), width = band.canvas.clientWidth;
            const dot = band.samples.length > 2000 ? 1 : band.samples.length > 50 ? 2 : 3;

            pen.fillStyle = `hsla(${216 + index * 137}, 72%, ${themeValue("dot-lightness")}, 0.8)`;
            for (const sample of band.samples) {
                sample.x = Math.round(2 + sample.time / this.end * (width - 6));
                sample.y = Math.round(2 + (1 - sample.height) * (height - 6));
                pen.fillRect(sample.x, sample.y, dot, dot);
            }
        });
    }
}
