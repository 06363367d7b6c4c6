// What is wrong with the locks, who waits for them, and the order in which they are taken.

// What a thread does to the lock that a finding is about, if it does not take it.
const VERBS = {deadlock: "waits for", foreign_unlock: "unlocks", destroyed_held: "destroys"};
const MOST_GRAPH_LOCKS = 24;
const LONGEST_GRAPH_NAME = 28;

function stackList(stack) {
    return element("ol", {class: "stack"},
                   stack.map(([name, site]) => element("li", {}, code(name), site && quiet(` ${site}`))));
}

function findingBox(finding) {
    const verb = VERBS[finding.kind] || "then takes";
    const facts = [finding.count > 1 && `${count(finding.count)} times`, finding.time && duration(finding.time),
                   finding.doubt];
    const deed = (step, what, lock, stack) => [
        lock ? element("p", {}, `Thread ${step.tid} ${what} `, code(lock)) : stack.length && quiet("It got to"),
        stackList(stack),
    ];

    return element(
        "div", {class: finding.isSerious ? "finding serious" : "finding"},
        element("strong", {}, finding.title), quiet(` ${facts.filter(Boolean).join(", ")}`),
        listed(finding.steps, step => element("div", {}, deed(step, "holds", step.held, step.heldStack),
                                              deed(step, verb, step.subject, step.stack))));
}

function lockRow(lock) {
    const time = (ns, error) => ns && duration(ns, lock.estimated ? ns : error);
    const users = (heading, list) => list.count && [
        element("h3", {}, heading),
        ...listed(list, user => element(
            "div", {}, `${time(user.time, 0) || "No time"} in ${mark(lock.estimated)}${counted(user.count, "wait")}`,
            user.isRelease && quiet(" (the stack is that of the unlock)"), stackList(user.stack))),
    ];

    return opening(
        [estimate(lock.acquired, lock.estimated), estimate(lock.contended, lock.estimated), time(lock.wait, 0),
         time(lock.longestWait, 0), time(lock.hold, lock.holdError),
         [code(lock.name), quiet(` ${lock.kind}`)]],
        () => [users("Who waited", lock.waiters), users("Who held it meanwhile", lock.holders),
               !lock.waiters.count && !lock.holders.count && quiet("No stack was recorded.")]);
}

function lockTable(list, heading) {
    const headings = ["taken", "waits", "waited", "longest wait", "held", heading];

    return list.count && [cells("div", "quiet", headings), ...listedBriefly(list, lockRow)];
}

// It bends to one side, so that the two directions of a pair stay apart.
function arrow(edge, from, to) {
    const bend = {x: (from.x + to.x) / 2 + (to.y - from.y) / 6, y: (from.y + to.y) / 2 - (to.x - from.x) / 6};
    const angle = from === to ? 2.2 : Math.atan2(to.y - bend.y, to.x - bend.x);
    const tip = `${to.x - 8 * Math.cos(angle)} ${to.y - 8 * Math.sin(angle)}`;
    const curve = from === to ? `C ${to.x - 40} ${to.y - 40} ${to.x + 35} ${to.y - 45}` : `Q ${bend.x} ${bend.y}`;

    return shape(
        "g", {class: edge.isInverted ? "inverted" : ""},
        shape("title", {}, `${edge.to} was taken while ${edge.from} was held`),
        shape("path", {d: `M ${from.x} ${from.y} ${curve} ${tip}`}),
        shape("polygon", {points: "1,0 -10,4 -10,-4",
                          transform: `translate(${tip}) rotate(${angle * 180 / Math.PI})`}));
}

// The locks stand on an ellipse. The edges come with the inverted ones first, so those always fit.
function lockGraph(edges) {
    const places = new Map();
    const drawn = edges.filter(({from, to}) =>
        new Set([...places.keys(), from, to]).size <= MOST_GRAPH_LOCKS && places.set(from, {}).set(to, {}));
    const radius = 14 + 9 * places.size, middle = radius + 36;
    const locks = [...places].map(([name, place], index) => {
        // With an even count the quarter step keeps two names from meeting at the top and the bottom.
        const angle = Math.PI + 2 * Math.PI * (index + (places.size > 2 ? 0.25 : 0)) / places.size;
        const side = Math.cos(angle) < 0 ? -1 : 1;

        Object.assign(place, {x: 380 + 150 * Math.cos(angle), y: middle + radius * Math.sin(angle)});
        return shape(
            "g", {}, shape("title", {}, name), shape("circle", {cx: place.x, cy: place.y, r: 6}),
            shape("text", {x: place.x + side * 12, y: place.y + 4 + 8 * Math.sin(angle),
                           "text-anchor": side < 0 ? "end" : "start"},
                  name.length > LONGEST_GRAPH_NAME ? `${name.slice(0, LONGEST_GRAPH_NAME - 1)}…` : name));
    });

    return [
        shape("svg", {id: "lock-graph", viewBox: `0 0 760 ${2 * middle}`, role: "img", "aria-label": "Lock order"},
              drawn.map(edge => arrow(edge, places.get(edge.from), places.get(edge.to))), locks),
        drawn.length < edges.length && quiet(`The picture has ${count(drawn.length)} of these pairs:`),
    ];
}

function orderRow(edge) {
    return opening([[code(`${edge.from} → ${edge.to}`),
                     edge.isInverted && element("span", {class: "inverted"}, " in a cycle")]],
                   () => [stackList(edge.stack)]);
}

function showLocks({locks, groups, findings, order}, isAudit) {
    byId("locks").hidden = !isAudit && !locks.count && !findings.count;
    filled(byId("locks"), {}, [
        listedBriefly(findings, findingBox),
        lockTable(groups, "group"),
        lockTable(locks, "lock") || quiet("No lock was seen."),
        order.count && [
            element("h3", {}, "Order ", quiet("An arrow leads from a lock that was held to one taken meanwhile.")),
            ...lockGraph(order.shown), ...listedBriefly(order, orderRow),
        ],
    ]);
}
