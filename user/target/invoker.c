#include "user/target/invoker.h"

#include <fcntl.h>
#include <grp.h>
#include <pwd.h>
#include <stdlib.h>
#include <sys/fsuid.h>
#include <unistd.h>

static bool find_invoker(uid_t *uid, gid_t *gid)
{
    const char *user = getenv("SUDO_UID"), *group = getenv("SUDO_GID");

    if (geteuid() || !user || !group)
        return false;
    *uid = strtoul(user, nullptr, 10);
    *gid = strtoul(group, nullptr, 10);
    return *uid;
}

static bool join_groups(const struct passwd *account, gid_t gid)
{
    return !(account ? initgroups(account->pw_name, gid) : setgroups(1, &gid));
}

bool become_invoker()
{
    const struct passwd *account;
    uid_t uid;
    gid_t gid;

    if (!find_invoker(&uid, &gid))
        return true;
    account = getpwuid(uid);
    if (account) {
        setenv("HOME", account->pw_dir, true);
        setenv("USER", account->pw_name, true);
        setenv("LOGNAME", account->pw_name, true);
    }
    return join_groups(account, gid) && !setgid(gid) && !setuid(uid);
}

bool borrow_invoker_rights()
{
    uid_t uid;
    gid_t gid;

    if (!find_invoker(&uid, &gid))
        return true;
    if (!join_groups(getpwuid(uid), gid))
        return false;
    setfsgid(gid);
    setfsuid(uid);
    return true;
}

void return_invoker_rights()
{
    setfsuid(geteuid());
    setfsgid(getegid());
}

int open_as_invoker(const char *path, int flags, int mode)
{
    int fd = borrow_invoker_rights() ? open(path, flags, mode) : -1;

    return_invoker_rights();
    return fd;
}
