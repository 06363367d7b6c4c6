#include "user/trace/code_counts.h"

#include "user/base/text.h"
#include "user/binary/lines.h"
#include "user/binary/relocations.h"
#include "user/plan/x86.h"
#include "user/trace/naming.h"

struct line_key {
    const char *file, *module;
    u64 number;
};

struct line_index {
    struct line_key key;
    size_t value;
};

u32 add_accessing_code(struct session *session, struct code_counts *code, struct code_key key,
                       const char *callee)
{
    struct profile *profile = session->profile;
    ptrdiff_t known = hmgeti(code->index, key);

    if (known >= 0)
        return code->index[known].value;
    arrput(profile->instructions,
           ((struct reading_instruction){
               .function = binary_in_plt(key.binary, key.address)
                               ? callee
                               : name_function_at(session, key.binary, key.address),
               .module = profile_string(profile, key.binary->name),
               .offset = key.address,
           }));
    arrput(code->instructions, (struct accessing_code){.binary = key.binary});
    hmput(code->index, key, arrlen(code->instructions) - 1);
    return arrlen(code->instructions) - 1;
}

void add_block(struct session *session, struct code_counts *code, struct binary *binary,
               struct basic_block block)
{
    struct code_key key = {binary, block.offset};
    struct instruction instruction;

    block.function = name_function_at(session, binary, block.offset);
    block.module = profile_string(session->profile, binary->name);
    block.site = name_code_position(session, binary, block.offset);
    arrput(session->profile->blocks, block);
    /* Blocks overlap where a jump leads into the middle of one. */
    for (; key.address <= block.last_offset &&
           x86_decode(binary_cursor(binary, key.address), &instruction);
         key.address += instruction.length) {
        u64 count = hmget(code->executions, key) + block.count;

        hmput(code->executions, key, count);
    }
}

/* nullptr without debug information. */
static struct line_counts *line_of(struct session *session, struct line_index **index,
                                   struct code_key code)
{
    struct profile *profile = session->profile;
    struct source_line line;
    struct line_key key;

    if (!has_useful_lines(session, code.binary) ||
        !binary_source_line(code.binary, code.address, &line) || line.number <= 0)
        return nullptr;
    key = (struct line_key){profile_string(profile, line.path),
                            profile_string(profile, code.binary->name), line.number};
    if (hmgeti(*index, key) < 0) {
        hmput(*index, key, arrlenu(profile->lines));
        arrput(profile->lines, ((struct line_counts){
                                   .file = key.file,
                                   .function = name_function_at(session, code.binary, code.address),
                                   .module = key.module,
                                   .number = line.number,
                               }));
    }
    return &profile->lines[hmget(*index, key)];
}

static void collect_lines(struct session *session, struct code_counts *code)
{
    struct line_index *index = nullptr;

    for (ptrdiff_t i = 0; i < hmlen(code->executions); i++) {
        struct code_key key = code->executions[i].key;
        struct line_counts *line = line_of(session, &index, key);
        u64 count = code->executions[i].value;

        if (!line)
            continue;
        line->instructions += count;
        /* An inlined line is in several functions. */
        if (line->count && count > line->count)
            line->function = name_function_at(session, key.binary, key.address);
        line->count = MAX(line->count, count);
    }
    for (ptrdiff_t i = 0; i < hmlen(code->index); i++) {
        struct reading_instruction *instruction = &session->profile->instructions[i];
        struct code_key key = code->index[i].key;
        bool has_accesses = instruction->accesses.reads || instruction->accesses.writes;
        struct line_counts *line = has_accesses ? line_of(session, &index, key) : nullptr;

        if (line)
            access_counts_add(&line->accesses, &instruction->accesses);
    }
    hmfree(index);
}

static void collect_unknown(struct session *session, struct code_counts *code)
{
    struct profile *profile = session->profile;
    struct {
        const char *key;
        u64 value;
    } *by_reason = nullptr;

    for (ptrdiff_t i = 0; i < hmlen(code->unknown); i++) {
        struct unknown_key key = code->unknown[i].key;
        const struct reading_instruction *at = &profile->instructions[key.instruction];
        u64 count = code->unknown[i].value, all = hmget(by_reason, key.reason) + count;

        arrput(
            profile->unknown_accesses,
            ((struct unknown_access){
                at->function, at->module,
                name_code_position(session, code->instructions[key.instruction].binary, at->offset),
                key.reason, at->offset, count}));
        hmput(by_reason, key.reason, all);
    }
    for (ptrdiff_t i = 0; i < hmlen(by_reason); i++) {
        const struct unknown_access *most = nullptr;

        each (access, profile->unknown_accesses) {
            if (access->reason == by_reason[i].key && (!most || access->count > most->count))
                most = access;
        }
        profile_notef(profile, "accesses not known exactly (%s): %s, %s in %s", most->reason,
                      text_count(by_reason[i].value).text,
                      most->count == by_reason[i].value ? "all" : "most often", most->function);
    }
    hmfree(by_reason);
}

void code_counts_collect(struct session *session, struct code_counts *code)
{
    struct profile *profile = session->profile;
    size_t kept = 0;

    collect_lines(session, code);
    collect_unknown(session, code);
    for (ptrdiff_t i = 0; i < arrlen(profile->instructions); i++) {
        struct reading_instruction instruction = profile->instructions[i];

        if (!instruction.accesses.reads && !instruction.accesses.writes)
            continue;
        instruction.site =
            name_code_position(session, code->instructions[i].binary, instruction.offset);
        access_counts_add(&profile->accesses, &instruction.accesses);
        profile->instructions[kept++] = instruction;
    }
    if (profile->instructions)
        arrsetlen(profile->instructions, kept);
}

void code_counts_destroy(struct code_counts *code)
{
    arrfree(code->instructions);
    hmfree(code->index);
    hmfree(code->executions);
    hmfree(code->unknown);
}
