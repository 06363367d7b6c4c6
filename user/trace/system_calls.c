#include "user/trace/system_calls.h"

#include "bpf/shared/root_calls.h"
#include "user/base/memory.h"

#include <sys/syscall.h>

#define CALL(name) [SYS_##name] = #name

/* Those in which a thread is likely to sleep. */
static const char *const names[] = {
    CALL(read),
    CALL(write),
    CALL(open),
    CALL(close),
    CALL(stat),
    CALL(fstat),
    CALL(lstat),
    CALL(poll),
    CALL(mmap),
    CALL(mprotect),
    CALL(munmap),
    CALL(brk),
    CALL(ioctl),
    CALL(pread64),
    CALL(pwrite64),
    CALL(readv),
    CALL(writev),
    CALL(access),
    CALL(select),
    CALL(sched_yield),
    CALL(mremap),
    CALL(msync),
    CALL(madvise),
    CALL(pause),
    CALL(nanosleep),
    CALL(sendfile),
    CALL(connect),
    CALL(accept),
    CALL(sendto),
    CALL(recvfrom),
    CALL(sendmsg),
    CALL(recvmsg),
    CALL(clone),
    CALL(fork),
    CALL(vfork),
    CALL(execve),
    CALL(wait4),
    CALL(semop),
    CALL(msgsnd),
    CALL(msgrcv),
    CALL(fcntl),
    CALL(flock),
    CALL(fsync),
    CALL(fdatasync),
    CALL(truncate),
    CALL(ftruncate),
    CALL(rename),
    CALL(mkdir),
    CALL(rmdir),
    CALL(unlink),
    CALL(rt_sigtimedwait),
    CALL(rt_sigsuspend),
    CALL(mlock),
    CALL(sync),
    CALL(futex),
    CALL(io_getevents),
    CALL(io_submit),
    CALL(getdents64),
    CALL(restart_syscall),
    CALL(semtimedop),
    CALL(clock_nanosleep),
    CALL(epoll_wait),
    CALL(mq_timedsend),
    CALL(mq_timedreceive),
    CALL(waitid),
    CALL(openat),
    CALL(newfstatat),
    CALL(unlinkat),
    CALL(renameat),
    CALL(pselect6),
    CALL(ppoll),
    CALL(splice),
    CALL(sync_file_range),
    CALL(epoll_pwait),
    CALL(fallocate),
    CALL(accept4),
    CALL(preadv),
    CALL(pwritev),
    CALL(recvmmsg),
    CALL(syncfs),
    CALL(sendmmsg),
    CALL(renameat2),
    CALL(getrandom),
    CALL(membarrier),
    CALL(copy_file_range),
    CALL(preadv2),
    CALL(pwritev2),
    CALL(statx),
    CALL(io_uring_enter),
    CALL(clone3),
    CALL(openat2),
    CALL(epoll_pwait2),
    CALL(futex_waitv),
};

const char *name_system_call(struct profile *profile, u32 number)
{
    if (number == NO_SYSTEM_CALL)
        return nullptr;
    if (number & SYSTEM_CALL_32_BIT)
        return profile_format(profile, "i386 system call %u", number & ~SYSTEM_CALL_32_BIT);
    return number < COUNT_OF(names) && names[number]
               ? profile_string(profile, names[number])
               : profile_format(profile, "system call %u", number);
}
