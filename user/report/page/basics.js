// Figures as the text report writes them, and elements whose strings are only ever text.
"use strict";

const BRIEF_LIST = 8;

function count(number) {
    return Math.round(number).toLocaleString("en-US");
}

function counted(number, noun) {
    return `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
}

function scaled(value, step, units) {
    let unit = 0;

    for (; value >= 999.5 && unit + 1 < units.length; unit++)
        value /= step;
    return `${value.toFixed(!unit || value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2)} ${units[unit]}`;
}

function duration(ns, errorNs = 0) {
    return mark(errorNs > ns / 10) + scaled(ns, 1000, ["ns", "µs", "ms", "s"]);
}

function bytes(size) {
    return scaled(size, 1024, ["B", "KiB", "MiB", "GiB"]);
}

function percent(part, whole) {
    const share = whole > 0 ? 100 * part / whole : 0;

    return share > 0 && share < 0.5 ? "<1%" : `${share.toFixed(0)}%`;
}

function mark(isEstimate) {
    return isEstimate ? "~" : "";
}

// An estimate shows no more digits than it can stand behind.
function estimate(number, isEstimate) {
    return mark(isEstimate) + count(isEstimate ? Number(number.toPrecision(3)) : number);
}

function byId(id) {
    return document.getElementById(id);
}

function filled(node, attributes, children) {
    for (const [name, value] of Object.entries(attributes))
        node.setAttribute(name, value);
    node.append(...children.flat().filter(Boolean));
    return node;
}

function element(tag, attributes, ...children) {
    return filled(document.createElement(tag), attributes, children);
}

function shape(tag, attributes, ...children) {
    return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function code(text) {
    return element("code", {}, text);
}

function quiet(text) {
    return element("span", {class: "quiet"}, text);
}

// A line of a table: figures, and a name last.
function cells(tag, classes, contents) {
    return element(tag, {class: `cells ${classes}`}, contents.map(content => element("span", {}, content)));
}

// A line that opens. Its inside is built only then.
function opening(contents, buildInside) {
    const details = element("details", {}, cells("summary", "", contents));

    details.addEventListener("toggle", () => details.append(element("div", {}, ...buildInside())), {once: true});
    return details;
}

// For a list of which the page may hold only the start.
function listed(list, build) {
    const missing = list.count - list.shown.length;

    return [...list.shown.map(build), missing > 0 && element("p", {class: "quiet"}, `… ${count(missing)} more`)];
}

// The same, with all but the first few behind a button.
function listedBriefly(list, build) {
    const rows = listed(list, build);

    if (list.count <= BRIEF_LIST + 1)
        return rows;
    const rest = rows.splice(BRIEF_LIST).filter(Boolean);
    const button = element("button", {type: "button", class: "more"}, `More of the ${count(list.count)}`);

    button.addEventListener("click", () => button.replaceWith(...rest));
    return [...rows, button];
}

function themeValue(name) {
    return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
}

// Clears a canvas and returns its context, in which a unit is one CSS pixel.
function blankCanvas(canvas, height) {
    const context = canvas.getContext("2d");

    canvas.style.height = `${height}px`;
    canvas.width = canvas.clientWidth * devicePixelRatio;
    canvas.height = height * devicePixelRatio;
    context.scale(devicePixelRatio, devicePixelRatio);
    return context;
}

// Runs the action of a key, if it has one.
function onKeys(target, actions) {
    target.addEventListener("keydown", event => {
        if (event.target === target && !event.ctrlKey && !event.altKey && !event.metaKey && event.key in actions) {
            event.preventDefault();
            actions[event.key]();
        }
    });
}
