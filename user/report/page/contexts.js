// The call tree, with the selection and the search that its views share. Nothing here recurses.

function readContexts(data) {
    const top = {id: 0, name: "all", brief: "all", module: "", site: "", depth: -1, total: 0, totalError: 0,
                 totalReads: 0, children: []};
    const all = [top];

    for (const [parent, names, module, site, inlined, tid, calls, unwound, total, totalError, self, selfError,
                reads, footprint, estimated, isCounted, isRecursive] of data.contexts) {
        const text = data.strings[names];
        const [name, brief] = Array.isArray(text) ? text : [text, text];
        const context = {
            id: all.length, parent: all[parent], depth: all[parent].depth + 1, children: [], name, brief,
            module: stringAt(data, module), site: stringAt(data, site), inlined: stringAt(data, inlined),
            tid, calls, unwound, total, totalError, self, selfError, reads, totalReads: reads, footprint,
            estimated, isCounted, isRecursive, isOpen: false, matches: false,
        };

        all[parent].children.push(context);
        all.push(context);
    }
    for (let i = all.length - 1; i > 0; i--)
        all[i].parent.totalReads += all[i].totalReads;
    for (const root of top.children)
        top.total += root.total;
    for (const context of all)
        context.children.sort((a, b) => b.total - a.total || b.calls - a.calls);
    return all;
}

function stringAt(data, index) {
    return Array.isArray(data.strings[index]) ? data.strings[index][0] : data.strings[index];
}

// Each context below `start`, then its callees, in the order that `calleesOf` gives.
function inOrder(start, calleesOf) {
    const found = [], waiting = [start];

    while (waiting.length) {
        const context = waiting.pop(), callees = calleesOf(context);

        if (context !== start)
            found.push(context);
        for (let i = callees.length - 1; i >= 0; i--)
            waiting.push(callees[i]);
    }
    return found;
}

function callCount(context) {
    return context.isCounted ? estimate(context.calls, context.estimated) : "?";
}

function label(context) {
    return context.brief + (context.isRecursive ? " ↻" : "") + (context.tid ? ` (thread ${context.tid})` : "");
}

class Contexts {
    constructor(data) {
        this.all = readContexts(data);
        this.top = this.all[0];
        this.selected = this.top.children[0];
        this.views = [];
    }

    select(context) {
        if (!context || context === this.top)
            return;
        this.selected = context;
        for (const view of this.views)
            view.showSelection();
        this.describe(context);
    }

    // Returns how many match.
    search(text) {
        const wanted = text.toLowerCase();
        let matches = 0;

        for (const context of this.all) {
            context.matches = wanted !== "" && context !== this.top &&
                (context.name.toLowerCase().includes(wanted) || context.site.toLowerCase().includes(wanted));
            matches += context.matches;
        }
        for (const view of this.views)
            view.draw();
        return matches;
    }

    describe(context) {
        const facts = [
            `${callCount(context)} call${context.calls === 1 && context.isCounted ? "" : "s"}`,
            !context.isRecursive &&
                `${duration(context.total, context.totalError)} (${percent(context.total, this.top.total)})`,
            context.totalReads && `${percent(context.totalReads, this.top.totalReads)} of reads`,
            context.unwound && `${count(context.unwound)} unwound`,
            context.module && `in ${context.module}`,
            context.site && `${context.depth ? "called at" : "at"} ${context.site}`,
            context.inlined,
        ];

        byId("details").replaceChildren(code(label(context)), quiet(`   ${facts.filter(Boolean).join("  ·  ")}`));
        byId("details").title = context.name;
    }
}
