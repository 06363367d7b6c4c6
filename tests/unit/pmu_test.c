/* Event set-ups against the sysfs trees that Linux makes for real CPUs, and what samples mean. */
#include "tests/unit/unit.h"

#include "user/plan/x86_read.h"
#include "user/trace/pmu_events.h"

#include <ftw.h>
#include <sys/stat.h>

#define RATE 997

#define INTEL(pmu, type)                                                                           \
    pmu "/type " type, pmu "/format/event config:0-7", pmu "/format/umask config:8-15",            \
        pmu "/format/ldlat config1:0-15", pmu "/caps/max_precise 3"
#define BIG_LOADS(pmu) pmu "/events/mem-loads event=0xcd,umask=0x1,ldlat=3"
#define BIG_LEADER(pmu) pmu "/events/mem-loads-aux event=0x03,umask=0x82"
#define ALDER_LAKE                                                                                 \
    INTEL("cpu_core", "4"), BIG_LOADS("cpu_core"), BIG_LEADER("cpu_core"), "cpu_core/cpus 0-15",   \
        INTEL("cpu_atom", "10"), "cpu_atom/events/mem-loads event=0xd0,umask=0x5,ldlat=3",         \
        "cpu_atom/cpus 16-23"
#define AMD_CORE "cpu/type 4", "cpu/format/event config:0-7,32-35", "cpu/format/umask config:8-15"
#define ZEN_3 AMD_CORE, "ibs_fetch/type 10", "ibs_op/type 11", "ibs_op/format/cnt_ctl config:19"
#define ZEN_4 ZEN_3, "ibs_op/format/l3missonly config:16", "ibs_op/caps/zen4_ibs_extensions 1"
#define ZEN_5                                                                                      \
    ZEN_4, "ibs_op/format/swfilt config2:0", "ibs_op/format/ldlat config1:0-11",                   \
        "ibs_op/caps/ldlat 1"
#define VIRTUAL "software/type 1", "breakpoint/type 5", "msr/type 8", "uprobe/type 7"

struct outcome {
    bool found;
    struct load_events events;
    struct error why_not;
};

static int remove_entry(const char *path, const struct stat *, int, struct FTW *)
{
    return remove(path);
}

/* Each file is its path, a space and its text. */
static struct outcome find_in(const char *const *files)
{
    char folder[] = "/tmp/fnbpf-pmus-XXXXXX";
    struct outcome finding;

    assert_non_null(mkdtemp(folder));
    for (; *files; files++) {
        AUTO_FREE char *entry = xasprintf("%s/%s", folder, *files);
        char *text = entry, *path = strsep(&text, " ");
        AUTO_FCLOSE FILE *file = nullptr;

        for (char *slash = path + strlen(folder); (slash = strchr(slash + 1, '/')); *slash = '/') {
            *slash = '\0';
            mkdir(path, 0700);
        }
        file = fopen(path, "we");
        assert_true(file && fprintf(file, "%s\n", text) > 0);
    }
    finding.found = find_load_events(folder, RATE, &finding.events, &finding.why_not);
    nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    return finding;
}

#define FIND(...) find_in((const char *const[]){__VA_ARGS__, nullptr})

static struct perf_event_attr sampling(u32 type, u64 config)
{
    return (struct perf_event_attr){
        .size = sizeof(struct perf_event_attr),
        .type = type,
        .config = config,
        .inherit = true,
        .freq = true,
        .sample_freq = RATE,
        .sample_type =
            PERF_SAMPLE_IP | PERF_SAMPLE_ADDR | PERF_SAMPLE_DATA_SRC | PERF_SAMPLE_WEIGHT_STRUCT,
    };
}

static void assert_pebs(const struct load_event *kind, u32 type, u64 config, u64 leader_config)
{
    struct perf_event_attr loads = sampling(type, config);
    struct perf_event_attr leader = {
        .size = sizeof leader, .type = type, .config = leader_config, .inherit = true};

    loads.config1 = 3;
    loads.precise_ip = 2;
    loads.exclude_kernel = loads.exclude_hv = loads.exclude_guest = true;
    leader.exclude_kernel = leader.exclude_hv = leader.exclude_guest = true;
    assert_memory_equal(&kind->loads, &loads, sizeof loads);
    if (leader_config)
        assert_memory_equal(&kind->leader, &leader, sizeof leader);
    else
        assert_int_equal(kind->leader.size, 0);
}

static void assert_found(const struct outcome *finding, enum read_source source, size_t count)
{
    assert_true(finding->found);
    assert_int_equal(finding->events.source, source);
    assert_int_equal(finding->events.count, count);
}

TEST(skylake)
{
    struct outcome finding = FIND(VIRTUAL, INTEL("cpu", "4"), BIG_LOADS("cpu"));

    assert_found(&finding, READS_PEBS, 1);
    assert_pebs(&finding.events.kinds[0], 4, 0x1cd, 0);
}

TEST(sapphire_rapids_needs_a_leader)
{
    struct outcome finding = FIND(INTEL("cpu", "4"), BIG_LOADS("cpu"), BIG_LEADER("cpu"));

    assert_found(&finding, READS_PEBS, 1);
    assert_pebs(&finding.events.kinds[0], 4, 0x1cd, 0x8203);
}

TEST(hybrids_have_an_event_for_each_kind_of_core)
{
    struct outcome two = FIND(ALDER_LAKE), three = FIND(ALDER_LAKE, INTEL("cpu_lowpower", "11"));

    assert_found(&two, READS_PEBS, 2);
    assert_pebs(&two.events.kinds[0], 4, 0x1cd, 0x8203);
    assert_pebs(&two.events.kinds[1], 10, 0x5d0, 0);
    assert_found(&three, READS_PEBS, 3);
    assert_pebs(&three.events.kinds[2], 11, 0x5d0, 0);
}

/* The driver refuses every `exclude` bit, and each filter would hide some loads. */
TEST(zen_counts_micro_ops_and_filters_nothing)
{
    struct outcome findings[] = {FIND(ZEN_3), FIND(ZEN_4), FIND(ZEN_5)};
    struct perf_event_attr expected = sampling(11, 1 << 19);

    for (size_t i = 0; i < COUNT_OF(findings); i++) {
        assert_found(&findings[i], READS_IBS, 1);
        assert_memory_equal(&findings[i].events.kinds[0].loads, &expected, sizeof expected);
        assert_int_equal(findings[i].events.kinds[0].leader.size, 0);
    }
}

static void assert_refused(struct outcome finding, const char *reason)
{
    assert_false(finding.found);
    assert_non_null(strstr(finding.why_not.message, reason));
}

TEST(machines_without_load_sampling_are_told_why)
{
    assert_refused(FIND(VIRTUAL), "no PMU");
    assert_refused(FIND(VIRTUAL, INTEL("cpu", "4")), "neither PEBS");
    assert_refused(FIND(VIRTUAL, AMD_CORE), "nor IBS");
    assert_refused(FIND(INTEL("cpu_core", "4"), BIG_LOADS("cpu_core"), INTEL("cpu_atom", "10")),
                   "`cpu_atom`");
}

TEST(values_go_where_the_format_says)
{
    struct outcome split = FIND(AMD_CORE, "cpu/events/mem-loads event=0x7a5,umask");

    assert_found(&split, READS_PEBS, 1);
    assert_int_equal(split.events.kinds[0].loads.config, 0x7000001a5);
    assert_refused(FIND(AMD_CORE, "cpu/events/mem-loads event=0x1000"), "`event`");
    assert_refused(FIND(AMD_CORE, "cpu/events/mem-loads event=?"), "`event`");
    assert_refused(FIND(AMD_CORE, "cpu/events/mem-loads ldlat=3"), "`ldlat`");
    assert_refused(FIND(AMD_CORE, "cpu/events/mem-loads ldlat=3", "cpu/format/ldlat config1:60-64"),
                   "`ldlat`");
    assert_refused(FIND(AMD_CORE, "cpu/events/mem-loads ldlat=3", "cpu/format/ldlat config9:0-15"),
                   "`ldlat`");
}

/*
 * Every distinct data source among real samples from a Xeon 8173M, with the level that perf
 * decodes. They are from perf.data.weight_struct in github.com/google/perf_data_converter
 * (BSD-3-Clause), commit e2c2da74.
 */
TEST(levels_of_real_pebs_samples)
{
    assert_int_equal(cache_level_of(0x10268100142), LEVEL_L1);
    assert_int_equal(cache_level_of(0x1026a100142), LEVEL_L1);
    assert_int_equal(cache_level_of(0x11868100242), LEVEL_FILL_BUFFER);
    assert_int_equal(cache_level_of(0x10468100442), LEVEL_L2);
    assert_int_equal(cache_level_of(0x10650100842), LEVEL_L3);
    assert_int_equal(cache_level_of(0x10668100842), LEVEL_L3);
}

#define HIT(level) (PERF_MEM_S(LVL, HIT) | PERF_MEM_S(LVL, level))
#define NUMBER(level) PERF_MEM_S(LVLNUM, level)
#define AWAY PERF_MEM_S(REMOTE, REMOTE)

TEST(levels_as_the_drivers_encode_them)
{
    static const struct {
        u64 source;
        enum cache_level level;
    } cases[] = {
        {0, LEVEL_UNKNOWN},
        {PERF_MEM_S(LVL, NA) | NUMBER(NA), LEVEL_UNKNOWN},
        /* Intel */
        {PERF_MEM_S(LVL, MISS) | NUMBER(L3), LEVEL_UNKNOWN},
        {HIT(LOC_RAM) | NUMBER(RAM), LEVEL_RAM},
        {HIT(REM_CCE1) | AWAY | NUMBER(L3), LEVEL_REMOTE},
        {HIT(HIT) | AWAY | NUMBER(RAM), LEVEL_REMOTE},
        {HIT(HIT) | AWAY | NUMBER(ANY_CACHE), LEVEL_REMOTE},
        {HIT(HIT) | AWAY | NUMBER(PMEM), LEVEL_OTHER},
        {HIT(UNC) | NUMBER(NA), LEVEL_OTHER},
        /* AMD: Zen 3's local caches, then another CCX on the same node, and on another */
        {HIT(L3) | PERF_MEM_S(LVL, REM_CCE1) | NUMBER(ANY_CACHE) | PERF_MEM_S(HOPS, 0), LEVEL_L3},
        {HIT(REM_CCE1) | NUMBER(ANY_CACHE) | AWAY | PERF_MEM_S(HOPS, 0), LEVEL_L3},
        {HIT(REM_CCE2) | NUMBER(ANY_CACHE) | AWAY | PERF_MEM_S(HOPS, 1), LEVEL_REMOTE},
        {HIT(REM_RAM1) | NUMBER(RAM) | AWAY | PERF_MEM_S(HOPS, 1), LEVEL_REMOTE},
        {NUMBER(CXL), LEVEL_OTHER},
        /* Without a number */
        {HIT(L1), LEVEL_L1},
        {HIT(LFB) | NUMBER(NA), LEVEL_FILL_BUFFER},
        {HIT(L2), LEVEL_L2},
        {HIT(LOC_RAM), LEVEL_RAM},
        {HIT(REM_RAM1), LEVEL_REMOTE},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_int_equal(cache_level_of(cases[i].source | PERF_MEM_OP_LOAD), cases[i].level);
}

#define ASSERT_READS(assembly, bytes, uses_segment)                                                \
    do {                                                                                           \
        struct read_operand read = {};                                                             \
        const u8 *code;                                                                            \
                                                                                                   \
        __asm__(".pushsection .rodata\n1: " assembly "\n.skip 15\n.popsection\nlea 1b(%%rip), %0"  \
                : "=r"(code));                                                                     \
        assert_int_equal(x86_read_operand((struct cursor){.data = code, .left = 15}, &read),       \
                         !!(bytes));                                                               \
        assert_int_equal(read.size, bytes);                                                        \
        assert_int_equal(read.is_thread_local, uses_segment);                                      \
    } while (0)

TEST(sizes_come_from_the_instruction)
{
    ASSERT_READS("movzbl (%%rdi), %%eax", 1, false);
    ASSERT_READS("lock addw $1, (%%rdi)", 2, false);
    ASSERT_READS("mov %%fs:0x28, %%rax", 8, true);
    ASSERT_READS("pop %%rbx", 8, false);
    ASSERT_READS("ret", 8, false);
    ASSERT_READS("call *8(%%rax)", 8, false);
    ASSERT_READS("rep movsl", 4, false);
    ASSERT_READS("vmovdqu (%%rsi), %%ymm0", 32, false);
    ASSERT_READS("vmovdqu8 (%%rsi), %%zmm0%{%%k1%}", 64, false);
    ASSERT_READS("vpgatherdd %%ymm2, (%%rdi,%%ymm1,4), %%ymm0", 4, false);
    ASSERT_READS("xrstor (%%rsp)", 64, false);
}

TEST(what_reads_nothing_is_dropped)
{
    ASSERT_READS("mov %%eax, (%%rdi)", 0, false);
    ASSERT_READS("vmovdqu %%ymm0, (%%rdi)", 0, false);
    ASSERT_READS("vmovdqu8 %%zmm0, (%%rdi)%{%%k1%}", 0, false);
    ASSERT_READS("push %%rbx", 0, false);
    ASSERT_READS("rep stosb", 0, false);
    ASSERT_READS("lea 8(%%rdi), %%rax", 0, false);
    ASSERT_READS("nopw (%%rax,%%rax)", 0, false);
    ASSERT_READS("prefetcht0 (%%rdi)", 0, false);
    ASSERT_READS("clflush (%%rdi)", 0, false);
}

int main()
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(skylake),
        cmocka_unit_test(sapphire_rapids_needs_a_leader),
        cmocka_unit_test(hybrids_have_an_event_for_each_kind_of_core),
        cmocka_unit_test(zen_counts_micro_ops_and_filters_nothing),
        cmocka_unit_test(machines_without_load_sampling_are_told_why),
        cmocka_unit_test(values_go_where_the_format_says),
        cmocka_unit_test(levels_of_real_pebs_samples),
        cmocka_unit_test(levels_as_the_drivers_encode_them),
        cmocka_unit_test(sizes_come_from_the_instruction),
        cmocka_unit_test(what_reads_nothing_is_dropped),
    };

    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
