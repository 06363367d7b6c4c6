/* Holds the translator, the slicer and the evaluator against the CPU, by single-stepping a child.
 */
#include "tests/unit/unit.h"

#include "bpf/shared/runs.h"
#include "user/plan/recipes.h"
#include "user/plan/run_builder.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/user.h>
#include <sys/wait.h>

#define ARENA_BYTES 8192
#define CODE_BYTES 4096
#define RUN_LENGTH 6
#define RUNS 4000
#define COMPARED_FLAGS                                                                             \
    (1 << FLAG_CARRY | 1 << FLAG_PARITY | 1 << FLAG_ZERO | 1 << FLAG_SIGN | 1 << FLAG_OVERFLOW)

/* Shared with the child, and low enough for 32-bit addressing. */
static u8 *code, *code_end, *arena;
static u8 arena_before[ARENA_BYTES];
static pid_t child;
static u64 faulted_at; /* in the last step; 0 if it made no page fault */
static int faults_foretold;

static bool recipe_read_memory(u64 address, u32 size, u64 *value)
{
    u64 offset = address - (u64)arena;

    *value = 0;
    if (offset > ARENA_BYTES - size)
        return false;
    memcpy(value, arena_before + offset, size);
    return true;
}

static int start_child(void **)
{
    /* NOLINTNEXTLINE(clang-analyzer-security.MmapWriteExec): it runs made-up code */
    code = mmap(nullptr, CODE_BYTES, PROT_READ | PROT_WRITE | PROT_EXEC,
                MAP_SHARED | MAP_ANONYMOUS | MAP_32BIT, -1, 0);
    arena = mmap(nullptr, ARENA_BYTES, PROT_READ | PROT_WRITE,
                 MAP_SHARED | MAP_ANONYMOUS | MAP_32BIT, -1, 0);
    child = fork();
    if (!child) {
        ptrace(PTRACE_TRACEME, 0, 0, 0);
        raise(SIGSTOP);
        _exit(1);
    }
    return waitpid(child, nullptr, 0) != child;
}

static int end_child(void **)
{
    kill(child, SIGKILL);
    return waitpid(child, nullptr, 0) != child;
}

static unsigned long long *register_in(struct user_regs_struct *regs, u32 r)
{
    unsigned long long *all[] = {&regs->rax, &regs->rcx,   &regs->rdx, &regs->rbx, &regs->rsp,
                                 &regs->rbp, &regs->rsi,   &regs->rdi, &regs->r8,  &regs->r9,
                                 &regs->r10, &regs->r11,   &regs->r12, &regs->r13, &regs->r14,
                                 &regs->r15, &regs->eflags};

    return all[r];
}

/* Mostly pointers into the arena and small indexes, so that accesses succeed and collide. */
static u64 random_value(u64 *seed)
{
    u64 value = next_random(seed);

    switch (value % 8) {
    case 0:
        return next_random(seed);
    case 1:
        return (1UL << (value >> 8) % 64) - (value >> 16) % 2;
    case 2:
        return (value >> 8) % 4;
    default:
        return (u64)arena + ARENA_BYTES / 2 + (value >> 8) % 4 * 4;
    }
}

/* Some would change the segment registers, and CPUs disagree on `pause` with a REX prefix. */
static bool is_unfit(const u8 *bytes, size_t length)
{
    static const u8 segment_opcodes[] = {0x8e, 0xa1, 0xa9, 0xae, 0xb2, 0xb4, 0xb5};

    for (size_t i = 0; i < sizeof segment_opcodes; i++) {
        if (memchr(bytes, segment_opcodes[i], length))
            return true;
    }
    if (memmem(bytes, length, "\x0f\x01", 2)) /* system instructions, hypercalls among them */
        return true;
    return memchr(bytes, 0xf3, length) && bytes[length - 1] == 0x90;
}

/* Chance alone would hardly find these. */
static void write_rarer_opcode(u64 *seed, u8 *start, u8 *after_prefixes)
{
    static const char *const opcodes[] = {"\x0f\xbc",     "\x0f\xbd", "\x0f\xb8", "\x0f\xa3",
                                          "\x0f\xab",     "\x0f\xa4", "\x0f\xac", "\x0f\x38\xf0",
                                          "\x0f\x38\xf1", "\xf7"};
    static const u8 after_vex[] = {0xf2, 0xf3, 0xf5, 0xf6, 0xf7, 0xf0};
    u64 choice = next_random(seed);
    const char *opcode = opcodes[(choice >> 8) % COUNT_OF(opcodes)];

    if (choice & 1) {
        // NOLINTNEXTLINE(bugprone-not-null-terminated-result)
        memcpy(after_prefixes, opcode, strlen(opcode));
        return;
    }
    start[0] = 0xc4;
    start[3] = after_vex[(choice >> 8) % sizeof after_vex];
    start[1] = (choice >> 16 & 0xe0) | (start[3] == 0xf0 ? 3 : 2);
    start[2] = (choice >> 24 & 0xfb) | (start[3] == 0xf0 ? 0x7b : 0);
}

/* On four vector registers, so that values pass from one to the next and get displaced. */
static void write_vector_move(u64 *seed, u8 *at)
{
    static const char *const opcodes[] = {
        "\x0f\x10",         "\x0f\x11",         "\x0f\x16",     "\x0f\x17",     "\x0f\x57",
        "\x0f\x28",         "\xf3\x0f\x6f",     "\xf3\x0f\x7f", "\xf3\x0f\x7e", "\x66\x0f\xd6",
        "\x66\x48\x0f\x6e", "\x66\x48\x0f\x7e", "\x66\x0f\x6e", "\x66\x0f\x7e", "\x66\x0f\x6c",
        "\x66\x0f\xef",     "\x66\x0f\xd4",     "\xc5\xf8\x10", "\xc5\xf8\x11", "\xc5\xf1\x6c",
        "\xc5\xf1\xef",     "\xc5\xf0\x16",     "\xc5\xfc\x10", "\xc5\xf9\x7e"};
    u64 choice = next_random(seed);

    at = (u8 *)stpcpy((char *)at, opcodes[choice % COUNT_OF(opcodes)]);
    *at = (choice >> 16 & 1 ? 0xc0 : 0) | (choice >> 24 & (choice >> 32 & 3 ? 0x09 : 0x1b));
}

static size_t write_random_instruction(u64 *seed, u8 *at, bool prefers_vectors)
{
    static const u8 prefixes[] = {0x66, 0x67, 0x64, 0xf3, 0xf2, 0xf0};
    struct instruction instruction;

    do {
        u64 choice = next_random(seed);
        u8 *byte = at;

        for (int i = 0; i < 15; i++)
            at[i] = next_random(seed) & (i > 4 && choice & 1 ? 0 : 0xff);
        if (choice % 5 == 0)
            *byte++ = prefixes[(choice >> 8) % sizeof prefixes];
        if (choice >> 16 & 3)
            *byte++ = 0x40 | (choice >> 20 & 15);
        if ((choice >> 24) % 4 == 0)
            *byte = 0x0f;
        if ((choice >> 32) % 4 == 0)
            write_rarer_opcode(seed, at, byte);
        if (prefers_vectors && (choice >> 40) % 8)
            write_vector_move(seed, at);
    } while (!x86_decode((struct cursor){at, 15, (u64)at, false, false}, &instruction) ||
             instruction.kind != INSTRUCTION_PLAIN || instruction.flags & INSTRUCTION_SLOW ||
             is_unfit(at, instruction.length));
    return instruction.length;
}

static bool step_child(struct user_regs_struct *regs, u64 expected_ip)
{
    static u8 undo[ARENA_BYTES];
    struct user_regs_struct after;
    siginfo_t signal;
    int status;

    memcpy(undo, arena, ARENA_BYTES);
    assert_int_equal(ptrace(PTRACE_SETREGS, child, 0, regs), 0);
    assert_int_equal(ptrace(PTRACE_SINGLESTEP, child, 0, 0), 0);
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(ptrace(PTRACE_GETREGS, child, 0, &after), 0);
    assert_int_equal(ptrace(PTRACE_GETSIGINFO, child, 0, &signal), 0);
    faulted_at =
        signal.si_signo == SIGSEGV && signal.si_code == SEGV_MAPERR ? (u64)signal.si_addr : 0;
    if (WSTOPSIG(status) != SIGTRAP || after.rip != expected_ip) {
        memcpy(arena, undo, ARENA_BYTES);
        return false;
    }
    *regs = after;
    return true;
}

static struct machine evaluate(const struct machine *start, const struct recipe_op *ops)
{
    struct machine machine = *start;

    each (op, ops)
        recipe_step(&machine, op);
    return machine;
}

static void expect(u64 predicted, u64 actual)
{
    for (const u8 *byte = code; predicted != actual && byte < code_end; byte++)
        print_error("%02x ", *byte);
    assert_int_equal(predicted, actual);
}

static void check_memory(const struct machine *machine)
{
    for (u64 offset = 0; offset < ARENA_BYTES; offset += sizeof(u32)) {
        u64 predicted;
        u32 actual;

        memcpy(&actual, arena + offset, sizeof actual);
        if (machine_load(machine, (u64)arena + offset, sizeof actual, &predicted))
            expect(predicted, actual);
    }
}

/* Returns how many registers changed and were predicted. */
static int check_registers(const struct machine *start, const struct recipe_op *ops,
                           struct user_regs_struct *actual)
{
    struct machine whole = evaluate(start, ops);
    int predicted = 0;

    for (u32 r = 0; r <= R_FLAGS; r++) {
        AUTO_ARRFREE struct recipe_op *slice = nullptr;
        u64 mask = r == R_FLAGS ? COMPARED_FLAGS : ~0UL;
        struct machine sliced;

        recipe_slice(ops, REGISTER_BIT(r), &slice);
        sliced = evaluate(start, slice);
        assert_int_equal(register_known(&sliced.now, r), register_known(&whole.now, r));
        if (!register_known(&whole.now, r))
            continue;
        assert_true(recipe_gives(ops, REGISTER_BIT(r)));
        expect(whole.now.value[r] & mask, *register_in(actual, r) & mask);
        assert_int_equal(sliced.now.value[r], whole.now.value[r]);
        predicted += whole.now.value[r] != start->now.value[r];
    }
    check_memory(&whole);
    return predicted;
}

struct foretold {
    u64 address, size;
    bool is_write;
};

/* The accesses of the code from `first` on, as an exact trace would have them. False if any is in
 * doubt. */
static bool foretell(const struct machine *start, const u8 *first, const u8 *end,
                     struct foretold **accesses)
{
    AUTO_ARRFREE struct recipe_op *recipe = nullptr;
    struct machine machine = *start;
    struct instruction instruction;
    struct run_builder builder;
    struct run_record record;
    bool is_certain = true;

    run_builder_init(&builder, true);
    for (const u8 *at = code; at < end; at += instruction.length) {
        struct cursor cursor = {at, end - at, (u64)at, false, false};

        assert_true(x86_decode(cursor, &instruction));
        run_builder_add(&builder, cursor, &instruction);
    }
    run_builder_finish(&builder, false, &recipe);
    run_begin(&record, &machine.now);
    each (op, recipe) {
        u64 left, right;
        bool known = recipe_operands(&machine.now, op, &left, &right);

        if (op->code == OP_REPORT)
            run_report(&record, left + right, known);
        else
            recipe_step(&machine, op);
    }
    each (access, builder.accesses) {
        if (access->instruction < (u64)first)
            continue;
        is_certain &=
            access->kind.shape == ACCESS_PLAIN && !run_access_is_unknown(access, record.unknown);
        arrput(*accesses,
               ((struct foretold){record.values[access->address.index] + access->address.offset,
                                  access->kind.size, access->kind.is_write}));
    }
    run_builder_destroy(&builder);
    return is_certain;
}

static bool is_foretold(const struct foretold *accesses, u64 address, bool as_write)
{
    each (access, accesses) {
        if (address - access->address < access->size && (access->is_write || !as_write))
            return true;
    }
    return false;
}

/* The CPU names the address of a page fault. */
static void check_fault(const struct machine *start, size_t length)
{
    AUTO_ARRFREE struct foretold *accesses = nullptr;

    if (!faulted_at || !foretell(start, code_end, code_end + length, &accesses))
        return;
    code_end += length;
    expect(is_foretold(accesses, faulted_at, false), true);
    code_end -= length;
    faults_foretold++;
}

static void check_writes(const struct machine *start)
{
    AUTO_ARRFREE struct foretold *accesses = nullptr;

    if (!foretell(start, code, code_end, &accesses))
        return;
    for (size_t offset = 0; offset < ARENA_BYTES; offset++) {
        if (arena[offset] != arena_before[offset])
            expect(is_foretold(accesses, (u64)arena + offset, true), true);
    }
}

static int check_one_run(u64 *seed, bool with_vectors)
{
    AUTO_ARRFREE struct recipe_op *ops = nullptr;
    struct vector_context vectors = {};
    struct machine start = {.now.known = REGISTERS_KNOWN_AT_A_SITE};
    struct user_regs_struct regs;

    assert_int_equal(ptrace(PTRACE_GETREGS, child, 0, &regs), 0);
    for (u32 r = 0; r < R_GENERAL_COUNT; r++)
        start.now.value[r] = *register_in(&regs, r) = random_value(seed);
    start.now.value[R_FLAGS] = regs.eflags = (next_random(seed) & COMPARED_FLAGS) | 0x202;
    start.now.value[R_TLS] = regs.fs_base = 64;
    regs.orig_rax = -1;
    code_end = code;
    regs.rip = (u64)code;
    for (size_t offset = ARENA_BYTES / 2 - 256; offset < ARENA_BYTES / 2 + 256; offset += 8)
        memcpy(arena + offset, &(u64){random_value(seed)}, 8);
    memcpy(arena_before, arena, ARENA_BYTES);
    for (int count = 0; count < RUN_LENGTH; count++) {
        size_t length = write_random_instruction(seed, code_end, with_vectors);
        struct cursor cursor = {code_end, length, (u64)code_end, false, false};

        if (!step_child(&regs, (u64)code_end + length)) {
            check_fault(&start, length);
            continue;
        }
        if (with_vectors)
            x86_translate_with_vectors(cursor, &vectors, &ops);
        else
            assert_true(x86_translate(cursor, &ops));
        code_end += length;
    }
    check_writes(&start);
    return check_registers(&start, ops, &regs);
}

TEST(a_recipe_is_right_or_says_that_it_does_not_know)
{
    u64 seed = 1;
    int predicted = 0;

    for (int run = 0; run < RUNS; run++)
        predicted += check_one_run(&seed, false);
    assert_true(predicted > RUNS);
    assert_true(faults_foretold > RUNS / 2);
}

TEST(values_are_followed_through_vector_registers)
{
    u64 seed = 2;
    int predicted = 0;

    for (int run = 0; run < RUNS; run++)
        predicted += check_one_run(&seed, true);
    assert_true(predicted > RUNS / 20);
}

int main()
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_recipe_is_right_or_says_that_it_does_not_know),
        cmocka_unit_test(values_are_followed_through_vector_registers)};

    return cmocka_run_group_tests(tests, start_child, end_child);
}
