#include "user/plan/runtime.h"

#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/base/text.h"
#include "user/binary/names.h"
#include "user/binary/pattern.h"
#include "user/binary/relocations.h"

#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <string.h>

const char runtime_escapes[] = "longjmp _longjmp siglongjmp __longjmp_chk _Unwind_RaiseException "
                               "_Unwind_Resume _Unwind_Resume_or_Rethrow _Unwind_ForcedUnwind";
const char runtime_switches[] = "swapcontext setcontext";
const char runtime_loaders[] = "dlopen dlmopen execl execle execlp execv execve execvp execvpe "
                               "fexecve posix_spawn posix_spawnp system popen";

static bool starts_with_any(const char *name, const char *const *prefixes)
{
    while (*prefixes && !text_starts_with(name, *prefixes))
        prefixes++;
    return *prefixes;
}

static bool contains_any(const char *name, const char *const *parts)
{
    while (*parts && !strstr(name, *parts))
        parts++;
    return *parts;
}

#define LIST(...) ((const char *const[]){__VA_ARGS__, nullptr})

bool runtime_is_library(const struct binary *binary)
{
    static const char *const libraries[] = {
        "libc.so",      "libm.so",   "libmvec.so", "libpthread.so", "libdl.so",
        "librt.so",     "ld-linux*", "ld-musl*",   "libc.musl*",    "libgcc_s.so",
        "libstdc++.so", "libc++.so", "libc++abi",  "libunwind",     "libatomic.so"};

    for (size_t i = 0; i < COUNT_OF(libraries); i++) {
        if (binary_is_called(binary, libraries[i]))
            return true;
    }
    return false;
}

/* The C library that fnbpf itself runs on is the list of the C library's names. */
static bool is_libc_name(const char *name)
{
    static void *math_and_libc;

    if (!math_and_libc)
        math_and_libc = dlopen(LIBM_SO, RTLD_LAZY);
    return math_and_libc && dlsym(math_and_libc, name);
}

bool runtime_owns_name(const char *name, bool static_program)
{
    if (starts_with_any(name, LIST("_Unwind_", "__cxa_", "__gxx_", "__dynamic_cast")))
        return true;
    return static_program &&
           (is_libc_name(name) ||
            starts_with_any(name, LIST("__libc_", "_IO_", "_dl_", "_Znw", "_Zna", "_Zdl", "_Zda",
                                       "_ZNSo", "_ZNSi", "_ZNSt7__cxx1112basic_string",
                                       "_ZSt16__ostream_insert", "_ZN10__cxxabiv1")));
}

bool runtime_owns_source_file(const char *file)
{
    return text_in_list(file, "qsort.c qsort_nr.c qsort_nr.lo msort.o");
}

bool runtime_never_returns(const char *name)
{
    return text_in_list(name,
                        "abort exit _exit _Exit quick_exit __assert_fail __stack_chk_fail "
                        "__chk_fail __fortify_fail __libc_fatal pthread_exit longjmp _longjmp "
                        "siglongjmp __longjmp_chk __cxa_throw __cxa_rethrow __cxa_bad_cast "
                        "_Unwind_Resume _ZSt9terminatev") ||
           (text_starts_with(name, "_ZSt") && strstr(name, "__throw_"));
}

u8 runtime_lock_operation(const char *name)
{
    static const struct {
        u8 operation;
        const char *names;
    } operations[] = {
        {LOCK_ACQUIRE, "mutex_lock"},
        {LOCK_TIMED, "mutex_timedlock mutex_clocklock"},
        {LOCK_TRY, "mutex_trylock"},
        {LOCK_CONDITION_WAIT, "cond_wait cond_timedwait cond_clockwait"},
        {LOCK_RELEASE, "mutex_unlock"},
        {LOCK_INIT, "mutex_init"},
        {LOCK_DESTROY, "mutex_destroy"},
        {LOCK_ON_RWLOCK | LOCK_ACQUIRE, "rwlock_wrlock"},
        {LOCK_ON_RWLOCK | LOCK_TIMED, "rwlock_timedwrlock rwlock_clockwrlock"},
        {LOCK_ON_RWLOCK | LOCK_TRY, "rwlock_trywrlock"},
        {LOCK_ON_RWLOCK | LOCK_TO_READ | LOCK_ACQUIRE, "rwlock_rdlock"},
        {LOCK_ON_RWLOCK | LOCK_TO_READ | LOCK_TIMED, "rwlock_timedrdlock rwlock_clockrdlock"},
        {LOCK_ON_RWLOCK | LOCK_TO_READ | LOCK_TRY, "rwlock_tryrdlock"},
        {LOCK_ON_RWLOCK | LOCK_RELEASE, "rwlock_unlock"},
        {LOCK_ON_RWLOCK | LOCK_INIT, "rwlock_init"},
        {LOCK_ON_RWLOCK | LOCK_DESTROY, "rwlock_destroy"},
    };
    char verb[32];

    if (!text_starts_with(name + strspn(name, "_"), "pthread_"))
        return LOCK_NONE;
    /* 32-bit programs with 64-bit time have their own versions, as __pthread_cond_timedwait64. */
    if (sscanf(name, text_ends_with(name, "64") ? "__pthread_%31[a-z_]" : "pthread_%31s", verb) !=
        1)
        return LOCK_NONE;
    if (text_ends_with(verb, "_time"))
        verb[strlen(verb) - strlen("_time")] = '\0';
    for (size_t i = 0; i < COUNT_OF(operations); i++) {
        if (text_in_list(verb, operations[i].names))
            return operations[i].operation;
    }
    return LOCK_NONE;
}

bool runtime_is_musl(struct binary *binary)
{
    return binary_is_called(binary, "ld-musl*") || binary_is_called(binary, "libc.musl*") ||
           ((binary->is_static || binary_is_called(binary, "libc.so")) &&
            symbol_named(binary_functions(binary),
                         binary->is_static ? "__syscall_ret" : "__dls2b"));
}

bool runtime_streams_are_extended_by(struct binary *binary)
{
    each (relocation, binary_relocations(binary)) {
        if (relocation->name &&
            starts_with_any(relocation->name,
                            LIST("fopencookie", "_ZTISt15basic_streambuf", "_ZTISt13basic_filebuf",
                                 "_ZTINSt7__cxx1115basic_stringbuf")))
            return true;
    }
    return false;
}

static bool is_stream_function(const char *name)
{
    return starts_with_any(name, LIST("_IO_", "_ZNSo", "_ZNSi", "_ZNSd", "_ZStls", "_ZStrs")) ||
           (text_starts_with(name, "_Z") &&
            contains_any(name, LIST("stream", "buf", "ios", "locale", "ctype", "num_"))) ||
           contains_any(name, LIST("fprintf", "fscanf")) ||
           text_in_list(name,
                        "fwrite fputs fputc putc fflush fclose fread fgets fgetc getc getline "
                        "getdelim fseek fseeko ftell ftello rewind __overflow __uflow "
                        "__underflow");
}

bool runtime_calls_back(const char *name, bool streams_are_extended)
{
    if (is_stream_function(name))
        return streams_are_extended;
    if (runtime_never_returns(name))
        return text_in_list(name, "exit quick_exit");
    return text_starts_with(name, "_Z") ||
           text_in_list(name, "qsort qsort_r bsearch lfind lsearch tsearch tfind tdelete twalk "
                              "twalk_r tdestroy pthread_once call_once __once_proxy ftw ftw64 nftw "
                              "nftw64 scandir scandir64 scandirat scandirat64 glob glob64 "
                              "dl_iterate_phdr argp_parse _obstack_begin _obstack_newchunk "
                              "obstack_free __cxa_end_catch __cxa_finalize _Unwind_DeleteException "
                              "_Unwind_Backtrace");
}

/* Programs that build jemalloc in give its names one of these. */
static const char *without_jemalloc_prefix(const char *name)
{
    if (text_starts_with(name, "je_"))
        return name + strlen("je_");
    return text_starts_with(name, "_rjem_") ? name + strlen("_rjem_") : name;
}

/* Placement new and delete have the same beginning, and allocate nothing. */
static enum allocator_operation cpp_operator(const char *name)
{
    if (starts_with_any(name, LIST("_Znwm", "_Znam", "_Znwj", "_Znaj")))
        return !name[5] || starts_with_any(name + 5, LIST("RKSt9nothrow_t", "St11align_val_t"))
                   ? ALLOCATOR_MALLOC
                   : ALLOCATOR_NONE;
    if (starts_with_any(name, LIST("_ZdlPv", "_ZdaPv")))
        return !name[6] || starts_with_any(name + 6,
                                           LIST("m", "j", "RKSt9nothrow_t", "St11align_val_t"))
                   ? ALLOCATOR_FREE
                   : ALLOCATOR_NONE;
    return ALLOCATOR_NONE;
}

enum allocator_operation runtime_allocator_operation(const char *name)
{
    static const char *const names[] = {
        [ALLOCATOR_FREE] = "free free_sized free_aligned_sized dallocx sdallocx",
        [ALLOCATOR_MALLOC] = "malloc valloc pvalloc mallocx",
        [ALLOCATOR_CALLOC] = "calloc",
        [ALLOCATOR_MEMALIGN] = "memalign aligned_alloc",
        [ALLOCATOR_POSIX_MEMALIGN] = "posix_memalign",
        [ALLOCATOR_REALLOC] = "realloc rallocx",
        [ALLOCATOR_REALLOCARRAY] = "reallocarray",
        [ALLOCATOR_XALLOCX] = "xallocx",
        [ALLOCATOR_MUNMAP] = "munmap __munmap",
        [ALLOCATOR_MMAP] = "mmap mmap64 __mmap __mmap64",
        [ALLOCATOR_MREMAP] = "mremap __mremap",
    };

    /* A clone or a cold part has arguments of its own. */
    if (text_starts_with(name, "_Z"))
        return strchr(name, '.') ? ALLOCATOR_NONE : cpp_operator(name);
    /* Asked of every symbol of the C library while a command waits. */
    if (!contains_any(name, LIST("alloc", "free", "align", "map")))
        return ALLOCATOR_NONE;
    for (size_t operation = ALLOCATOR_FREE; operation < COUNT_OF(names); operation++) {
        if (text_in_list(without_jemalloc_prefix(name), names[operation]))
            return operation;
    }
    return ALLOCATOR_NONE;
}

bool runtime_has_malloc(struct binary *binary)
{
    each (symbol, binary_functions(binary)) {
        if (!strcmp(without_jemalloc_prefix(symbol->name), "malloc"))
            return true;
    }
    return false;
}

bool runtime_has_glibc_malloc(struct binary *binary)
{
    return symbol_named(binary_functions(binary), "malloc_info") &&
           symbol_named(binary_functions(binary), "__libc_malloc");
}

bool runtime_is_allocator_library(const struct binary *binary)
{
    return binary_is_called(binary, "libjemalloc*") || binary_is_called(binary, "libtcmalloc*") ||
           binary_is_called(binary, "libmimalloc*");
}

bool runtime_is_part_of_allocator(const char *name)
{
    enum allocator_operation operation = runtime_allocator_operation(name);

    return (operation && tracking_for(operation) == TRACK_BLOCKS) ||
           without_jemalloc_prefix(name) != name ||
           starts_with_any(name, LIST("_int_malloc", "_int_realloc", "_mid_memalign",
                                      "__libc_malloc_impl", "__libc_realloc"));
}

bool runtime_sounds_like_allocator(const char *name)
{
    AUTO_FREE char *plain = name_without_signature(name);

    return strcasestr(plain, "alloc") ||
           contains_any(plain, LIST("strdup", "strndup", "memdup", "memalign", "operator new"));
}

bool runtime_is_standard_template(const char *name)
{
    return starts_with_any(name, LIST("_ZSt", "_ZNSt", "_ZNKSt", "_ZNSa", "_ZN9__gnu_cxx",
                                      "_ZN5alloc", "__rust_", "__rdl_"));
}

bool runtime_returns_first_argument(const char *name)
{
    return text_in_list(name, "memset memcpy memmove");
}
