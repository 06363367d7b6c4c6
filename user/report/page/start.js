// The headline, and what ties the parts of the page together.

function rootFigures(root, context) {
    const total = Math.max(context.total, root.blocked + root.preempted);
    const range = root.callsMax === null ? `at least ${count(root.callsMin)}`
        : `${count(root.callsMin)} to ${count(root.callsMax)}`;
    const seen = context.estimated ? " of those seen" : "";

    return [
        [context.estimated ? `calls (${range})` : "calls", estimate(context.calls, context.estimated)],
        ...(root.timedCalls ? ["p50", "p99", "max"] : []).map(name => [name + seen, latency(root[name], root)]),
        ...(total ? [["running", total - root.blocked - root.preempted], ["blocked", root.blocked],
                     ["preempted", root.preempted]] : []).map(([name, ns]) => [name, percent(ns, total)]),
    ];
}

function showHeadline(trace, root, context) {
    const title = root ? label(context) : trace.isLockAudit ? "Locks" : "No calls";
    const figures = [...root ? rootFigures(root, context) : [],
                     ["overhead", `${mark(trace.isSampled)}${(trace.overhead * 100).toFixed(1)}%`]];

    document.title = `${title} in ${trace.target} · fnbpf`;
    byId("title").textContent = title;
    byId("subtitle").textContent = `in ${trace.target} (${trace.pid}) for ${duration(trace.duration)}`;
    byId("figures").replaceChildren(...figures.map(
        ([name, value]) => element("div", {}, element("dt", {}, name), element("dd", {}, value))));
}

function connectSearch(contexts, tree) {
    const search = byId("search");

    search.addEventListener("input", () => {
        const matches = contexts.search(search.value);

        byId("matches").textContent = search.value && `${count(matches)} match${matches === 1 ? "" : "es"}`;
        tree.goToMatch(0);
    });
    search.addEventListener("keydown", event => event.key === "Enter" && tree.goToMatch(event.shiftKey ? -1 : 1));
    document.addEventListener("keydown", event => {
        if (event.key === "/" && event.target !== search) {
            event.preventDefault();
            search.focus();
            search.select();
        }
    });
}

function connectTheme(redraw) {
    const preference = matchMedia("(prefers-color-scheme: dark)");
    const setDark = isDark => {
        document.documentElement.classList.toggle("dark", isDark);
        redraw();
    };

    preference.addEventListener("change", () => setDark(preference.matches));
    byId("theme").addEventListener("click", () => setDark(!document.documentElement.classList.contains("dark")));
    setDark(preference.matches);
}

function showReport() {
    const data = JSON.parse(byId("data").textContent), {trace} = data;
    const contexts = new Contexts(data), reads = new Reads(data), chooser = byId("root");
    const redraw = () => {
        const root = trace.roots[chooser.selectedIndex], context = root && contexts.all[root.context];

        showHeadline(trace, root, context);
        // Whether this one shows decides how wide the next is.
        byId("latency").hidden = !root?.latencies.length;
        for (const view of [reads, ...contexts.views])
            view.draw();
        if (!byId("latency").hidden)
            drawLatency(root, context.estimated);
    };

    for (const root of trace.roots)
        chooser.append(element("option", {}, label(contexts.all[root.context])));
    chooser.hidden = trace.roots.length < 2;
    chooser.addEventListener("change", () => {
        contexts.select(contexts.all[trace.roots[chooser.selectedIndex].context]);
        redraw();
    });
    for (const note of trace.notes)
        byId("notes").append(element("li", {}, `Note: ${note}.`));
    showLocks(data.locks, trace.isLockAudit);
    showSlowest(data.slowest);
    if (contexts.selected) {
        byId("calls").hidden = false;
        const tree = new Tree(contexts, trace);

        contexts.views.push(new Flame(contexts), tree);
        contexts.describe(contexts.selected);
        connectSearch(contexts, tree);
    }
    connectTheme(redraw);
    addEventListener("resize", redraw);
}

document.addEventListener("DOMContentLoaded", () => {
    try {
        showReport();
    } catch (error) {
        byId("notes").append(element("li", {}, `This report is damaged or cut short: ${error.message}`));
        throw error;
    }
});
