/* Give a name and a home to the calling process's own UID when /etc/passwd has none.
 *
 * Kubernetes may run a container as any UID, and torch, Triton and Ray look that UID up.
 * Debian's libnss-unknown answers for every UID, which makes useradd find none free. */

#include <errno.h>
#include <nss.h>
#include <pwd.h>
#include <stdio.h>
#include <unistd.h>

enum nss_status _nss_self_getpwuid_r(uid_t uid, struct passwd *entry, char *buffer, size_t size, int *error)
{
    if (uid != getuid() && uid != geteuid())
        return NSS_STATUS_NOTFOUND;
    if ((size_t)snprintf(buffer, size, "uid-%u", uid) >= size) {
        *error = ERANGE;
        return NSS_STATUS_TRYAGAIN;
    }
    *entry = (struct passwd){
        .pw_name = buffer,
        .pw_passwd = "*",
        .pw_uid = uid,
        .pw_gid = getgid(),
        .pw_gecos = "",
        .pw_dir = "/home/dynamo",
        .pw_shell = "/bin/bash",
    };
    return NSS_STATUS_SUCCESS;
}
