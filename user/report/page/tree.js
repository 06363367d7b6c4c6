// The tree as a table. Only the rows in view exist as elements.

const ROW_HEIGHT = 24;
const MOST_ROWS_IN_VIEW = 16;
const LONGEST_SCROLL = 4e6; // browsers limit the height of an element
const INDENT = 16;
// In a larger tree, contexts with less than this share of the time start out folded.
const SMALL_TREE = 200, SHARE_TO_OPEN = 0.02;

function treeColumns(trace) {
    return [
        {key: "calls", text: callCount},
        {key: "total", text: context => !context.isRecursive && duration(context.total, context.totalError)},
        {key: "self", text: context => !context.isRecursive && duration(context.self, context.selfError)},
        trace.reads && {key: "reads", text: context => context.reads && percent(context.reads, trace.reads)},
        trace.hasFootprints && {key: "footprint", text: context => context.footprint && bytes(context.footprint)},
    ].filter(Boolean);
}

class Tree {
    constructor(contexts, trace) {
        this.contexts = contexts;
        this.box = byId("tree");
        this.columns = treeColumns(trace);
        this.first = 0;
        for (const context of contexts.all)
            context.isOpen = contexts.all.length <= SMALL_TREE || context.depth <= 0 ||
                context.total > contexts.top.total * SHARE_TO_OPEN;
        for (const key of [...this.columns.map(column => column.key), "function"]) {
            const button = element("button", {type: "button", id: `sort-${key}`, title: `Sort by ${key}`}, key);

            button.addEventListener("click", () => this.sortBy(key));
            byId("tree-head").append(element("span", {role: "columnheader"}, button));
        }
        this.box.addEventListener("scroll", () => this.followScroll());
        this.listenToKeys();
        this.sortBy("total");
    }

    listenToKeys() {
        const {contexts} = this, isUnfolded = () => contexts.selected.isOpen && contexts.selected.children.length;

        onKeys(this.box, {
            ArrowUp: () => this.move(-1),
            ArrowDown: () => this.move(1),
            PageUp: () => this.move(-this.inView),
            PageDown: () => this.move(this.inView),
            Home: () => this.move(-Infinity),
            End: () => this.move(Infinity),
            ArrowLeft: () => isUnfolded() ? this.toggle(contexts.selected) : contexts.select(contexts.selected.parent),
            ArrowRight: () => isUnfolded() ? this.move(1) : this.toggle(contexts.selected),
            Enter: () => this.toggle(contexts.selected),
            "*": () => {
                for (const context of inOrder(contexts.selected, each => each.children))
                    context.isOpen = true;
                contexts.selected.isOpen = false;
                this.toggle(contexts.selected);
            },
        });
    }

    sortBy(key) {
        const compare = key === "function" ? (a, b) => (a.brief > b.brief) - (a.brief < b.brief)
            : (a, b) => b[key] - a[key];

        for (const context of this.contexts.all)
            context.sorted = context.children.length > 1 ? context.children.toSorted(compare) : context.children;
        for (const heading of byId("tree-head").children)
            heading.removeAttribute("aria-sort");
        byId(`sort-${key}`).parentNode.setAttribute("aria-sort", key === "function" ? "ascending" : "descending");
        this.listRows();
        this.showSelection();
    }

    listRows() {
        this.rows = inOrder(this.contexts.top, context => context.isOpen ? context.sorted : []);
        this.inView = Math.min(this.rows.length, MOST_ROWS_IN_VIEW);
        this.rowsOutOfView = this.rows.length - this.inView;
        this.scrollPerRow = Math.min(ROW_HEIGHT, LONGEST_SCROLL / this.rowsOutOfView);
        this.box.style.height = `${(this.inView + 1) * ROW_HEIGHT + 1}px`;
        this.box.setAttribute("aria-rowcount", this.rows.length + 1);
        byId("tree-spacer").style.height = `${this.rowsOutOfView * this.scrollPerRow}px`;
    }

    toggle(context) {
        context.isOpen = !context.isOpen;
        this.listRows();
        this.contexts.select(context);
    }

    move(rows) {
        const wanted = this.rows.indexOf(this.contexts.selected) + rows;

        this.contexts.select(this.rows[Math.max(Math.min(wanted, this.rows.length - 1), 0)]);
    }

    // The match after or before the selection, going round. With a direction of 0 it may stay.
    goToMatch(direction) {
        const {top, selected} = this.contexts;
        const stops = inOrder(top, each => each.sorted).filter(each => each.matches || each === selected);
        const step = direction || Number(!selected.matches);

        this.contexts.select(stops[(stops.indexOf(selected) + step + stops.length) % stops.length]);
    }

    showSelection() {
        let wasHidden = false;

        for (let caller = this.contexts.selected.parent; caller; caller = caller.parent) {
            wasHidden ||= !caller.isOpen;
            caller.isOpen = true;
        }
        if (wasHidden)
            this.listRows();
        const row = this.rows.indexOf(this.contexts.selected);

        this.first = Math.max(Math.min(this.first, row, this.rowsOutOfView), row - this.inView + 1);
        this.draw();
        this.box.scrollTop = this.first * this.scrollPerRow;
    }

    followScroll() {
        const first = Math.max(Math.min(Math.round(this.box.scrollTop / this.scrollPerRow), this.rowsOutOfView), 0);

        if (first !== this.first) {
            this.first = first;
            this.draw();
        }
    }

    buildRow(context, index, hiddenDepth) {
        const fold = element("span", {class: "fold"}, context.children.length && (context.isOpen ? "▾" : "▸"));
        const name = element("code", {class: context.matches ? "match" : "", title: context.name}, label(context));
        const row = element(
            "div",
            {class: "row", role: "row", id: `context-${context.id}`, "aria-level": context.depth + 1,
             "aria-rowindex": index + 2, "aria-selected": context === this.contexts.selected},
            this.columns.map(column => element("span", {role: "gridcell"}, column.text(context))),
            element("span", {role: "gridcell"}, fold, name, quiet(`   ${context.site}`)));

        if (context.children.length)
            row.setAttribute("aria-expanded", context.isOpen);
        row.children[1].className = "share";
        row.children[1].style.backgroundSize = `${100 * context.total / this.contexts.top.total}% 18px`;
        fold.style.marginLeft = `${Math.max(context.depth - hiddenDepth, 0) * INDENT}px`;
        row.addEventListener("click", event => event.target === fold || event.detail === 2
            ? this.toggle(context) : this.contexts.select(context));
        return row;
    }

    // The rows of a deep tree shift left to keep their names in view.
    draw() {
        const shown = this.rows.slice(this.first, this.first + this.inView);
        const levelsThatFit = Math.floor(this.box.clientWidth / 3 / INDENT);
        const hiddenDepth = Math.max(Math.max(...shown.map(context => context.depth)) - levelsThatFit, 0);

        byId("tree-rows").replaceChildren(
            ...shown.map((context, i) => this.buildRow(context, this.first + i, hiddenDepth)));
        this.box.setAttribute("aria-activedescendant", `context-${this.contexts.selected.id}`);
    }
}
