// The slowest calls, each with what sets it apart from a typical one.

function slowTree(call) {
    return [
        cells("div", "quiet", ["calls", "this call", "mean call", "function"]),
        ...listed(call.tree, (node, row) => {
            const name = code(node.name);

            name.style.marginLeft = `${Math.min(node.depth, 24) * INDENT}px`;
            return cells("div", row === call.culpritRow ? "culprit" : "", [
                node.calls ? count(node.calls) : "?",
                mark(row ? call.treeIsSampled : call.estimated) + duration(node.total),
                duration(node.typical),
                [name, node.site && quiet(` ${node.site}`)],
            ]);
        }),
    ];
}

function slowRow(call) {
    const waitLine = wait => element(
        "p", {}, `Blocked for ${duration(wait.time)}`, wait.lock && [" on ", code(wait.lock)],
        wait.systemCall ? [" in ", code(wait.systemCall)] : " outside a system call");

    return opening(
        [mark(call.estimated) + duration(call.duration),
         call.typical && `${estimate(call.duration / call.typical, call.estimated)}×`,
         percent(call.blocked, call.duration), percent(call.preempted, call.duration),
         [code(call.culprit.name), quiet(` ${call.culprit.site || ""} `), code(call.values.shown.join(" "))]],
        () => [element("p", {class: "quiet"}, `Thread ${call.tid}, ${duration(call.start)} into the trace`),
               listed(call.waits, waitLine), slowTree(call)]);
}

function showSlowest(calls) {
    byId("slowest").hidden = !calls.count;
    filled(byId("slowest"), {}, [
        cells("div", "quiet", ["duration", "× median", "blocked", "preempted", "where it differs most"]),
        listedBriefly(calls, slowRow),
    ]);
}
