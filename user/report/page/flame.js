// The flame graph, with the root on top. Only frames wide enough to see are drawn.

const FRAME_HEIGHT = 22;
const NARROWEST_FRAME = 0.5;
const MOST_LEVELS = 100;
const MOST_CALLERS = 3; // above the frame that is zoomed in on

class Flame {
    constructor(contexts) {
        this.contexts = contexts;
        this.canvas = byId("flame");
        this.home = contexts.top.children.length === 1 ? contexts.top.children[0] : contexts.top;
        this.focus = this.home;
        this.frames = [];
        this.canvas.addEventListener("click", event => this.zoom(this.contextAt(event)));
        this.canvas.addEventListener("mousemove", event => {
            const context = this.contextAt(event);

            contexts.describe(context && context !== contexts.top ? context : contexts.selected);
        });
        this.canvas.addEventListener("mouseleave", () => contexts.describe(contexts.selected));
        byId("unzoom").addEventListener("click", () => this.zoom(this.home));
        byId("measure").addEventListener("change", () => this.zoom(this.home));
        byId("measure").hidden = !contexts.top.totalReads;
        onKeys(this.canvas, {
            ArrowUp: () => contexts.select(contexts.selected.parent),
            ArrowDown: () => contexts.select(contexts.selected.children.find(child => this.weight(child))),
            ArrowLeft: () => this.step(-1),
            ArrowRight: () => this.step(1),
            Enter: () => this.zoom(contexts.selected),
            Escape: () => this.zoom(this.home),
        });
    }

    weight(context) {
        return context[byId("measure").value];
    }

    contextAt({offsetX: x, offsetY: y}) {
        const level = Math.floor(y / FRAME_HEIGHT);
        const hit = this.frames.find(frame => frame.level === level && x >= frame.x && x < frame.x + frame.width);

        return hit?.context;
    }

    step(direction) {
        const {selected} = this.contexts;
        const row = this.frames.map(frame => frame.context).filter(context => context.depth === selected.depth);

        this.contexts.select(row[row.indexOf(selected) + direction]);
    }

    zoom(context) {
        if (!context)
            return;
        this.focus = context;
        this.draw();
        this.contexts.select(context);
    }

    // Zooms out as far as it takes to have the selection in the picture.
    showSelection() {
        let context = this.contexts.selected;

        while (context.depth > this.focus.depth)
            context = context.parent;
        while (this.focus !== context) {
            if (this.focus.depth === context.depth)
                context = context.parent;
            this.focus = this.focus.parent;
        }
        this.draw();
        const frame = this.frames.find(each => each.context === this.contexts.selected), box = byId("flame-box");

        if (frame)
            box.scrollTop = Math.min(Math.max(box.scrollTop, (frame.level + 1) * FRAME_HEIGHT - box.clientHeight),
                                     frame.level * FRAME_HEIGHT);
    }

    // Level by level, and from left to right.
    layOut(width) {
        const measure = byId("measure").value, scale = width / (this.focus[measure] || 1);
        const callers = Math.min(this.focus.depth - this.home.depth, MOST_CALLERS), frames = [];

        for (let level = callers, context = this.focus; level >= 0; level--, context = context.parent)
            frames.unshift({context, level, x: 0, width, isCaller: level < callers});
        for (let i = callers; i < frames.length; i++) {
            let {x} = frames[i];

            for (const context of frames[i].context.children) {
                const frame = {context, level: frames[i].level + 1, x, width: context[measure] * scale};

                if (frame.width >= NARROWEST_FRAME && frame.level < MOST_LEVELS)
                    frames.push(frame);
                x += frame.width;
            }
        }
        return frames;
    }

    // The root's own module is warm and the others are cool.
    hueOf(context) {
        let hash = 0;

        for (let i = 0; i < Math.min(context.brief.length, 64); i++)
            hash = (hash * 31 + context.brief.charCodeAt(i)) % 997;
        return (context.module === this.contexts.top.children[0].module ? 8 : 180) + hash % 36;
    }

    captionOf({context, level}) {
        const time = byId("measure").value === "total";

        return `${label(context)}  ` +
            (time ? duration(context.total, context.totalError)
                  : percent(context.totalReads, this.contexts.top.totalReads)) +
            (level === MOST_LEVELS - 1 && context.children.length ? "  … zoom in for its callees" : "");
    }

    draw() {
        const fullWidth = this.canvas.clientWidth;

        this.frames = this.layOut(fullWidth);
        // It never shrinks, so that what is below stays put while zooming.
        this.levels = Math.max(this.levels ?? 0, this.frames.at(-1).level + 1);
        const pen = blankCanvas(this.canvas, this.levels * FRAME_HEIGHT);
        const [ink, match, lightness] = ["ink", "match", "frame-lightness"].map(themeValue);
        const isSearching = byId("search").value !== "";

        // The new height may have brought a scroll bar.
        if (this.canvas.clientWidth !== fullWidth)
            this.frames = this.layOut(this.canvas.clientWidth);
        pen.font = `12px ${themeValue("code")}`;
        pen.textBaseline = "middle";
        pen.strokeStyle = ink;
        const letterWidth = pen.measureText("m").width;

        for (const frame of this.frames) {
            const {context, x} = frame, y = frame.level * FRAME_HEIGHT;
            const width = frame.width > 2 ? frame.width - 1 : frame.width, room = (width - 10) / letterWidth;

            pen.fillStyle = context.matches ? match
                : `hsl(${this.hueOf(context)}, ${isSearching || frame.isCaller ? 8 : 72}%, ${lightness})`;
            pen.fillRect(x, y, width, FRAME_HEIGHT - 1);
            if (context === this.contexts.selected && context !== this.home)
                pen.strokeRect(x + 0.5, y + 0.5, Math.max(width - 1, 0), FRAME_HEIGHT - 2);
            if (room >= 3) {
                const caption = [this.captionOf(frame), label(context)].find(text => text.length <= room);

                pen.fillStyle = ink;
                pen.fillText(caption || `${label(context).slice(0, room - 1)}…`, x + 5, y + FRAME_HEIGHT / 2,
                             width - 8);
            }
        }
        byId("unzoom").disabled = this.focus === this.home;
    }
}
