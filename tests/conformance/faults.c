/* Makes a process's calls on a lake fail, for unattended.py. Loaded with LD_PRELOAD.
 *
 * FAULT_UNDER  the folder whose calls count
 * FAULT_AT     the number of the first call that is struck, from 1
 * FAULT_KIND   error: that call fails; full: the disk has no room from then on; kill: the process dies there
 * FAULT_LOG    a file that gets a line for each call that is struck
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static long calls;

static int strikes(const char *call, const char *path, int needs_room) {
    const char *under = getenv("FAULT_UNDER"), *kind = getenv("FAULT_KIND");
    int is_full = kind[0] == 'f';
    if (strncmp(path, under, strlen(under)) != 0 || (is_full && !needs_room)) return 0;
    long number = __atomic_add_fetch(&calls, 1, __ATOMIC_SEQ_CST), at = atol(getenv("FAULT_AT"));
    if (is_full ? number < at : number != at) return 0;
    int log = syscall(SYS_openat, AT_FDCWD, getenv("FAULT_LOG"), O_WRONLY | O_CREAT | O_APPEND, 0644);
    dprintf(log, "%s %s\n", call, path);
    close(log);
    if (kind[0] == 'k') kill(getpid(), SIGKILL);
    errno = is_full ? ENOSPC : EIO;
    return 1;
}

static int strikes_file(const char *call, int file, int needs_room) {
    char link[32], path[4096] = {0};
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    return readlink(link, path, sizeof path - 1) > 0 && strikes(call, path, needs_room);
}

int open64(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    int mode = flags & O_CREAT ? va_arg(rest, int) : 0;
    va_end(rest);
    return strikes("open", path, flags & O_CREAT) ? -1 : REAL(open64)(path, flags, mode);
}

ssize_t write(int file, const void *bytes, size_t count) {
    return strikes_file("write", file, 1) ? -1 : REAL(write)(file, bytes, count);
}

int fsync(int file) { return strikes_file("fsync", file, 1) ? -1 : REAL(fsync)(file); }
int fdatasync(int file) { return strikes_file("fdatasync", file, 1) ? -1 : REAL(fdatasync)(file); }
int mkdir(const char *path, mode_t mode) { return strikes("mkdir", path, 1) ? -1 : REAL(mkdir)(path, mode); }
int rename(const char *from, const char *to) { return strikes("rename", to, 1) ? -1 : REAL(rename)(from, to); }
int unlink(const char *path) { return strikes("unlink", path, 0) ? -1 : REAL(unlink)(path); }

int linkat(int from_folder, const char *from, int to_folder, const char *to, int flags) {
    return strikes("link", to, 1) ? -1 : REAL(linkat)(from_folder, from, to_folder, to, flags);
}
